"""SIFT descriptors encoded with a visual vocabulary: a word histogram (`bow`), or residuals (`vlad`)."""

import cv2
import numpy as np

from emosense.firmware.kernels import ImagePyramid
from emosense.models.classification.base import FloatClassifierModel, TrackState, validate_int
from emosense.models.classification.methods.classifiers import (
    compute_squared_distances,
    normalize_l2,
    validate_array,
)
from emosense.models.classification.model_file import Array, ModelFile
from emosense.models.detection.geometry import Detection

CROP_PIXELS_RANGE = range(32, 513)
CROP_ZOOM = 0.95
DENSE_GRID_SIZE = 9  # descriptors per side
DESCRIPTOR_LENGTH = 130  # the 128 SIFT values, then x and y
POSITION_SCALE = 600.0  # the side of the crop in descriptor units; a SIFT descriptor has norm 512
MAX_KEYPOINTS = 300


def crop_face(image: ImagePyramid, face: Detection, size: int) -> Array:
    return image.crop_box(face.rotated_box.scale_size(CROP_ZOOM), size)


class DescriptorExtractor:
    """Dense descriptors include their position in the crop. Keypoint descriptors, as published, do not."""

    def __init__(self, crop_size: int, is_dense: bool) -> None:
        self._sift = cv2.SIFT.create(MAX_KEYPOINTS, 1 if is_dense else 3, 0.02)
        coordinates = (np.arange(DENSE_GRID_SIZE) + 1) / (DENSE_GRID_SIZE + 1)
        positions = np.stack(np.meshgrid(coordinates, coordinates), -1).reshape(-1, 2)
        self._positions = (positions * POSITION_SCALE).astype(np.float32)
        self._dense_keypoints = (
            [cv2.KeyPoint(x, y, crop_size / 22, 0) for x, y in positions * crop_size - 0.5]
            if is_dense
            else []
        )

    def extract_descriptors(self, pixels: Array) -> Array:
        """Return float32[n, DESCRIPTOR_LENGTH], where n is 0 if the crop has no keypoints."""
        normalized = cv2.normalize(cv2.medianBlur(pixels, 3), np.empty(0), 0, 255, cv2.NORM_MINMAX)
        if self._dense_keypoints:
            return np.hstack([self._sift.compute(normalized, self._dense_keypoints)[1], self._positions])
        keypoints, descriptors = self._sift.detectAndCompute(normalized, None)
        return (
            np.pad(descriptors, ((0, 0), (0, 2)))
            if keypoints
            else np.zeros((0, DESCRIPTOR_LENGTH), np.float32)
        )


class Vocabulary:
    def __init__(self, words: Array, is_vlad: bool) -> None:
        self._words, self._is_vlad = validate_array(words, -1, DESCRIPTOR_LENGTH), is_vlad
        self._squared_norms = (self._words**2).sum(1)

    def encode(self, descriptors: Array) -> Array:
        nearest_words = compute_squared_distances(descriptors, self._words, self._squared_norms).argmin(1)
        assignments = (nearest_words == np.arange(len(self._words))[:, None]).astype(np.float32)
        counts = assignments.sum(1)
        if not self._is_vlad:
            return normalize_l2(np.sqrt(counts))
        return normalize_l2((assignments @ descriptors - counts[:, None] * self._words).ravel())


class BagOfWordsModel(FloatClassifierModel):
    def __init__(self, file: ModelFile) -> None:
        super().__init__(file)
        self._crop_size = validate_int("size", file.meta["size"], CROP_PIXELS_RANGE)
        self._extractor = DescriptorExtractor(self._crop_size, file.meta["sift"] == "dense")
        self._vocabulary = Vocabulary(file.arrays["words"], file.method == "vlad")

    def predict_scores(
        self, image: ImagePyramid, face: Detection, timestamp: float, track_state: TrackState
    ) -> list[float]:
        descriptors = self._extractor.extract_descriptors(crop_face(image, face, self._crop_size))
        return self.classifier.predict_scores(self._vocabulary.encode(descriptors))
