"""The floating-point classifiers of the published methods, each built from a few stored arrays."""

from collections.abc import Callable, Mapping

import numpy as np

from emosense.models.classification.model_file import Array
from emosense.models.classification.optimization import compute_array_softmax

DecisionFunction = Callable[[Array], Array]  # features [samples, features] to margins [samples, labels]


def validate_array(array: Array, *shape: int) -> Array:
    """Return `array` as float64, or raise ValueError unless it is non-empty with `shape` (-1: any length).

    Values pass through float32, so that their products cannot overflow float64.
    """
    matches = array.ndim == len(shape) and all(
        expected in (-1, length) for expected, length in zip(shape, array.shape, strict=True)
    )
    if not (matches and array.size):
        raise ValueError(f"array shape is {array.shape}, expected {shape}")
    return array.astype(np.float32).astype(np.float64)


def compute_squared_distances(rows: Array, points: Array, squared_norms: Array) -> Array:
    """Return float[rows, points]. `squared_norms` are those of `points`."""
    return np.asarray(
        np.maximum((rows * rows).sum(1, keepdims=True) - 2 * rows @ points.T + squared_norms, 0)
    )


def normalize_l2(rows: Array) -> Array:
    return np.asarray(rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-12))


def _build_linear(arrays: Mapping[str, Array], feature_count: int) -> DecisionFunction:
    weights = validate_array(arrays["weights"], feature_count, -1)
    bias = validate_array(arrays["bias"], weights.shape[1])
    return lambda rows: rows @ weights + bias


def _build_mlp(arrays: Mapping[str, Array], feature_count: int) -> DecisionFunction:
    """Return a perceptron with one hidden layer of logistic units."""
    hidden_layer = _build_linear({"weights": arrays["hidden"], "bias": arrays["offsets"]}, feature_count)
    output_layer = _build_linear(arrays, len(arrays["offsets"]))
    return lambda rows: output_layer(0.5 + 0.5 * np.tanh(hidden_layer(rows) / 2))


def _build_rbf(arrays: Mapping[str, Array], feature_count: int) -> DecisionFunction:
    """Return a weighted sum of Gaussians: an RBF network, or SVMs with an RBF kernel."""
    points = validate_array(arrays["points"], -1, feature_count)
    gamma = abs(float(validate_array(arrays["gamma"])))
    squared_norms, output_layer = (points * points).sum(1), _build_linear(arrays, len(points))
    return lambda rows: output_layer(np.exp(-gamma * compute_squared_distances(rows, points, squared_norms)))


def _build_max_per_label(
    arrays: Mapping[str, Array], compute_similarity: DecisionFunction
) -> DecisionFunction:
    """Return each label's maximum similarity. Points are sorted by label, with offsets in `starts`."""
    starts = validate_array(arrays["starts"], -1).astype(np.intp)
    return lambda rows: np.maximum.reduceat(compute_similarity(rows), starts, 1)


def _build_euclidean_nearest(arrays: Mapping[str, Array], feature_count: int) -> DecisionFunction:
    points = validate_array(arrays["points"], -1, feature_count)
    squared_norms = (points * points).sum(1)
    return _build_max_per_label(
        arrays, lambda rows: -np.sqrt(compute_squared_distances(rows, points, squared_norms))
    )


def _build_cosine_nearest(arrays: Mapping[str, Array], feature_count: int) -> DecisionFunction:
    directions = normalize_l2(validate_array(arrays["points"], -1, feature_count)).T
    return _build_max_per_label(arrays, lambda rows: normalize_l2(rows) @ directions)


# The keys are the values of `form` in a model file's header.
DECISION_FUNCTION_BUILDERS = {
    "linear": _build_linear,
    "mlp": _build_mlp,
    "rbf": _build_rbf,
    "nearest": _build_euclidean_nearest,
    "cosine": _build_cosine_nearest,
}


class Classifier:
    """Computes softmax(scale * decision_function((features - centre) * gain))."""

    def __init__(self, classifier_type: str, arrays: Mapping[str, Array]) -> None:
        self._centre = validate_array(arrays["centre"], -1)
        self._gain = validate_array(arrays["gain"], len(self._centre))
        self._compute_margins = DECISION_FUNCTION_BUILDERS[classifier_type](arrays, len(self._centre))
        self._scale = float(validate_array(arrays["scale"]))
        self.thresholds: tuple[float, ...] = tuple(validate_array(arrays["thresholds"], -1).tolist())

    def predict_scores(self, features: Array) -> list[float]:
        margins = self._compute_margins(((features - self._centre) * self._gain)[None])[0]
        scores: list[float] = compute_array_softmax(margins * self._scale).tolist()
        return scores
