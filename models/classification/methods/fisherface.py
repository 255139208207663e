"""Fisherfaces (Fratesi 2015): an equalized crop, an int8 projection, and an SVM or nearest neighbor."""

from collections.abc import Mapping

import numpy as np

from emosense.firmware.kernels import ImagePyramid, equalise_histogram, project_vector
from emosense.models.classification.base import BaseModel, TrackState, validate_int
from emosense.models.classification.classifier_head import ClassifierHead
from emosense.models.classification.methods.classifiers import Classifier
from emosense.models.classification.model_file import Array, ModelFile
from emosense.models.classification.prediction import Prediction
from emosense.models.detection.geometry import Detection

CROP_PIXELS_RANGE = range(6, 129)
CROP_ZOOM = 0.78  # from the brows to the lips, without hair and ears


def crop_face(image: ImagePyramid, face: Detection, size: int) -> Array:
    return image.crop_box(face.rotated_box.scale_size(CROP_ZOOM), size)


def to_equalized_vector(pixels: Array) -> Array:
    """Return histogram-equalized `pixels` as an int8 vector. The method's blur is part of the projection."""
    return (equalise_histogram(pixels) ^ 128).view(np.int8).ravel()


class NearestNeighborHead:
    """Classifies by the nearest training sample in the Fisher subspace."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._projection, self._classifier = arrays["projection"], Classifier("nearest", arrays)
        self.thresholds = self._classifier.thresholds

    def predict_scores(self, features: Array) -> list[float]:
        return self._classifier.predict_scores(project_vector(self._projection, features))


HEAD_CLASSES: dict[str, type[ClassifierHead] | type[NearestNeighborHead]] = {
    "svm": ClassifierHead,
    "nearest": NearestNeighborHead,
}


class FisherfaceModel(BaseModel):
    def __init__(self, file: ModelFile) -> None:
        super().__init__(file)
        self._crop_size = validate_int("size", file.meta["size"], CROP_PIXELS_RANGE)
        self.head = HEAD_CLASSES[file.meta["classifier"]](file.get_section("head"))
        self.thresholds = self.head.thresholds

    def extract_features(self, image: ImagePyramid, face: Detection) -> Array:
        return to_equalized_vector(crop_face(image, face, self._crop_size))

    def predict_scores(
        self, image: ImagePyramid, face: Detection, timestamp: float, track_state: TrackState
    ) -> list[float]:
        return self.head.predict_scores(self.extract_features(image, face))

    def predict_with_features(self, image: ImagePyramid, face: Detection) -> tuple[Prediction, Array]:
        features = self.extract_features(image, face)
        return Prediction(self.head.predict_scores(features)), features
