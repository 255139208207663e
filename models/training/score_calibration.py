"""Calibrates a classifier's scores and thresholds by cross-validation that is grouped by person."""

from collections.abc import Callable

import numpy as np

from emosense.models.classification import optimization
from emosense.models.classification.methods.classifiers import DECISION_FUNCTION_BUILDERS
from emosense.models.classification.model_file import Array
from emosense.models.training.options import CommonOptions
from emosense.models.training.training_set import TrainingSet, sample_per_label

# Maps features and weights, float[samples, labels], to the arrays of a decision function.
FitFunction = Callable[[Array, Array], dict[str, Array]]

MAX_NEIGHBORS_PER_LABEL = 1000


def calibrate_scores(margins: Array, distribution: Array, options: CommonOptions) -> dict[str, Array]:
    """Return the arrays `scale` and `thresholds`, from held-out `margins` and their label `distribution`."""
    weights = optimization.compute_balanced_weights(distribution, options.balance)
    scale = optimization.fit_temperature_scale(margins, weights)
    scores = optimization.compute_array_softmax(margins * scale)
    thresholds = optimization.compute_thresholds(scores, distribution.argmax(1), options.precision)
    return {"scale": np.array(scale), "thresholds": thresholds}


def standardize_features(features: Array, *, per_feature: bool = True) -> tuple[Array, dict[str, Array]]:
    """Return `features` with zero mean and unit variance, and the arrays `centre` and `gain` that do so.

    If `per_feature` is False, all features have the same gain.
    """
    centre, variance = features.mean(0, dtype=np.float64), features.var(0, dtype=np.float64)
    mean_variance = variance.mean() + 1e-12
    gain = (variance + 0.01 * mean_variance if per_feature else np.full_like(variance, mean_variance)) ** -0.5
    arrays = {"centre": centre.astype(np.float32), "gain": gain.astype(np.float32)}
    return (features.astype(np.float32) - arrays["centre"]) * arrays["gain"], arrays


def fit_calibrated_classifier(
    classifier_type: str,
    fit_classifier: FitFunction,
    features: Array,
    data: TrainingSet,
    options: CommonOptions,
) -> dict[str, Array]:
    """Return the arrays of a `Classifier`, except `centre` and `gain`."""

    def fit_subset(indices: Array) -> dict[str, Array]:
        weights = optimization.compute_balanced_weights(data.distribution[indices], options.balance)
        return fit_classifier(features[indices], weights)

    def predict_fold(train_indices: Array, test_indices: Array) -> Array:
        compute_margins = DECISION_FUNCTION_BUILDERS[classifier_type](
            fit_subset(train_indices), features.shape[1]
        )
        return compute_margins(features[test_indices])

    indices, margins = optimization.cross_validate_margins(
        predict_fold, data.y_true, data.group_ids, data.create_rng(), max_folds=2
    )
    return fit_subset(np.arange(len(features))) | calibrate_scores(
        margins, data.distribution[indices], options
    )


def fit_nearest_neighbors(features: Array, y_true: Array, seed: int) -> dict[str, Array]:
    """Return the arrays of the classifier types `nearest` and `cosine`."""
    # Without a limit, a frequent label would supply most nearest neighbors by its count alone.
    max_per_label = min(2 * int(np.median(np.bincount(y_true))), MAX_NEIGHBORS_PER_LABEL)
    indices = sample_per_label(y_true, max_per_label, np.random.default_rng(seed))
    return {
        "points": features[indices].astype(np.float16),
        "starts": np.unique(y_true[indices], return_index=True)[1],
    }
