"""Detects a camera that is mounted upside down or sideways, by searching rotated frames for faces."""

from collections.abc import Sequence
from math import cos, inf

import numpy as np
from numpy.typing import NDArray

from emosense.appliance.pipeline.results import FrameResult
from emosense.firmware.kernels import ImagePyramid, mark_changes
from emosense.media.orientation import Orientation, Region, contains_point
from emosense.models.detection.tile_scheduler import CELL_OCTAVE
from emosense.models.detection.two_stage_detector import TwoStageDetector

CANDIDATE_ROTATIONS_DEGREES = (180, 90, 270)  # clockwise
SEARCH_INTERVAL_SECONDS = 1.5  # minimum between searches; only a first hit is rechecked immediately
MAX_MISS_COUNT = 2  # consecutive searches without a hit that a detected rotation survives
MAX_SEARCH_SIDE_PIXELS = 400  # the frame is halved until its shorter side is below this
MIN_FACE_SIZE_PIXELS = 24
# The verifier logit of a confirmed face. An upside-down face detected as upright usually scores lower.
CONFIRMED_FACE_LOGIT = 6.0
MAX_LYING_ROLL_COSINE = 0.7  # a face that was tracked past 45 degrees belongs to someone who lies down


class RotationDetector:
    """Searches one rotation at a time, while the scene changes and has no confirmed upright face."""

    def __init__(self) -> None:
        self.rotation_degrees = 0  # the clockwise rotation that would make the frames upright
        self._detector: TwoStageDetector | None = None
        self._next_search_at = -inf
        self._candidate_index = 0
        self._remaining_search_count = len(CANDIDATE_ROTATIONS_DEGREES)
        self._hit_count = self._miss_count = 0
        self._was_face_lying = False  # the last confirmed face rolled sideways, so the camera is upright
        self._reference_cells: NDArray[np.uint8] | None = None

    def handle_frame(self, result: FrameResult, ignore_zones: Sequence[Region]) -> None:
        """Update `rotation_degrees`. Rotated faces centred in `ignore_zones` do not count."""
        # Only the default detector provides a logit, so the detections of the others count as confirmed.
        for face in result.faces:
            if face.detection.score >= CONFIRMED_FACE_LOGIT or not face.detection.aligned:
                self.rotation_degrees = self._hit_count = 0
                self._was_face_lying = cos(face.detection.rotated_box.roll) < MAX_LYING_ROLL_COSINE
                return
        if self._was_face_lying or result.timestamp < self._next_search_at:
            return
        self._next_search_at = result.timestamp + SEARCH_INTERVAL_SECONDS
        if self._detect_change(result.image) or self._hit_count:
            self._remaining_search_count = len(CANDIDATE_ROTATIONS_DEGREES)
        if not self._remaining_search_count:
            return
        self._remaining_search_count -= 1
        candidate_degrees = CANDIDATE_ROTATIONS_DEGREES[self._candidate_index]
        if self._has_face_at_rotation(result.image, candidate_degrees, ignore_zones):
            self._hit_count, self._miss_count = self._hit_count + 1, 0
            if self._hit_count == 1:
                self._next_search_at = result.timestamp
            else:
                self.rotation_degrees = candidate_degrees
        elif self.rotation_degrees and self._miss_count < MAX_MISS_COUNT:
            self._miss_count += 1
        else:
            self.rotation_degrees = self._hit_count = 0
            self._candidate_index = (self._candidate_index + 1) % len(CANDIDATE_ROTATIONS_DEGREES)

    def _detect_change(self, image: ImagePyramid) -> bool:
        """Return whether `image` differs from the reference cells, and update them."""
        if min(image.width, image.height) < 1 << CELL_OCTAVE:
            return False
        cells = image.get_octave(CELL_OCTAVE)
        if self._reference_cells is None or self._reference_cells.shape != cells.shape:
            self._reference_cells = cells.copy()
            return True
        return mark_changes(cells, self._reference_cells, np.empty(cells.shape, np.int32), 0)

    def _has_face_at_rotation(
        self, image: ImagePyramid, rotation_degrees: int, ignore_zones: Sequence[Region]
    ) -> bool:
        self._detector = self._detector or TwoStageDetector.from_bundled_weights(MIN_FACE_SIZE_PIXELS)
        octave = (min(image.width, image.height) // MAX_SEARCH_SIDE_PIXELS).bit_length()
        orientation = Orientation(rotation_degrees)
        rotated_image = ImagePyramid(orientation.apply(image.get_octave(octave)))
        rotated_zones = [Orientation().transform_region(zone, orientation) for zone in ignore_zones]
        for detection in self._detector.detect_in_image(rotated_image):
            x = detection.rotated_box.x / rotated_image.width
            y = detection.rotated_box.y / rotated_image.height
            is_ignored = any(contains_point(zone, x, y) for zone in rotated_zones)
            if detection.score >= CONFIRMED_FACE_LOGIT and not is_ignored:
                return True
        return False
