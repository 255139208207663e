"""Distributes the face search of a video over its frames, and skips unchanged regions."""

from collections.abc import Sequence

import numpy as np

from emosense.firmware.kernels import ImagePyramid, find_changed_bounds, mark_changes
from emosense.models.detection.geometry import RotatedBox
from emosense.models.detection.multiscale_scan import ScanLevel, Tile
from emosense.models.detection.region_proposal import WINDOW_PIXELS, compute_near_scale

# Intervals between two scans of a tile. Far faces are the most expensive, so their interval is longer.
NEAR_INTERVAL_SECONDS = 0.3
FAR_INTERVAL_SECONDS = 0.6
# A tracked person moves constantly, so the tiles around them change. A near one changes nearly all tiles.
FAR_TRACKING_INTERVAL_SECONDS, FAR_BEHIND_NEAR_INTERVAL_SECONDS = 1.5, 2.4
# A tracked person's own motion makes tiles due only this often. It covers this many face sizes to each side
# of the face, and this many above it, down to the image's lower edge.
BODY_INTERVAL_SECONDS, BODY_HALF_WIDTH_RATIO, BODY_TOP_RATIO = 1.2, 1.25, 1.0
STATIC_INTERVAL_SECONDS = 4.0  # for a tile with no detected change
# Tiles become due only on ticks. Frames between ticks need no change detection, and proposals for one
# position at several scales are merged and verified once.
TICK_SECONDS = 0.1
MAX_AGE_SECONDS = 1e8  # a scheduler is replaced before its ticks exceed 32 bits
CELL_OCTAVE = 3  # change is detected on 8x8 means, which suppress sensor noise


def _to_ticks(duration_seconds: float) -> int:
    return int(duration_seconds / TICK_SECONDS + 1e-6)


def _select_far_interval(image: ImagePyramid, tracked_boxes: Sequence[RotatedBox]) -> float:
    if not tracked_boxes:
        return FAR_INTERVAL_SECONDS
    has_near_face = max([box.size for box in tracked_boxes]) >= compute_near_scale(image) * WINDOW_PIXELS
    return FAR_BEHIND_NEAR_INTERVAL_SECONDS if has_near_face else FAR_TRACKING_INTERVAL_SECONDS


class _TileJob:
    def __init__(self, scale: float, tile: Tile, index: int, is_near: bool) -> None:
        """`index` counts the tiles of all levels."""
        self.scale, self.tile, self.is_near = scale, tile, is_near
        # Adjacent scales are interleaved, because a face responds at several of them.
        self.due_tick = 1 + index % _to_ticks(NEAR_INTERVAL_SECONDS if is_near else FAR_INTERVAL_SECONDS)
        # A golden-ratio sequence distributes the full scans evenly.
        self.full_scan_due_tick = _to_ticks(STATIC_INTERVAL_SECONDS * (1 - index * 0.618 % 1))
        self.last_scan_tick = 0


class TileScheduler:
    def __init__(self, image: ImagePyramid, timestamp: float, levels: list[ScanLevel]) -> None:
        """`image` is the first frame, which the caller searches in full."""
        self._width, self._height = image.width, image.height
        self._start_timestamp = self._last_timestamp = timestamp
        self._reference_cells = image.get_octave(CELL_OCTAVE).copy()
        self._change_ticks = np.zeros(self._reference_cells.shape, np.int32)  # of each cell's last change
        self._tick = self._last_change_tick = 0
        scaled_tiles = [(scale, tile) for scale, tiles in levels for tile in tiles]
        self._jobs = [
            _TileJob(scale, tile, index, scale >= compute_near_scale(image))
            for index, (scale, tile) in enumerate(scaled_tiles)
        ]

    def is_continuation(self, image: ImagePyramid, timestamp: float) -> bool:
        """Return whether the frame has the same size as the previous one, and a later `timestamp`."""
        is_later = self._last_timestamp < timestamp < self._start_timestamp + MAX_AGE_SECONDS
        return is_later and image.width == self._width and image.height == self._height

    def take_due_tiles(
        self, image: ImagePyramid, timestamp: float, tracked_boxes: Sequence[RotatedBox] = ()
    ) -> list[ScanLevel]:
        """Return the regions to scan in this frame, one per level, and reschedule their tiles."""
        self._last_timestamp, tick = timestamp, _to_ticks(timestamp - self._start_timestamp)
        levels: list[ScanLevel] = []
        is_tracking = len(tracked_boxes) > 0
        near_period = _to_ticks(NEAR_INTERVAL_SECONDS)
        # Each pass has a fixed cost, so the tiles are not interleaved while a face is tracked.
        pass_period = near_period if is_tracking else 1
        if tick // pass_period == self._tick // pass_period or not self._jobs:
            return levels
        body_period = _to_ticks(BODY_INTERVAL_SECONDS)
        self._detect_changes(
            image, tick, tracked_boxes if tick // body_period == self._tick // body_period else ()
        )
        self._tick = tick
        far_period = _to_ticks(_select_far_interval(image, tracked_boxes))
        for job in self._jobs:
            if job.due_tick > tick:
                continue
            if job.full_scan_due_tick <= tick:
                job.full_scan_due_tick = tick + _to_ticks(STATIC_INTERVAL_SECONDS)
                levels.append((job.scale, [job.tile]))
            elif self._last_change_tick > job.last_scan_tick and (region := self._find_changed_region(job)):
                levels.append((job.scale, [region]))
            period = near_period if job.is_near else far_period
            job.last_scan_tick = tick
            job.due_tick += ((tick - job.due_tick) // period + 1) * period
        return levels

    def _detect_changes(self, image: ImagePyramid, tick: int, ignored_boxes: Sequence[RotatedBox]) -> None:
        """Record the cells that have changed, except on the bodies of the faces in `ignored_boxes`."""
        cells = image.get_octave(CELL_OCTAVE)
        if ignored_boxes:
            cells = cells.copy()
        for box in ignored_boxes:
            top = max(int(box.y - BODY_TOP_RATIO * box.size), 0) >> CELL_OCTAVE
            left = max(int(box.x - BODY_HALF_WIDTH_RATIO * box.size), 0) >> CELL_OCTAVE
            right = int(box.x + BODY_HALF_WIDTH_RATIO * box.size) >> CELL_OCTAVE
            cells[top:, left : right + 1] = self._reference_cells[top:, left : right + 1]
        if mark_changes(cells, self._reference_cells, self._change_ticks, tick):
            self._last_change_tick = tick

    def _find_changed_region(self, job: _TileJob) -> Tile | None:
        """Return the bounds of the windows in `job.tile` whose centres changed since the last scan."""
        x, y, width, height = job.tile
        cells_per_pixel = job.scale / (1 << CELL_OCTAVE)
        inset = WINDOW_PIXELS // 4
        changed = find_changed_bounds(
            self._change_ticks,
            job.last_scan_tick,
            (x + inset) * cells_per_pixel,
            (y + inset) * cells_per_pixel,
            (x + width - inset) * cells_per_pixel + 1,
            (y + height - inset) * cells_per_pixel + 1,
        )
        if changed is None:
            return None
        padding = WINDOW_PIXELS // 2 + inset
        left, top, right, bottom = [int(float(cell) / cells_per_pixel) for cell in changed]
        left, right = max(left - padding, x), min(right + padding, x + width)
        top, bottom = max(top - padding, y), min(bottom + padding, y + height)
        if min(right - left, bottom - top) < WINDOW_PIXELS:
            return None
        return left, top, right - left, bottom - top
