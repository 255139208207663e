"""A local offset to a head's margins: an SVM with RBF kernels centred on one user's samples.

The kernels vanish far from those samples, so predictions for other people do not change.
In array shapes, n is the sample count, m the feature count, c the centre count and k the label count.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from emosense.models.classification import optimization
from emosense.models.classification.classifier_head import ClassifierHead
from emosense.models.classification.model_file import Array

MAX_CENTRES = 256
SCATTER_SHRINKAGE = 0.3  # of the pooled scatter matrix towards isotropy, before it defines the metric
REFERENCE_QUANTILE = 0.02  # this quantile of the distances to the reference faces is the unit of kernel width
L2_PENALTY = 2e-5
# Samples of a motionless face are nearly identical. The ridge term prevents large opposing weights on their
# small differences, which would make the margins sensitive to a half-pixel shift.
RIDGE_PENALTY = 30.0
REFERENCE_WEIGHT = 8.0  # the total weight of the reference faces, relative to that of the calibration samples
NEW_LABEL_MARGIN = -7.0  # of an added label far from its samples, relative to the top label

# The array name in model files for each field of RbfAdapter.
_STORED_NAMES = {"metric": "metric", "centres": "centres", "gamma": "sharpness", "weights": "weights"}


class RbfAdapter(NamedTuple):
    metric: Array  # float32[m, m]: the linear map that is applied before computing distances
    centres: Array  # int8[c, m]
    gamma: Array  # float32[c]: a kernel is exp(-gamma * squared distance)
    weights: Array  # float32[c, k]

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        """Raises ValueError unless `arrays` has exactly the names that `to_arrays` returns."""
        if set(arrays) != set(_STORED_NAMES.values()):
            raise ValueError(
                f"adapter arrays are {sorted(arrays)}, expected {sorted(_STORED_NAMES.values())}"
            )
        return cls(**{field: arrays[name] for field, name in _STORED_NAMES.items()})

    def to_arrays(self) -> dict[str, Array]:
        return {_STORED_NAMES[field]: array for field, array in self._asdict().items()}


class RbfKernels:
    def __init__(self, adapter: RbfAdapter) -> None:
        self._metric, self._gamma = adapter.metric, adapter.gamma
        self._centres = (adapter.centres @ adapter.metric).T
        self._squared_norms = (self._centres**2).sum(0)

    @classmethod
    def from_centres(cls, metric: Array, centres: Array) -> Self:
        """Return kernels with no gamma, which support only `compute_squared_distances`."""
        return cls(RbfAdapter(metric, centres, np.zeros(0), np.zeros(0)))

    def compute_squared_distances(self, features: Array) -> Array:
        """Return float[n, c] for `features` int8[n, m]."""
        points = features @ self._metric
        return np.asarray(
            (points**2).sum(1, keepdims=True) - 2 * points @ self._centres + self._squared_norms
        )

    def compute_activations(self, features: Array) -> Array:
        """Return float[n, c] for `features` int8[n, m]."""
        return np.asarray(np.exp(np.clip(-self._gamma * self.compute_squared_distances(features), -30, 0)))


def pad_margins(margins: Array, label_count: int) -> Array:
    """Return `margins` with row maxima at 0, padded to `label_count` columns with NEW_LABEL_MARGIN."""
    padded = np.full((len(margins), label_count), NEW_LABEL_MARGIN)
    padded[:, : margins.shape[1]] = margins - margins.max(1, keepdims=True)
    return padded


class FeatureMetric:
    """A squared Mahalanobis distance, scaled so that REFERENCE_QUANTILE of reference faces are within 1."""

    def __init__(self, head: ClassifierHead) -> None:
        assert head.refit_data
        scatter = head.refit_data.scatter
        isotropic = np.eye(len(scatter)) * np.trace(scatter) / len(scatter)
        shrunk = (1 - SCATTER_SHRINKAGE) * scatter + SCATTER_SHRINKAGE * isotropic
        self.matrix = optimization.compute_whitening_matrix(shrunk).astype(np.float32)
        self._reference_kernels = RbfKernels.from_centres(self.matrix, head.refit_data.exemplars)

    def compute_scales(self, queries: Array) -> Array:
        """Return float[queries]: the unscaled squared distance that counts as 1 for each query."""
        reference_distances = self._reference_kernels.compute_squared_distances(queries)
        return np.asarray(np.maximum(np.quantile(reference_distances, REFERENCE_QUANTILE, axis=1), 1e-3))

    def compute_distances(self, queries: Array, targets: Array) -> Array:
        """Return float[queries, targets]. It is asymmetric, because each query has its own scale."""
        distances = RbfKernels.from_centres(self.matrix, targets).compute_squared_distances(queries)
        return np.asarray(distances / self.compute_scales(queries)[:, None])


class LabeledBatch(NamedTuple):
    features: Array  # int8[n, m]
    margins: Array  # float[n, k]: the head's, after `pad_margins`
    labels: Array  # int[n]

    def select_rows(self, selection: Array) -> "LabeledBatch":
        """`selection` is a boolean mask or an array of indices."""
        return LabeledBatch(*(array[selection] for array in self))

    def apply_adapter(self, adapter: RbfAdapter) -> "LabeledBatch":
        offsets = RbfKernels(adapter).compute_activations(self.features) @ adapter.weights
        return self._replace(margins=self.margins + offsets)

    def compute_accuracy(self) -> float:
        return float((self.margins.argmax(1) == self.labels).sum() / max(len(self.labels), 1))


def fit_adapter(
    metric: Array,
    samples: LabeledBatch,
    target_margins: Array,
    reference_set: LabeledBatch,
    synthetic: LabeledBatch,
    kernel_width: float,
) -> RbfAdapter:
    """Fit an adapter that classifies `samples` and preserves the scores of `reference_set` and `synthetic`.

    `target_margins`, float[n], is the margin by which each of `samples` should be classified.
    `kernel_width` is relative to REFERENCE_QUANTILE of each centre's squared distances to `reference_set`.
    """
    label_count = samples.margins.shape[1]
    order = np.argsort(samples.labels, kind="stable")
    centres = samples.features[order[np.unique(np.linspace(0, len(order) - 1, MAX_CENTRES).astype(int))]]
    reference_distances = RbfKernels.from_centres(metric, centres).compute_squared_distances(
        reference_set.features
    )
    scales = np.quantile(reference_distances, REFERENCE_QUANTILE, axis=0)
    gamma = (1 / (kernel_width * np.maximum(scales, 1e-3))).astype(np.float32)
    adapter = RbfAdapter(metric, centres, gamma, np.zeros(0))
    kernels = RbfKernels(adapter)
    # In this basis the L2 penalty equals the RKHS norm plus the ridge term, and the fit is well conditioned.
    gram = kernels.compute_activations(centres).astype(np.float64)
    eigenvalues, eigenvectors = np.linalg.eigh((gram + gram.T) / 2)
    basis = (eigenvectors / np.sqrt(eigenvalues + RIDGE_PENALTY))[:, eigenvalues > 1e-2].astype(np.float32)
    batches = (samples, reference_set, synthetic)
    inputs = (kernels.compute_activations(np.vstack([batch.features for batch in batches])) @ basis).T.copy()
    margins = np.vstack([batch.margins for batch in batches]).T.astype(np.float32, order="C")
    margins[samples.labels, np.arange(len(samples.labels))] -= target_margins
    targets = np.vstack(
        [
            optimization.compute_balanced_weights(np.eye(label_count)[samples.labels], 1.0),
            optimization.compute_array_softmax(reference_set.margins)
            * REFERENCE_WEIGHT
            / len(reference_set.labels),
            optimization.compute_array_softmax(synthetic.margins) / max(len(synthetic.labels), 1),
        ]
    ).T.astype(np.float32, order="C")
    sample_weights = targets.sum(0)
    scale = np.float32(L2_PENALTY**-0.5 / 10)  # a preconditioner that sets the size of the first step

    def compute_loss(coefficients: Array) -> tuple[float, Array]:
        logits = margins + (scale * coefficients.astype(np.float32)) @ inputs
        logits -= logits.max(0)
        exponentials = np.exp(np.maximum(logits, -30))
        partitions = exponentials.sum(0)
        hinge = (targets * (np.log(partitions) - logits)).sum(dtype=np.float64)
        gradient = (exponentials * (sample_weights / partitions) - targets) @ inputs.T
        penalty = L2_PENALTY * scale**2
        return float(hinge + penalty * (coefficients**2).sum() / 2), scale * gradient + penalty * coefficients

    coefficients = optimization.minimize_lbfgs(
        compute_loss, np.zeros((label_count, len(inputs))), max_steps=60
    )
    return adapter._replace(weights=(basis @ coefficients.T * scale).astype(np.float32))
