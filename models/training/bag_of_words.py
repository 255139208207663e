"""Trains `bow` and `vlad`: a k-means vocabulary of SIFT descriptors, and one-vs-rest SVMs."""

from functools import partial

import numpy as np

from emosense.common.errors import EmosenseError
from emosense.models.classification.methods.bag_of_words import DescriptorExtractor, Vocabulary, crop_face
from emosense.models.classification.model_file import prefix_arrays
from emosense.models.classification.optimization import compute_principal_axes
from emosense.models.training import classifiers
from emosense.models.training.options import BowOptions, VladOptions
from emosense.models.training.score_calibration import fit_calibrated_classifier, standardize_features
from emosense.models.training.training_set import ModelParameters, TrainingSet

PCA_COMPONENT_COUNT = 300  # the SVMs are fitted in this subspace, and their weights are projected back
SVM_COST = 1.0  # the C parameter, for features of unit norm


def fit_parameters(data: TrainingSet, options: BowOptions) -> ModelParameters:
    is_dense = options.sift == "dense"
    size = options.size or (64 if is_dense else 256)
    extractor = DescriptorExtractor(size, is_dense)
    descriptors_by_face = data.extract_features(
        partial(crop_face, size=size), lambda pixels: extractor.extract_descriptors(pixels).astype(np.uint16)
    )
    all_descriptors = np.concatenate(descriptors_by_face)
    if len(all_descriptors) < 2:
        raise EmosenseError(
            f"SIFT found {len(all_descriptors)} keypoints, expected at least 2; try `--option sift=dense`"
        )
    words = np.rint(classifiers.fit_kmeans(all_descriptors, options.words, data.seed)).astype(np.uint16)
    vocabulary = Vocabulary(words, isinstance(options, VladOptions))
    encodings = np.stack(
        [
            vocabulary.encode(descriptors.astype(np.float32)).astype(np.float32)
            for descriptors in descriptors_by_face
        ]
    )
    features, scaling = standardize_features(encodings, per_feature=False)
    axes = compute_principal_axes(features, PCA_COMPONENT_COUNT, data.create_rng())
    axes = axes / np.float32(np.sqrt(features.shape[1]))
    fit_classifier = partial(classifiers.fit_linear_svm, cost=SVM_COST, seed=data.seed)
    arrays = fit_calibrated_classifier("linear", fit_classifier, features @ axes, data, options)
    arrays["weights"] = axes @ arrays["weights"]
    meta = {"size": size, "sift": options.sift, "form": "linear"}
    return meta, {"words": words} | prefix_arrays("classifier", scaling | arrays)
