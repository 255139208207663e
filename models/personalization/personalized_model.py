"""A personalized model: a complete base model, the features of its calibrations, and their RBF adapter."""

import math
from functools import cached_property
from typing import Protocol, cast

import numpy as np

from emosense.common.errors import UsageError
from emosense.firmware.kernels import ImagePyramid
from emosense.models.classification.base import BaseModel, ExpressionModel, TrackState
from emosense.models.classification.classifier_head import ClassifierHead
from emosense.models.classification.model_file import Array, ModelFile, prefix_arrays
from emosense.models.classification.optimization import DISABLED_THRESHOLD, compute_array_softmax
from emosense.models.classification.prediction import BaselineTerms, Prediction
from emosense.models.detection.geometry import Detection
from emosense.models.personalization.rbf_adapter import FeatureMetric, RbfAdapter, RbfKernels, pad_margins

CALIBRATED_LABEL_THRESHOLD = 0.6  # for a calibrated label that is new, or disabled in the base model
FULL_WEIGHT_MARGIN_RANGE = 2.0  # the range of the adapter's outputs at which `adapter_weight` reaches 1

# Names in model files.
BASE_LABEL_COUNT_KEY = "taught"  # header: the first this many labels are the base model's
CALIBRATION_RECORD_KEY = "lesson"  # header: date and accuracy, in the files of the calibration store
SAMPLES_SECTION = "lesson"
ADAPTER_SECTION = "correction"

FeaturesByLabel = dict[str, Array]  # each int8[samples, features]


class PersonalizableModel(ExpressionModel, Protocol):
    head: ClassifierHead

    def extract_features(self, image: ImagePyramid, face: Detection) -> Array: ...

    def predict_with_features(self, image: ImagePyramid, face: Detection) -> tuple[Prediction, Array]: ...


class PersonalizedModel(BaseModel):
    """Its labels are those of the base model, followed by those that calibrations added."""

    def __init__(self, file: ModelFile, base_model: PersonalizableModel) -> None:
        """`base_model` is the model of `strip_personalization(file)`."""
        super().__init__(file)
        self.base_model = base_model
        self.head, self.requirements = base_model.head, base_model.requirements
        adapter = RbfAdapter.from_arrays(file.get_section(ADAPTER_SECTION))
        calibrated_labels = get_calibration_features(file).keys()
        self._kernels, self._weights, self._centres = RbfKernels(adapter), adapter.weights, adapter.centres
        added_count = len(self.labels) - len(base_model.labels)
        base_thresholds = base_model.thresholds + (DISABLED_THRESHOLD,) * added_count
        self.thresholds = tuple(
            CALIBRATED_LABEL_THRESHOLD
            if threshold >= DISABLED_THRESHOLD and label in calibrated_labels
            else threshold
            for label, threshold in zip(self.labels, base_thresholds, strict=True)
        )

    def extract_features(self, image: ImagePyramid, face: Detection) -> Array:
        return self.base_model.extract_features(image, face)

    def compute_margins(self, features: Array) -> Array:
        """Return the adapted margins, float[samples, labels], for `features` int8[samples, features]."""
        base_margins = pad_margins(self.head.compute_logits(features), len(self.labels))
        return np.asarray(base_margins + self._kernels.compute_activations(features) @ self._weights)

    def classify_features(self, features: Array) -> tuple[list[float], float]:
        """Return the scores and `Prediction.adapter_weight` for one feature vector."""
        margins = pad_margins(self.head.compute_logits(features[None]), len(self.labels))[0]
        offsets = self._kernels.compute_activations(features[None])[0] @ self._weights
        adapter_weight = min(float(np.ptp(offsets)) / FULL_WEIGHT_MARGIN_RANGE, 1.0)
        return compute_array_softmax(margins + offsets).tolist(), adapter_weight

    def compute_sample_distance(self, features: Array) -> float:
        """Return the FeatureMetric distance from the nearest kernel centre to one feature vector."""
        return float((self._kernels.compute_squared_distances(features[None]) / self._centre_scales).min())

    @cached_property
    def _centre_scales(self) -> Array:
        return FeatureMetric(self.head).compute_scales(self._centres)

    def predict_scores(
        self, image: ImagePyramid, face: Detection, timestamp: float, track_state: TrackState
    ) -> list[float]:
        return self.predict(image, face, timestamp, track_state).scores

    def predict(
        self, image: ImagePyramid, face: Detection, timestamp: float, track_state: TrackState
    ) -> Prediction:
        return self.predict_with_features(image, face)[0]

    def predict_with_features(self, image: ImagePyramid, face: Detection) -> tuple[Prediction, Array]:
        base_prediction, features = self.base_model.predict_with_features(image, face)
        scores, adapter_weight = self.classify_features(features)
        terms = pad_baseline_terms(base_prediction.baseline_terms, len(self.labels))
        prediction = base_prediction._replace(
            scores=scores, baseline_terms=terms, adapter_weight=adapter_weight
        )
        return prediction, features


def pad_baseline_terms(terms: BaselineTerms | None, label_count: int) -> BaselineTerms | None:
    """Return `terms` extended to `label_count` labels. Baseline correction never selects an added label."""
    if terms is None:
        return None
    added_count = label_count - len(terms.absolute)
    return BaselineTerms(terms.absolute + [-math.inf] * added_count, terms.relative + [0.0] * added_count)


def is_personalizable(model: ExpressionModel) -> bool:
    head = getattr(model, "head", None)
    return (
        isinstance(head, ClassifierHead)
        and head.refit_data is not None
        and hasattr(model, "extract_features")
    )


def require_personalizable(model: ExpressionModel) -> PersonalizableModel:
    """Return `model`, or raise UsageError if it cannot be personalized."""
    if not is_personalizable(model):
        raise UsageError(f"this {model.name} model has no refit data; teach the default model instead")
    return cast(PersonalizableModel, model)


def get_base_model(model: PersonalizableModel) -> PersonalizableModel:
    """Return `model` without its calibrations."""
    return model.base_model if isinstance(model, PersonalizedModel) else model


def is_personalized(file: ModelFile) -> bool:
    return BASE_LABEL_COUNT_KEY in file.meta


def get_calibration_features(file: ModelFile) -> FeaturesByLabel:
    """Return the calibration features in `file`, if any. Raises ValueError or KeyError if corrupt."""
    if not is_personalized(file):
        return {}
    features, label_indices = (
        file.arrays[f"{SAMPLES_SECTION}.features"],
        file.arrays[f"{SAMPLES_SECTION}.labels"],
    )
    shape = (len(label_indices), file.arrays["head.projection"].shape[1])
    if (
        features.shape != shape
        or features.dtype != np.int8
        or label_indices.dtype != np.int16
        or label_indices.ndim != 1
    ):
        raise ValueError(
            f"calibration features are {features.dtype}{features.shape} and labels are "
            f"{label_indices.dtype}{label_indices.shape}, expected int8{shape} and int16{shape[:1]}"
        )
    if not (len(label_indices) and np.isin(label_indices, range(len(file.labels))).all()):
        raise ValueError(
            f"calibration labels must be non-empty, with values from 0 to {len(file.labels) - 1}"
        )
    return {file.labels[index]: features[label_indices == index] for index in np.unique(label_indices)}


def strip_personalization(file: ModelFile) -> ModelFile:
    """Return the file of the base model."""
    meta = dict(file.meta)
    labels = file.labels[: meta.pop(BASE_LABEL_COUNT_KEY, None)]
    meta.pop(CALIBRATION_RECORD_KEY, None)
    prefixes = (f"{SAMPLES_SECTION}.", f"{ADAPTER_SECTION}.")
    arrays = {name: array for name, array in file.arrays.items() if not name.startswith(prefixes)}
    return ModelFile(file.method, labels, meta, arrays)


def build_personalized_file(
    file: ModelFile, labels: tuple[str, ...], features: Array, label_indices: Array, adapter: RbfAdapter
) -> ModelFile:
    """Return the base model of `file` with `adapter`, and the `features` that it was fitted to."""
    base_file = strip_personalization(file)
    arrays = base_file.arrays | prefix_arrays(ADAPTER_SECTION, adapter.to_arrays())
    arrays |= prefix_arrays(SAMPLES_SECTION, {"features": features, "labels": label_indices.astype(np.int16)})
    return ModelFile(
        base_file.method, labels, base_file.meta | {BASE_LABEL_COUNT_KEY: len(base_file.labels)}, arrays
    )
