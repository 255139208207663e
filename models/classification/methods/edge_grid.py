"""Siraj, Yusoff and Kee: the fraction of edge pixels in 82 cells over the eyebrows and the lips."""

import cv2
import numpy as np

from emosense.firmware.kernels import ImagePyramid
from emosense.models.classification.base import FloatClassifierModel, TrackState
from emosense.models.classification.model_file import Array
from emosense.models.detection.geometry import Detection

CROP_PIXELS, CROP_ZOOM = 150, 0.9
CELL_PIXELS = 10
# Top and left in pixels, then the row and column counts, for the two eyebrows and the lips.
GRIDS = ((22, 5, 3, 7), (22, 75, 3, 7), (96, 35, 5, 8))


def crop_face(image: ImagePyramid, face: Detection) -> Array:
    return image.crop_box(face.rotated_box.scale_size(CROP_ZOOM), CROP_PIXELS)


def compute_edge_densities(pixels: Array) -> Array:
    equalized = cv2.createCLAHE(2.0, (4, 4)).apply(cv2.GaussianBlur(pixels, (5, 5), 0))
    densities = []
    for top, left, row_count, column_count in GRIDS:
        region = equalized[top : top + row_count * CELL_PIXELS, left : left + column_count * CELL_PIXELS]
        binary = cv2.threshold(region, 0, 1, cv2.THRESH_BINARY | cv2.THRESH_OTSU)[1]
        sobel_x, sobel_y = cv2.spatialGradient(binary)
        edges = ((sobel_x != 0) | (sobel_y != 0)).astype(np.float32)
        densities.append(cv2.resize(edges, (column_count, row_count), interpolation=cv2.INTER_AREA).ravel())
    return np.concatenate(densities)


class EdgeGridModel(FloatClassifierModel):
    def predict_scores(
        self, image: ImagePyramid, face: Detection, timestamp: float, track_state: TrackState
    ) -> list[float]:
        return self.classifier.predict_scores(compute_edge_densities(crop_face(image, face)))
