"""The detections of one image, with duplicate suppression."""

import math

from emosense.models.detection.geometry import Detection, RotatedBox
from emosense.models.detection.spatial_index import MAX_LINEAR_SCAN_COUNT, SpatialIndex

MAX_DUPLICATE_OFFSET_RATIO = 0.45  # between the centres of duplicate boxes, relative to the larger size
# The semi-axes of the ellipse that contains the hair and neck, relative to the face size.
HEAD_RADIUS_X_RATIO, HEAD_RADIUS_Y_RATIO = 0.6, 0.9


def _is_duplicate(face: RotatedBox, window: RotatedBox) -> bool:
    """Return whether `window` covers the same face as `face`, or a part of it."""
    if window.size > 0.6 * face.size:
        max_offset = 0.35 * max(face.size, window.size)
    else:
        max_offset = MAX_DUPLICATE_OFFSET_RATIO * face.size
    return (
        window.size < 2 * face.size
        and abs(window.x - face.x) < max_offset
        and abs(window.y - face.y) < max_offset
    )


def _is_on_head(face: RotatedBox, window: RotatedBox) -> bool:
    dx, dy = (window.x - face.x) / HEAD_RADIUS_X_RATIO, (window.y - face.y) / HEAD_RADIUS_Y_RATIO
    return window.size < 2 * face.size and math.hypot(dx, dy) < face.size


class DetectionSet:
    def __init__(self) -> None:
        self._faces: list[Detection] = []
        self._suppressed_indices: set[int] = set()  # of the faces that a later one duplicates
        self._spatial_index: SpatialIndex | None = None  # only for a crowd

    def list_faces(self) -> list[Detection]:
        return [face for index, face in enumerate(self._faces) if index not in self._suppressed_indices]

    def has_faces(self) -> bool:
        return len(self._faces) > 0

    def is_duplicate(self, window: RotatedBox) -> bool:
        for index in self._find_neighbors(window):
            if _is_duplicate(self._faces[index].rotated_box, window):
                return True
        return False

    def has_head_at(self, window: RotatedBox) -> bool:
        for index in self._find_neighbors(window):
            if _is_on_head(self._faces[index].rotated_box, window):
                return True
        return False

    def add(self, face: Detection) -> None:
        """Add `face`, and suppress the earlier detections that duplicate it or a part of it."""
        for index in self._find_neighbors(face.rotated_box):
            if _is_duplicate(face.rotated_box, self._faces[index].rotated_box):
                self._suppressed_indices.add(index)
        self._faces.append(face)
        if self._spatial_index is not None:
            self._spatial_index.add(face)
        elif len(self._faces) > MAX_LINEAR_SCAN_COUNT:
            self._spatial_index = SpatialIndex(self._faces)

    def _find_neighbors(self, window: RotatedBox) -> list[int]:
        """Return a superset of the indices of the unsuppressed faces that can overlap `window`."""
        if self._spatial_index is None:
            return [index for index in range(len(self._faces)) if index not in self._suppressed_indices]
        radius = max(
            MAX_DUPLICATE_OFFSET_RATIO * window.size, HEAD_RADIUS_Y_RATIO * self._spatial_index.max_size
        )
        neighbors = self._spatial_index.query_neighbors(window.x, window.y, radius)
        return [neighbor for neighbor in neighbors if neighbor not in self._suppressed_indices]
