"""Fits the arrays of `classification.methods.classifiers` with scikit-learn.

`weights` is always float[samples, labels]: the weight of each sample for each label.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC, LinearSVC
from threadpoolctl import threadpool_limits

from emosense.models.classification.methods.classifiers import compute_squared_distances
from emosense.models.classification.model_file import Array

MAX_KMEANS_SAMPLES = 20_000  # more samples have a negligible effect on the centres


@contextmanager
def configure_solver() -> Iterator[None]:
    """Use one thread for reproducibility, and ignore ConvergenceWarning: `max_iter` is low by design."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), threadpool_limits(1):
        yield


def fit_kmeans(features: Array, cluster_count: int, seed: int) -> Array:
    """Return up to `cluster_count` cluster centres."""
    features = features[np.random.default_rng(seed).permutation(len(features))[:MAX_KMEANS_SAMPLES]]
    with configure_solver():
        kmeans = KMeans(min(cluster_count, len(features)), n_init=1, max_iter=20, random_state=seed).fit(
            features
        )
    return np.asarray(kmeans.cluster_centers_)


def fit_ridge(features: Array, weights: Array, penalty: float = 1.0) -> dict[str, Array]:
    """Fit a ridge regression to each sample's label distribution."""
    sample_weights = weights.sum(1)
    ridge = Ridge(penalty).fit(
        features.astype(np.float64), weights / sample_weights[:, None], sample_weights / sample_weights.mean()
    )
    return _to_output_layer(ridge.coef_.T, ridge.intercept_)


def fit_linear_svm(features: Array, weights: Array, cost: float, seed: int) -> dict[str, Array]:
    """Fit one-vs-rest SVMs. `cost` is the C parameter."""
    with configure_solver():
        svm = _fit_estimator(LinearSVC(C=cost, max_iter=200, tol=1e-2, random_state=seed), features, weights)
    return _to_output_layer(svm.coef_.T, svm.intercept_)


def fit_mlp(
    features: Array, weights: Array, unit_count: int, seed: int, **mlp_options: Any
) -> dict[str, Array]:
    """Fit one hidden layer of `unit_count` logistic units. `mlp_options` go to MLPClassifier."""
    with configure_solver():
        mlp = _fit_estimator(
            MLPClassifier((unit_count,), "logistic", random_state=seed, **mlp_options), features, weights
        )
    hidden_layer = {"hidden": mlp.coefs_[0], "offsets": mlp.intercepts_[0]}
    return hidden_layer | _to_output_layer(mlp.coefs_[1], mlp.intercepts_[1])


def fit_regularized_mlp(features: Array, weights: Array, unit_count: int, seed: int) -> dict[str, Array]:
    return fit_mlp(features, weights, unit_count, seed, solver="lbfgs", alpha=3.0, max_iter=60)


def fit_rbf_network(features: Array, weights: Array, unit_count: int, seed: int) -> dict[str, Array]:
    """Fit Gaussian units at each label's k-means centres, and a least-squares output layer."""
    y_true, label_count = weights.argmax(1), weights.shape[1]
    units_per_label = max(unit_count // label_count, 1)
    points = np.concatenate(
        [fit_kmeans(features[y_true == label], units_per_label, seed) for label in range(label_count)]
    )
    distances = compute_squared_distances(features, points, (points**2).sum(1))
    gamma = 0.5 / (distances.mean() + 1e-9)
    activations = np.exp(-gamma * distances)
    return {"points": points, "gamma": np.array(gamma)} | fit_ridge(activations, weights, 0.03)


def fit_rbf_svms(features: Array, y_true: Array) -> dict[str, Array]:
    """Fit one-vs-rest SVMs to unit-variance `features`. Their support vectors are stored as one array."""
    gamma, label_count = 1.4 / features.shape[1], y_true.max() + 1
    kernel = np.exp(
        -gamma * compute_squared_distances(features, features, (features**2).sum(1)), dtype=np.float64
    )
    coefficients, bias = np.zeros((len(features), label_count), np.float32), np.zeros(label_count, np.float32)
    for label in range(label_count):
        is_positive = y_true == label
        svm = SVC(
            C=2, kernel="precomputed", class_weight={True: (len(is_positive) / is_positive.sum()) ** 0.5}
        )
        svm.fit(kernel, is_positive)
        coefficients[svm.support_, label], bias[label] = svm.dual_coef_[0], svm.intercept_[0]
    is_support = coefficients.any(1)
    return {
        "points": features[is_support].astype(np.float16),
        "gamma": np.array(gamma),
        "weights": coefficients[is_support],
        "bias": bias,
    }


def _fit_estimator(estimator: Any, features: Array, weights: Array) -> Any:
    sample_weights = weights.sum(1)
    return estimator.fit(features, weights.argmax(1), sample_weight=sample_weights / sample_weights.mean())


def _to_output_layer(coefficients: Array, bias: Array) -> dict[str, Array]:
    """Return arrays with one output per label. scikit-learn has a single output for two labels."""
    if len(bias) == 1:
        coefficients, bias = coefficients * [-0.5, 0.5], bias * [-0.5, 0.5]
    return {"weights": coefficients.astype(np.float32), "bias": bias.astype(np.float32)}
