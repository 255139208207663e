"""The default model: a small int8 backbone, followed by the Fisher/SVM head and the linear heads."""

from math import exp
from typing import cast

from emosense.firmware.kernels import ImagePyramid
from emosense.models import WEIGHTS_DIRECTORY
from emosense.models.classification.base import BaseModel, ModelRequirements, TrackState
from emosense.models.classification.classifier_head import ClassifierHead
from emosense.models.classification.linear_heads import AttributeHead, BaselineHead
from emosense.models.classification.model_file import Array, ModelFile, read_model_file
from emosense.models.classification.optimization import DISABLED_THRESHOLD
from emosense.models.classification.prediction import Prediction
from emosense.models.detection.geometry import Detection
from emosense.models.detection.litert_network import Network

MIN_SCORE_TO_SKIP_MIRROR = 0.85  # from this top score, averaging with the flip rarely changes the label
# A face that seems squeezed or stretched by more than the first log aspect ratio is cropped again, corrected
# by up to the second. The estimate errs by about 0.1; a 16:9 view squeezed into 4:3 has -0.29.
MIN_LOG_ASPECT, MAX_LOG_ASPECT = 0.24, 0.6
ASPECT_GAIN = 1.25  # the estimate is too near 0, since the detector absorbs some of the distortion
MAX_ASPECT_SAMPLE_COUNT = 50  # the window of the running mean on video


class AspectEstimate:
    """The running mean of one face's log aspect ratio. An open mouth biases a single estimate."""

    def __init__(self) -> None:
        self.stretch = 1.0  # as in `ImagePyramid.extract_patch`
        self._mean = self._correction = 0.0
        self._sample_count = 0

    def add_residual(self, log_aspect: float) -> bool:
        """Add the estimate from a crop with `stretch`, and return whether that crop must be repeated."""
        self._sample_count = min(self._sample_count + 1, MAX_ASPECT_SAMPLE_COUNT)
        self._mean += (self._correction + ASPECT_GAIN * log_aspect - self._mean) / self._sample_count
        previous, self._correction = self._correction, 0.0
        if abs(self._mean) > MIN_LOG_ASPECT:
            self._correction = min(max(self._mean, -MAX_LOG_ASPECT), MAX_LOG_ASPECT)
        self.stretch = exp(self._correction / 2)
        return abs(self._correction - previous) > MIN_LOG_ASPECT


def read_bundled_file() -> ModelFile:
    return read_model_file(WEIGHTS_DIRECTORY / "default.npz")


class DefaultModel(BaseModel):
    requirements = ModelRequirements(face_size=64, provides_attributes=True)

    def __init__(self, file: ModelFile) -> None:
        super().__init__(file)
        self._network = self._attribute_network = Network(file.arrays["network"].tobytes())
        self.head = ClassifierHead(file.get_section("head"))
        # `contempt` is validated only in a head from `emosense train`, which has the header key `examples`.
        self.thresholds = tuple(
            DISABLED_THRESHOLD if label == "contempt" and "examples" not in file.meta else threshold
            for label, threshold in zip(self.labels, self.head.thresholds, strict=True)
        )
        baseline_arrays, attribute_arrays = file.get_section("rest"), file.get_section("attributes")
        self._baseline_head = (
            BaselineHead(baseline_arrays, len(self.labels))
            if baseline_arrays
            else BaselineHead.from_classifier_head(self.head, self.labels)
        )
        if not attribute_arrays:  # a file from an earlier release: also run the bundled network
            bundled_file = read_bundled_file()
            self._attribute_network = Network(bundled_file.arrays["network"].tobytes())
            attribute_arrays = bundled_file.get_section("attributes")
        self._attribute_head = AttributeHead(attribute_arrays)

    def extract_features(self, image: ImagePyramid, face: Detection) -> Array:
        return self._network.average_with_mirror(self._run_backbone(self._network, image, face))

    def predict_scores(
        self, image: ImagePyramid, face: Detection, timestamp: float, track_state: TrackState
    ) -> list[float]:
        return self.predict(image, face, timestamp, track_state).scores

    def predict(
        self, image: ImagePyramid, face: Detection, timestamp: float, track_state: TrackState
    ) -> Prediction:
        is_first_prediction = not track_state
        aspect = cast(AspectEstimate, track_state.setdefault("aspect", AspectEstimate()))
        features = self._run_backbone(self._network, image, face, aspect)
        scores = self.head.predict_scores(features)
        # Only a track's first prediction is averaged with the flip; later ones get temporal smoothing.
        if is_first_prediction and max(scores) < MIN_SCORE_TO_SKIP_MIRROR:
            scores = self.head.predict_scores(self._network.average_with_mirror(features))
        return self._build_prediction(image, face, features, scores)

    def predict_with_features(self, image: ImagePyramid, face: Detection) -> tuple[Prediction, Array]:
        """Return the prediction and the result of `extract_features`, from one pair of inference passes."""
        unflipped_features = self._run_backbone(self._network, image, face)
        features = self._network.average_with_mirror(unflipped_features)
        return self._build_prediction(
            image, face, unflipped_features, self.head.predict_scores(features)
        ), features

    def _run_backbone(
        self, network: Network, image: ImagePyramid, face: Detection, aspect: AspectEstimate | None = None
    ) -> Array:
        """Return the features of `face`. Only the network of the attribute head can correct its aspect."""
        if network is not self._attribute_network:
            return network.run_on_box(image, face.rotated_box)
        aspect = aspect or AspectEstimate()
        features = network.run_on_box(image, face.rotated_box, aspect.stretch)
        if aspect.add_residual(self._attribute_head.estimate_log_aspect(features)):
            return network.run_on_box(image, face.rotated_box, aspect.stretch)
        return features

    def _build_prediction(
        self, image: ImagePyramid, face: Detection, features: Array, scores: list[float]
    ) -> Prediction:
        baseline_terms = self._baseline_head.predict_terms(features) if self._baseline_head else None
        if self._attribute_network is not self._network:
            features = self._run_backbone(self._attribute_network, image, face)
        attributes = self._attribute_head.predict_attributes(features, face.rotated_box.roll)
        return Prediction(scores, attributes, baseline_terms)
