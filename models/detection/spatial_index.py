"""A uniform grid over detections, so that the cost of matching is linear in the face count, not quadratic."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from emosense.models.detection.geometry import Detection

CELL_PIXELS = 128
MAX_LINEAR_SCAN_COUNT = 8  # up to this many faces, a linear scan is faster than a grid lookup


class SpatialIndex:
    """An append-only list of detections, indexed by their centres."""

    def __init__(self, faces: Iterable[Detection] = ()) -> None:
        self.faces: list[Detection] = []
        self.max_size = 0.0
        self._cells: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
        for face in faces:
            self.add(face)

    def add(self, face: Detection) -> None:
        x, y, size, _ = face.rotated_box
        self._cells[int(x // CELL_PIXELS), int(y // CELL_PIXELS)].append(len(self.faces))
        self.faces.append(face)
        self.max_size = max(self.max_size, size)

    def query_neighbors(self, x: float, y: float, radius: float) -> Sequence[int]:
        """Return a superset of the indices of faces centred within `radius` of (`x`, `y`) on each axis."""
        if len(self.faces) <= MAX_LINEAR_SCAN_COUNT + (2 * radius / CELL_PIXELS + 1) ** 2:
            return range(len(self.faces))
        columns = range(int((x - radius) // CELL_PIXELS), int((x + radius) // CELL_PIXELS) + 1)
        rows = range(int((y - radius) // CELL_PIXELS), int((y + radius) // CELL_PIXELS) + 1)
        return [index for column in columns for row in rows for index in self._cells.get((column, row), ())]
