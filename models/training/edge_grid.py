"""Trains `edge-grid`: the paper's small MLP, or its regression baseline."""

from functools import partial

import numpy as np

from emosense.models.classification.methods.edge_grid import compute_edge_densities, crop_face
from emosense.models.classification.model_file import Array, prefix_arrays
from emosense.models.training import classifiers
from emosense.models.training.options import EdgeGridOptions
from emosense.models.training.score_calibration import (
    FitFunction,
    fit_calibrated_classifier,
    standardize_features,
)
from emosense.models.training.training_set import ModelParameters, TrainingSet

EPOCH_COUNT = 200
SGD_OPTIONS = {"solver": "sgd", "learning_rate_init": 0.1, "momentum": 0.1, "nesterovs_momentum": False}


def fit_parameters(data: TrainingSet, options: EdgeGridOptions) -> ModelParameters:
    data = data.augment_with_mirrors()
    densities = np.stack(data.extract_features(crop_face, compute_edge_densities))
    features, scaling = standardize_features(densities, per_feature=False)
    fit_classifier: FitFunction
    if options.classifier == "regression":
        classifier_type, fit_classifier = "linear", classifiers.fit_ridge
    else:
        classifier_type, fit_classifier = (
            "mlp",
            partial(_fit_sgd_mlp, unit_count=options.units, seed=data.seed),
        )
    arrays = fit_calibrated_classifier(classifier_type, fit_classifier, features, data, options)
    return {"form": classifier_type}, prefix_arrays("classifier", scaling | arrays)


def _fit_sgd_mlp(features: Array, weights: Array, unit_count: int, seed: int) -> dict[str, Array]:
    batch_size = min(max(len(features) // 8, 32), 256, len(features))
    return classifiers.fit_mlp(
        features,
        weights,
        unit_count,
        seed,
        batch_size=batch_size,
        alpha=4 * batch_size / len(features),
        max_iter=EPOCH_COUNT,
        n_iter_no_change=EPOCH_COUNT,
        **SGD_OPTIONS,
    )
