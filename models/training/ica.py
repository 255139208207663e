"""Trains `ica`: basis images, feature selection, and a classifier."""

from functools import partial

import numpy as np
from sklearn.decomposition import FastICA

from emosense.models.classification import optimization
from emosense.models.classification.classifier_head import quantize_int8
from emosense.models.classification.methods.fisherface import to_equalized_vector
from emosense.models.classification.methods.ica import CROP_HEIGHT_PIXELS, CROP_WIDTH_PIXELS, crop_face
from emosense.models.classification.model_file import Array, prefix_arrays
from emosense.models.training import classifiers
from emosense.models.training.options import IcaOptions
from emosense.models.training.score_calibration import (
    FitFunction,
    fit_calibrated_classifier,
    fit_nearest_neighbors,
    standardize_features,
)
from emosense.models.training.training_set import ModelParameters, TrainingSet


def fit_parameters(data: TrainingSet, options: IcaOptions) -> ModelParameters:
    data = data.augment_with_mirrors()
    pixels = np.stack(data.extract_features(crop_face, to_equalized_vector)).astype(np.float32)
    weights = optimization.compute_balanced_weights(data.distribution, 1)
    prototypes = weights.T @ pixels / weights.sum(0)[:, None]
    if options.features == "grey":
        selected = _select_features(pixels, weights, options.keep or 1000)
        arrays, features = {"chosen": selected}, pixels[:, selected]
    else:
        basis = quantize_int8(_fit_basis(pixels, data, options))[0]
        features = pixels @ basis.T.astype(np.float32)
        selected = _select_features(features, weights, options.keep or 75)
        arrays, features = {"basis": basis[selected]}, features[:, selected]
        prototypes = _reconstruct_means(basis[selected], prototypes)
    features, scaling = standardize_features(features)
    classifier_type, fit_classifier = _select_classifier(options, data.seed)
    prototypes = np.clip(prototypes + 128, 0, 255).astype(np.uint8)
    arrays["prototypes"] = prototypes.reshape(-1, CROP_HEIGHT_PIXELS, CROP_WIDTH_PIXELS)
    classifier_arrays = fit_calibrated_classifier(classifier_type, fit_classifier, features, data, options)
    arrays |= prefix_arrays("classifier", scaling | classifier_arrays)
    return {"features": options.features, "form": classifier_type}, arrays


def _fit_basis(pixels: Array, data: TrainingSet, options: IcaOptions) -> Array:
    """Return float[pixels, components]. ICA treats pixels as samples, which gives localized images."""
    axes = optimization.compute_principal_axes(pixels, options.components, data.create_rng())
    if options.features == "pca":
        return axes
    whitened = axes * np.float32(np.sqrt(len(axes)))
    with classifiers.configure_solver():
        return np.asarray(FastICA(whiten=False, max_iter=40, random_state=data.seed).fit_transform(whitened))


def _select_features(features: Array, weights: Array, feature_count: int) -> Array:
    """Return the indices with the highest between/within-label variance ratio, for balanced `weights`."""
    centred = features - weights.sum(1) @ features
    between = ((weights.T @ centred) ** 2).sum(0) * weights.shape[1]
    within = weights.sum(1) @ centred**2 - between
    return np.argsort(-between / (np.abs(within) + 1e-6), kind="stable")[:feature_count]


def _reconstruct_means(basis: Array, means: Array) -> Array:
    """Return `means` projected onto `basis`: the centres of an RBF network with one unit per label."""
    orthonormal, grand_mean = np.linalg.qr(basis.T.astype(np.float32))[0], means.mean(0)
    return np.asarray(grand_mean + (means - grand_mean) @ orthonormal @ orthonormal.T)


def _select_classifier(options: IcaOptions, seed: int) -> tuple[str, FitFunction]:
    """Return the classifier type for the header, and the function that fits it."""
    if options.classifier == "nearest":
        return "cosine", lambda features, weights: fit_nearest_neighbors(features, weights.argmax(1), seed)
    if options.classifier == "mlp":
        return "mlp", partial(classifiers.fit_regularized_mlp, unit_count=options.units or 40, seed=seed)
    return "rbf", partial(classifiers.fit_rbf_network, unit_count=options.units or 300, seed=seed)
