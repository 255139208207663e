"""Wilhelm et al. 2004: a classifier on pixel values, or on their principal or independent components."""

import numpy as np

from emosense.firmware.kernels import ImagePyramid, project_vector
from emosense.models.classification.base import FloatClassifierModel, TrackState
from emosense.models.classification.methods.fisherface import to_equalized_vector
from emosense.models.classification.model_file import Array, ModelFile
from emosense.models.detection.geometry import LANDMARK_TEMPLATE, Detection, fit_rotated_box

CROP_HEIGHT_PIXELS, CROP_WIDTH_PIXELS = 70, 60
CROP_ZOOM = 0.95


def crop_face(image: ImagePyramid, face: Detection) -> Array:
    """Return a crop aligned on the eyes and the nose tip, which expressions do not move."""
    box = fit_rotated_box(face.landmarks[:3], LANDMARK_TEMPLATE[:3])
    square = image.crop_box(
        (*box.to_image_point(0, 0.03), box.size * CROP_ZOOM, box.roll), CROP_HEIGHT_PIXELS
    )
    margin = (CROP_HEIGHT_PIXELS - CROP_WIDTH_PIXELS) // 2
    return np.ascontiguousarray(square[:, margin:-margin])


class IcaModel(FloatClassifierModel):
    """The file has `basis`, int8[features, pixels]; or, with `features=grey`, pixel indices in `chosen`."""

    def __init__(self, file: ModelFile) -> None:
        super().__init__(file)
        self._uses_raw_pixels = file.meta["features"] == "grey"
        self._selection = file.arrays["chosen" if self._uses_raw_pixels else "basis"]

    def predict_scores(
        self, image: ImagePyramid, face: Detection, timestamp: float, track_state: TrackState
    ) -> list[float]:
        pixels = to_equalized_vector(crop_face(image, face))
        features = (
            pixels[self._selection] if self._uses_raw_pixels else project_vector(self._selection, pixels)
        )
        return self.classifier.predict_scores(features)
