"""Numerical routines for fitting a classifier head. They need only NumPy, so they can run on the device.

In array shapes, n is the sample count, m the feature count and k the label count.
`weights` is always float[n, k]: the weight of each sample for each label.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from emosense.models.classification.model_file import Array

SVM_MARGIN = 1.0  # in units of the hinge loss's smoothing temperature
MAX_PCA_SAMPLES = 6000  # more samples have a negligible effect on the principal components
FOLD_COUNT = 4
MIN_SAMPLES_FOR_SINGLE_FOLD = 5000
MAX_THRESHOLD = 0.95
MIN_PREDICTIONS_TO_DISABLE = 5  # a label with fewer predictions is never disabled for low precision
DISABLED_THRESHOLD = 2.0  # above every possible score


def minimize_lbfgs(
    compute_loss: Callable[[Array], tuple[float, Array]], initial: Array, max_steps: int = 200
) -> Array:
    """Run L-BFGS with a backtracking line search. `compute_loss` returns the loss and its gradient."""
    point, (loss, gradient) = initial, compute_loss(initial)
    history: deque[tuple[Array, Array, float]] = deque(maxlen=10)
    for _ in range(max_steps):
        direction, alphas = gradient.copy(), []
        for step, gradient_change, curvature in reversed(history):
            alphas.append(np.vdot(step, direction) / curvature)
            direction -= alphas[-1] * gradient_change
        if history:
            direction *= history[-1][2] / np.vdot(history[-1][1], history[-1][1])
        for (step, gradient_change, curvature), alpha in zip(history, reversed(alphas), strict=True):
            direction += (alpha - np.vdot(gradient_change, direction) / curvature) * step
        slope = float(np.vdot(gradient, direction))
        if slope < 1e-7:
            break
        for step_size in 0.5 ** np.arange(16):
            next_loss, next_gradient = compute_loss(point - step_size * direction)
            if next_loss <= loss - 1e-4 * step_size * slope:
                break
        else:
            break
        step, gradient_change = -step_size * direction, next_gradient - gradient
        if (curvature := float(np.vdot(step, gradient_change))) > 0:
            history.append((step, gradient_change, curvature))
        point, loss, gradient = point + step, next_loss, next_gradient
    return point


def compute_array_softmax(logits: Array) -> Array:
    """Return the softmax along the last axis."""
    exponentials: Array = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(-1, keepdims=True))


def compute_balanced_weights(distribution: Array, balance: float) -> Array:
    """Return weights that sum to 1. A `balance` of 0 weights all samples equally, and 1 all labels."""
    weights = distribution * np.maximum(distribution.sum(0), 1e-9) ** -balance
    return np.asarray(weights / weights.sum(), np.float32)


def compute_principal_axes(features: Array, axis_count: int, rng: np.random.Generator) -> Array:
    """Return up to `axis_count` principal axes as columns, by randomized subspace iteration."""
    samples = features[rng.permutation(len(features))[:MAX_PCA_SAMPLES]].astype(np.float32)
    samples -= samples.mean(0)
    axis_count = min(axis_count, len(samples) - 1, samples.shape[1])
    subspace = samples[: axis_count + 20].T
    for _ in range(3):
        subspace = np.linalg.qr(samples.T @ (samples @ subspace))[0]
    reduced = samples @ subspace
    return np.asarray(subspace @ np.linalg.eigh(reduced.T @ reduced)[1][:, ::-1][:, :axis_count])


def compute_moments(features: Array, weights: Array) -> tuple[Array, Array]:
    """Return the label means, float[k, m], and the pooled within-label scatter matrix, float[m, m]."""
    weights = weights / weights.sum()
    centre = weights.sum(1) @ features
    centred = features - centre
    label_weights = weights.sum(0, dtype=np.float64)[:, None]
    means = weights.T @ centred / np.maximum(label_weights, 1e-12)
    centred *= np.sqrt(weights.sum(1, keepdims=True))
    return means + centre, centred.T @ centred - means.T @ (means * label_weights)


def compute_whitening_matrix(scatter: Array) -> Array:
    """Return the float[m, m] matrix that transforms `scatter` to the identity."""
    variances, axes = np.linalg.eigh(scatter)
    return np.asarray(axes / np.sqrt(np.maximum(variances, 1e-6 * variances[-1] + 1e-9)))


def compute_fisher_axes(means: Array, scatter: Array) -> Array:
    """Return the linear discriminant axes, float[m, k - 1], scaled to unit within-label variance."""
    whitening = compute_whitening_matrix(scatter)
    axes = np.linalg.svd((means - means.mean(0)) @ whitening, full_matrices=False)[2]
    return np.asarray(whitening @ axes[: len(means) - 1].T)


def fit_svm(features: Array, weights: Array, penalty: float) -> tuple[Array, Array]:
    """Return the coefficients, float[m, k], and biases, float[k], of a Crammer-Singer SVM.

    The hinge loss is smoothed with log-sum-exp. `penalty` is the L2 regularization strength.
    """
    # One column per sample makes the sums over labels fast. The last row is the bias input.
    inputs = np.ones((features.shape[1] + 1, len(features)), np.float32)
    inputs[:-1] = features.T
    targets = np.ascontiguousarray((weights / weights.sum()).T, np.float32)
    penalties = np.append(np.full(features.shape[1], penalty), 1e-6)
    margin_discount = np.float32(1 - np.exp(-SVM_MARGIN))

    def compute_loss(coefficients: Array) -> tuple[float, Array]:
        margins = coefficients.astype(np.float32) @ inputs
        margins -= margins.max(0)
        exponentials = np.exp(np.maximum(margins, -30))
        # Row y is the partition function with SVM_MARGIN subtracted from the logit of label y.
        partitions = exponentials.sum(0) - margin_discount * exponentials
        ratios = targets / partitions
        margin_gradient = exponentials * (ratios.sum(0) - margin_discount * ratios) - targets
        hinge = (targets * (np.log(partitions) - margins)).sum(dtype=np.float64)
        loss = float(hinge + (penalties * coefficients**2).sum() / 2)
        return loss, margin_gradient @ inputs.T + penalties * coefficients

    coefficients = minimize_lbfgs(compute_loss, np.zeros((len(targets), len(inputs))))
    return coefficients[:, :-1].T, coefficients[:, -1]


def assign_folds(
    y_true: Array, group_ids: Array | None, rng: np.random.Generator, fold_count: int = FOLD_COUNT
) -> Array:
    """Return each sample's fold: by group if there are `fold_count` groups, else stratified by label."""
    if group_ids is not None and len(groups := np.unique(group_ids)) >= fold_count:
        return np.asarray(rng.permutation(len(groups))[np.searchsorted(groups, group_ids)] % fold_count)
    folds = np.empty(len(y_true), int)
    folds[np.lexsort((rng.random(len(y_true)), y_true))] = np.arange(len(y_true)) % fold_count
    return folds


def cross_validate_margins(
    predict_fold: Callable[[Array, Array], Array],
    y_true: Array,
    group_ids: Array | None,
    rng: np.random.Generator,
    max_folds: int = FOLD_COUNT,
) -> tuple[Array, Array]:
    """Return the indices of the held-out samples, and their margins, over up to `max_folds` folds.

    `predict_fold(train_indices, test_indices)` fits a classifier and returns the test margins. A sample is
    not held out if that would remove its label from the training set. With one sample per label, the
    result is therefore the training margins.
    """
    folds = assign_folds(y_true, group_ids, rng)
    indices, margins = [], []
    for fold in range(1 if len(y_true) >= MIN_SAMPLES_FOR_SINGLE_FOLD else max_folds):
        is_held_out = (folds == fold) & np.isin(y_true, y_true[folds != fold])
        if is_held_out.any():
            indices.append(np.flatnonzero(is_held_out))
            margins.append(predict_fold(np.flatnonzero(~is_held_out), indices[-1]))
    if not indices:
        all_indices = np.arange(len(y_true))
        return all_indices, predict_fold(all_indices, all_indices)
    return np.concatenate(indices), np.concatenate(margins)


def fit_temperature_scale(margins: Array, weights: Array) -> float:
    """Return the inverse temperature that minimizes the cross-entropy of the softmax of `margins`."""
    deviation = float((margins - margins.mean(1, keepdims=True)).std()) + 1e-9
    normalized = (margins - margins.max(1, keepdims=True)) / deviation
    # Label smoothing by one pseudo-count, as in Platt scaling, keeps the scale finite on separable data.
    targets = weights / weights.sum() + 1 / (len(weights) * weights.size)
    low, high = 0.01, 100.0
    for _ in range(20):
        scale = (low * high) ** 0.5
        scores = compute_array_softmax(normalized * scale)
        slope = ((scores * targets.sum(1, keepdims=True) - targets) * normalized).sum()
        low, high = (low, scale) if slope > 0 else (scale, high)
    return float(scale / deviation)


def compute_thresholds(scores: Array, y_true: Array, precision: float, min_threshold: float = 0.0) -> Array:
    """Return for each label the lowest score at which its predictions reach `precision`.

    A label whose precision is below 0.5 even at that threshold gets DISABLED_THRESHOLD.
    """
    thresholds = np.zeros(scores.shape[1], np.float32)
    for label in range(len(thresholds)):
        ranked = np.flatnonzero(scores.argmax(1) == label)
        ranked = ranked[np.argsort(-scores[ranked, label])]
        precise_ranks = np.flatnonzero(
            np.cumsum(y_true[ranked] == label) >= precision * np.arange(1, len(ranked) + 1)
        )
        empirical_threshold = (
            scores[ranked[precise_ranks[-1]], label] if len(precise_ranks) else MAX_THRESHOLD
        )
        # A calibrated score estimates its own precision, so `precision` caps the threshold unless there are
        # enough predictions, and enough errors among them, to require a higher one.
        is_capped = len(ranked) < 50 or len(ranked) - 1 in precise_ranks
        thresholds[label] = max(
            min(empirical_threshold, MAX_THRESHOLD, precision if is_capped else 1), min_threshold
        )
        accepted_labels = y_true[ranked[scores[ranked, label] >= thresholds[label]]]
        if len(accepted_labels) >= MIN_PREDICTIONS_TO_DISABLE and np.mean(accepted_labels == label) < 0.5:
            thresholds[label] = DISABLED_THRESHOLD
    return thresholds
