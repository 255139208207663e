"""The quantized classifier head: an int8 Fisher projection, then an integer SVM with calibrated scores.

In array shapes, n is the sample count, m the feature count and k the label count.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from emosense.firmware.kernels import compute_margins, compute_softmax
from emosense.models.classification import optimization
from emosense.models.classification.model_file import Array

PRIOR_SAMPLES_PER_FEATURE = 0.5  # the weight of the prior scatter matrix, as a sample count
MIN_SAMPLES_PER_FEATURE_FOR_SVM_SUBSPACE = 30  # from here on, SVM margins give a better projection than means
HOLDOUT_STRIDE = 3  # one exemplar in this many is reserved for validating a refit


class RefitData(NamedTuple):
    """The summary of the training set that a refit needs. The field names are array names in model files."""

    means: Array  # float32[k, m]
    scatter: Array  # float32[m, m], the pooled within-label covariance
    exemplars: Array  # int8[n, m]
    labels: Array  # int16[n]
    held_out: Array  # bool[n]: True for validation exemplars, False for training exemplars


class ClassifierHead:
    """Computes softmax(scale * (svm @ (projection @ features) + bias)). Only `scale` is not an integer."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        """Raises KeyError if one of `arrays` is missing, and ValueError if they are inconsistent."""
        self.arrays = dict(arrays)
        self.projection = arrays["projection"]
        self.refit_data = (
            RefitData(*(arrays[name] for name in RefitData._fields)) if "means" in arrays else None
        )
        self._validate_arrays()
        self.thresholds: tuple[float, ...] = tuple(arrays["thresholds"].astype(float).tolist())
        self._svm, self._bias = np.ascontiguousarray(arrays["svm"]), arrays["bias"].astype(float).tolist()
        self._scale = abs(float(arrays["scale"]))

    def predict_scores(self, features: Array) -> list[float]:
        """Return the label scores for one feature vector, int8[m]."""
        return compute_softmax(compute_margins(self.projection, self._svm, self._bias, features), self._scale)

    def compute_logits(self, features: Array) -> Array:
        """Return float[n, k] for `features` int8[n, m]."""
        projected = features @ self.projection.T.astype(np.float64)
        return np.asarray((projected @ self._svm.T + self._bias) * self._scale)

    def _validate_arrays(self) -> None:
        (axis_count, feature_count), label_count = self.projection.shape, len(self.arrays["bias"])
        shapes = {
            "svm": (label_count, axis_count),
            "bias": (label_count,),
            "scale": (),
            "thresholds": (label_count,),
        }
        if self.refit_data:
            exemplar_count = len(self.refit_data.labels)
            shapes |= {
                "means": (label_count, feature_count),
                "scatter": (feature_count, feature_count),
                "exemplars": (exemplar_count, feature_count),
                "labels": (exemplar_count,),
                "held_out": (exemplar_count,),
            }
            if not np.isin(self.refit_data.labels, range(label_count)).all():
                raise ValueError(f"head array 'labels' has a value outside 0 to {label_count - 1}")
        for name, dtype in {"projection": "int8", "svm": "int16", "bias": "int64"}.items():
            if self.arrays[name].dtype.name != dtype:
                raise ValueError(f"head array {name!r} has dtype {self.arrays[name].dtype}, expected {dtype}")
        for name, shape in shapes.items():
            if self.arrays[name].shape != shape:
                raise ValueError(f"head array {name!r} has shape {self.arrays[name].shape}, expected {shape}")


def quantize_int8(axes: Array) -> tuple[Array, Array]:
    """Return `axes`, float[m, count], as int8[count, m], and the quantization step of each axis."""
    steps = np.abs(axes).max(0) / 127 + 1e-30
    return np.ascontiguousarray(np.rint(axes / steps).T, np.int8), steps


class FloatHead(NamedTuple):
    """A classifier head before quantization."""

    projection: Array  # [m, axes]
    svm: Array  # [axes, k]
    bias: Array
    centre: Array  # [m]: the mean feature vector
    thresholds: Array = np.zeros(0)

    def compute_logits(self, features: Array) -> Array:
        return np.asarray((features - self.centre) @ self.projection @ self.svm + self.bias)

    def quantize_weights(self, refit_data: RefitData | None = None) -> ClassifierHead:
        projection, steps = quantize_int8(self.projection)
        svm_weights = self.svm.T * steps
        scale = max(np.abs(svm_weights).max() / 32767, 1e-14)
        svm = np.rint(svm_weights / scale)
        arrays = {
            "projection": projection,
            "svm": svm.astype(np.int16),
            "bias": np.rint(self.bias / scale - svm @ projection @ self.centre).astype(np.int64),
            "scale": np.array(scale),
            "thresholds": self.thresholds,
        }
        return ClassifierHead(arrays | (refit_data._asdict() if refit_data else {}))


class Hyperparameters(NamedTuple):
    balance: float = 1.0  # 0 weights all samples equally; 1 weights all labels equally
    precision: float = 0.8  # the target precision of predictions at or above a label's threshold
    penalty: float = 10.0  # the L2 penalty on the SVM weights, divided by the sample count
    scatter: Array | None = None  # the prior scatter matrix, such as that of an earlier head
    seed: int = 0


def to_label_distribution(targets: Array) -> Array:
    """Return float[n, k] rows that sum to 1. `targets` is label indices int[n], or votes float[n, k]."""
    votes = np.eye(targets.max() + 1)[targets] if targets.ndim == 1 else targets
    totals: Array = votes.sum(1, keepdims=True).clip(1e-9)
    return (votes / totals).astype(np.float32)


def fit_float_head(
    features: Array,
    targets: Array,
    hyperparameters: Hyperparameters,
    group_ids: Array | None = None,
    validation_set: tuple[Array, Array] | None = None,
) -> FloatHead:
    """Fit the projection and the SVM, then calibrate the scores and set the thresholds.

    Score calibration uses `validation_set`, (features, targets), if given. Otherwise it uses
    cross-validation in which samples with equal `group_ids` are in the same fold.
    """
    rng = np.random.default_rng(hyperparameters.seed)
    distribution = to_label_distribution(targets)
    centre = features.mean(0, dtype=np.float64).astype(np.float32)
    centred = features - centre
    head = _fit_uncalibrated_head(centred, distribution, hyperparameters)._replace(centre=centre)
    if validation_set:
        margins = head.compute_logits(validation_set[0])
        validation_distribution = to_label_distribution(validation_set[1])
    else:

        def predict_fold(train_indices: Array, test_indices: Array) -> Array:
            fold_head = _fit_uncalibrated_head(
                centred[train_indices], distribution[train_indices], hyperparameters
            )
            return fold_head.compute_logits(centred[test_indices])

        indices, margins = optimization.cross_validate_margins(
            predict_fold, distribution.argmax(1), group_ids, rng
        )
        validation_distribution = distribution[indices]
    weights = optimization.compute_balanced_weights(validation_distribution, hyperparameters.balance)
    scale = optimization.fit_temperature_scale(margins, weights)
    scores, y_true = optimization.compute_array_softmax(margins * scale), validation_distribution.argmax(1)
    return head._replace(
        svm=head.svm * scale,
        bias=head.bias * scale,
        thresholds=optimization.compute_thresholds(scores, y_true, hyperparameters.precision),
    )


def fit_head(
    features: Array,
    targets: Array,
    hyperparameters: Hyperparameters,
    group_ids: Array | None = None,
    validation_set: tuple[Array, Array] | None = None,
    exemplars_per_label: int = 300,
) -> ClassifierHead:
    """Return the quantized result of `fit_float_head`, with `RefitData`. `features` is int8[n, m].

    Up to `exemplars_per_label` samples of each label are stored, those with a majority vote first.
    """
    distribution = to_label_distribution(targets)
    weights = optimization.compute_balanced_weights(distribution, hyperparameters.balance)
    means, scatter = optimization.compute_moments(features.astype(np.float32), weights)
    order = np.random.default_rng(hyperparameters.seed).permutation(len(distribution))
    order = order[np.argsort(distribution.max(1)[order] <= 0.5, kind="stable")]
    y_true = distribution.argmax(1)
    exemplar_indices = np.concatenate(
        [order[y_true[order] == label][:exemplars_per_label] for label in range(distribution.shape[1])]
    )
    refit_data = RefitData(
        means.astype(np.float32),
        regularize_scatter(scatter, len(features), hyperparameters.scatter).astype(np.float32),
        features[exemplar_indices],
        y_true[exemplar_indices].astype(np.int16),
        np.arange(1, len(exemplar_indices) + 1) % HOLDOUT_STRIDE == 0,
    )
    head = fit_float_head(features, distribution, hyperparameters, group_ids, validation_set)
    return head.quantize_weights(refit_data)


def regularize_scatter(scatter: Array, sample_count: int, prior: Array | None) -> Array:
    """Return `scatter` shrunk towards `prior` (isotropic if None), more strongly for a low `sample_count`."""
    if prior is None:
        prior = np.eye(len(scatter)) * max(np.trace(scatter) / len(scatter), 1.0)
    prior_weight = PRIOR_SAMPLES_PER_FEATURE * len(scatter)
    return np.asarray((sample_count * scatter + prior_weight * prior) / (sample_count + prior_weight))


def _fit_uncalibrated_head(
    centred: Array, distribution: Array, hyperparameters: Hyperparameters
) -> FloatHead:
    """Fit the projection and the SVM to the zero-mean features `centred`."""
    sample_count, feature_count = centred.shape
    weights = optimization.compute_balanced_weights(distribution, hyperparameters.balance)
    penalty = hyperparameters.penalty / sample_count
    means, scatter = optimization.compute_moments(centred, weights)
    scatter = regularize_scatter(scatter, sample_count, hyperparameters.scatter)
    subspace = np.eye(feature_count)
    if sample_count >= MIN_SAMPLES_PER_FEATURE_FOR_SVM_SUBSPACE * feature_count:
        # Fisher's axes are optimal only for Gaussian classes of equal covariance. With enough samples,
        # restrict them to the subspace that the weights of a maximum-margin classifier span.
        whitening = optimization.compute_whitening_matrix(scatter).astype(np.float32)
        svm_weights = optimization.fit_svm(centred @ whitening, weights, penalty)[0]
        subspace = whitening @ np.linalg.svd(svm_weights, full_matrices=False)[0][:, : len(means) - 1]
    projection = subspace @ optimization.compute_fisher_axes(
        means @ subspace, subspace.T @ scatter @ subspace
    )
    svm, bias = optimization.fit_svm(centred @ projection.astype(np.float32), weights, penalty)
    return FloatHead(projection, svm, bias, np.zeros(feature_count, np.float32))
