"""Face alignment with OpenCV's eye and mouth cascades, after Fratesi (2015)."""

from copy import replace
from itertools import product
from math import dist
from pathlib import Path
from typing import NamedTuple

import cv2
from cv2.data import haarcascades

from emosense.firmware.kernels import ImagePyramid
from emosense.models.detection.geometry import (
    LANDMARK_TEMPLATE,
    Detection,
    Point,
    RotatedBox,
    fit_rotated_box,
)


class SearchSpec(NamedTuple):
    """A search for one facial feature. Lengths are in units of the face size."""

    cascade_name: str
    region: tuple[float, float, float, float]  # left, top, right and bottom, from the face centre
    min_width: float


CROP_PIXELS = 128
# Left and right refer to the image here, and to the subject in OpenCV's file names.
LEFT_EYE = SearchSpec("righteye_2splits", (-0.45, -0.38, 0.02, 0.08), 0.15)
RIGHT_EYE = SearchSpec("lefteye_2splits", (-0.02, -0.38, 0.45, 0.08), 0.15)
ANY_EYE = SearchSpec("eye", (-0.45, -0.38, 0.45, 0.08), 0.15)
MOUTH = SearchSpec("smile", (-0.35, 0.1, 0.35, 0.5), 0.28)
EYE_OFFSET_FRACTION = 0.025  # the one-sided cascades' boxes include the brow, so the eye is below the centre
MOUTH_CENTRE = (0.0, LANDMARK_TEMPLATE[3][1])


class CascadeAligner:
    def __init__(self) -> None:
        # These cascades have tilted features and trees, which the fixed-point kernels do not support.
        self._cascades = {
            name: cv2.CascadeClassifier(str(Path(haarcascades, f"haarcascade_{name}.xml")))
            for name, _, _ in (LEFT_EYE, RIGHT_EYE, ANY_EYE, MOUTH)
        }

    def align_face(self, image: ImagePyramid, face: Detection) -> Detection:
        """Return `face` with its roll fitted to the eyes, and its centre and size to the eyes and mouth.

        Returns `face` itself if no eye pair is detected.
        """
        pixels = cv2.equalizeHist(image.crop_box(face.rotated_box, CROP_PIXELS))
        candidates = self._detect_centres(pixels, ANY_EYE)
        eyes = _select_eye_pair(candidates, candidates)
        if eyes is None:
            left_candidates, right_candidates = (
                [(u, v + EYE_OFFSET_FRACTION) for u, v in self._detect_centres(pixels, search)]
                for search in (LEFT_EYE, RIGHT_EYE)
            )
            eyes = _select_eye_pair(left_candidates, right_candidates)
        if eyes is None:
            return face
        left, right = (face.rotated_box.to_image_point(*eye) for eye in eyes)
        aligned = face.align_to_eyes(left, right)
        expected_mouth = aligned.rotated_box.to_image_point(*MOUTH_CENTRE)
        mouths = [face.rotated_box.to_image_point(*point) for point in self._detect_centres(pixels, MOUTH)]
        mouth = min(mouths, key=lambda point: dist(point, expected_mouth), default=expected_mouth)
        if dist(mouth, expected_mouth) > 0.15 * aligned.rotated_box.size:
            return aligned
        rotated_box = fit_rotated_box([left, right, mouth], [*LANDMARK_TEMPLATE[:2], MOUTH_CENTRE])
        rotated_box = RotatedBox(rotated_box.x, rotated_box.y, rotated_box.size, aligned.rotated_box.roll)
        landmarks = (left, right, *(rotated_box.to_image_point(*point) for point in LANDMARK_TEMPLATE[2:]))
        return replace(aligned, rotated_box=rotated_box, landmarks=landmarks)

    def _detect_centres(self, pixels: cv2.typing.MatLike, search: SearchSpec) -> list[Point]:
        """Return the centres of the detected boxes, as offsets from the face centre in face sizes."""
        left, top, right, bottom = (round((edge + 0.5) * CROP_PIXELS) for edge in search.region)
        min_width = round(search.min_width * CROP_PIXELS)
        boxes = self._cascades[search.cascade_name].detectMultiScale(
            pixels[top:bottom, left:right],
            1.12,
            2,
            minSize=(min_width, min_width // 2),
            maxSize=(2 * min_width, 2 * min_width),
        )
        return [
            ((left + x + width / 2) / CROP_PIXELS - 0.5, (top + y + height / 2) / CROP_PIXELS - 0.5)
            for x, y, width, height in map(list, boxes)
        ]


def _select_eye_pair(
    left_candidates: list[Point], right_candidates: list[Point]
) -> tuple[Point, Point] | None:
    """Return the plausibly spaced pair that is closest to the template's eyes, or None."""
    pairs = [
        (left, right)
        for left, right in product(left_candidates, right_candidates)
        if 0.27 < right[0] - left[0] < 0.55 and abs(right[1] - left[1]) < 0.2
    ]
    return min(pairs, key=lambda pair: sum(map(dist, pair, LANDMARK_TEMPLATE[:2])), default=None)
