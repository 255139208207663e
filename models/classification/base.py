"""The interface of an expression model, and the base classes of the methods."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Protocol

from emosense.firmware.kernels import ImagePyramid
from emosense.models.classification.methods.classifiers import Classifier
from emosense.models.classification.model_file import ModelFile
from emosense.models.classification.prediction import Prediction
from emosense.models.detection.geometry import Detection

TrackState = dict[str, Any]  # a model's private data for one track


class ModelRequirements(NamedTuple):
    """The input that a model needs from its caller, and its optional outputs."""

    face_size: int = 256  # in pixels; a higher resolution does not improve the prediction
    # Intervals between two predictions for a tracked face: while its appearance changes, and otherwise.
    changing_interval_seconds: float = 0.12
    steady_interval_seconds: float = 0.39
    sequence_fps: int = 0  # the sample rate of a temporal model; 0 for a single-frame model
    provides_attributes: bool = False  # whether predictions have cues and head pose

    @property
    def is_temporal(self) -> bool:
        return self.sequence_fps > 0

    def get_sample_index(self, timestamp: float) -> int:
        """Return the index of the sample period at `timestamp`. A temporal model uses its first frame."""
        return int(timestamp * self.sequence_fps + 1e-6)


class ExpressionModel(Protocol):
    name: str
    requirements: ModelRequirements
    labels: tuple[str, ...]
    thresholds: tuple[float, ...]  # a top score below its label's threshold is `unsure`
    file: ModelFile

    def predict_scores(
        self, image: ImagePyramid, face: Detection, timestamp: float, track_state: TrackState
    ) -> list[float]:
        """Return scores in label order that sum to 1.

        The model may modify `track_state`. Pass the same dict for every frame of a track, and an empty dict
        for a single image.
        """

    def predict(
        self, image: ImagePyramid, face: Detection, timestamp: float, track_state: TrackState
    ) -> Prediction:
        """Return the result of `predict_scores` together with the model's optional outputs."""


class BaseModel(ABC):
    requirements = ModelRequirements()
    thresholds: tuple[float, ...]

    def __init__(self, file: ModelFile) -> None:
        self.file, self.name, self.labels = file, file.method, file.labels

    @abstractmethod
    def predict_scores(
        self, image: ImagePyramid, face: Detection, timestamp: float, track_state: TrackState
    ) -> list[float]: ...

    def predict(
        self, image: ImagePyramid, face: Detection, timestamp: float, track_state: TrackState
    ) -> Prediction:
        return Prediction(self.predict_scores(image, face, timestamp, track_state))


class FloatClassifierModel(BaseModel):
    """A model whose last stage is one floating-point `Classifier`."""

    def __init__(self, file: ModelFile) -> None:
        super().__init__(file)
        self.classifier = Classifier(file.meta["form"], file.get_section("classifier"))
        self.thresholds = self.classifier.thresholds


def validate_int(name: str, value: object, allowed: range) -> int:
    """Return the header `value` if it is in `allowed`, which bounds the memory that a file can request."""
    if not isinstance(value, int) or value not in allowed:
        raise ValueError(f"{name} must be an integer from {allowed[0]} to {allowed[-1]}, got {value!r:.40}")
    return value
