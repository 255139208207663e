"""Detects change between frames, on cell means that suppress sensor noise."""

import numpy as np

from emosense.firmware.kernels import ImagePyramid, mark_changes

CELL_OCTAVE = 3
CELL_PIXELS = 1 << CELL_OCTAVE
TICKS_PER_SECOND = 10
# Changes add up over this many ticks, so that slow motion counts, but not two steps of an on-screen clock.
WINDOW_TICK_COUNT = 8


class MotionDetector:
    def __init__(self) -> None:
        self._reference_cells = np.empty((0, 0), np.uint8)
        self._change_ticks = np.empty((0, 0), np.int32)

    def detect_motion(self, image: ImagePyramid, timestamp: float, min_area_pixels: float = 0) -> bool:
        """Return whether `image` has changed, over at least `min_area_pixels` within the window."""
        if min(image.width, image.height) < CELL_PIXELS:
            return False
        cells, tick = image.get_octave(CELL_OCTAVE), int(timestamp * TICKS_PER_SECOND) % 2**31
        if cells.shape != self._reference_cells.shape:
            self._reference_cells = cells.copy()
            self._change_ticks = np.full(cells.shape, -WINDOW_TICK_COUNT, np.int32)
            return True
        if not mark_changes(cells, self._reference_cells, self._change_ticks, tick):
            return False
        if not min_area_pixels:
            return True
        cell_count = int(np.count_nonzero(self._change_ticks > tick - WINDOW_TICK_COUNT))
        return cell_count * CELL_PIXELS**2 >= min_area_pixels
