"""Region proposals for the verifier, from a Haar cascade that is trained for high recall."""

from collections.abc import Sequence
from functools import lru_cache

from emosense.firmware.kernels import Hit, ImagePyramid, merge_peaks
from emosense.models.detection.cascade import Cascade
from emosense.models.detection.geometry import RotatedBox
from emosense.models.detection.multiscale_scan import ScanLevel, build_scan_level, generate_scales, scan_tiles

WINDOW_PIXELS = 20
STRIDE_PIXELS = 2
SCALE_STEP = 1.2
MIN_NEAR_SIZE_FRACTION = 0.3  # of the image's shorter side; a face this large is "near", and any other "far"
BORDER_PIXELS = 2  # windows overhang by this much, because the image edge can truncate a face


@lru_cache(16)
def build_scan_levels(width: int, height: int, min_size: float, max_size: float) -> list[ScanLevel]:
    """Return the levels for faces of `min_size` to `max_size` pixels (0: no limit), in ascending scale."""
    max_window_size = min(width, height, max_size or width) * 1.1
    scales = generate_scales(min_size / WINDOW_PIXELS, SCALE_STEP, max_window_size / WINDOW_PIXELS)
    return [
        build_scan_level(width, height, scale, WINDOW_PIXELS, STRIDE_PIXELS, BORDER_PIXELS)
        for scale in scales
    ]


def compute_near_scale(image: ImagePyramid) -> float:
    """Return the minimum scale of a level that detects near faces."""
    return float(MIN_NEAR_SIZE_FRACTION * min(image.width, image.height) / WINDOW_PIXELS)


class RegionProposer:
    def __init__(self, cascade: Cascade, near_threshold_offset: int = 0) -> None:
        """`near_threshold_offset` lowers the stage thresholds for near faces, which have few windows."""
        self._scanner, self._near_threshold_offset = (
            cascade.create_scanner(STRIDE_PIXELS),
            near_threshold_offset,
        )
        # The slice is empty at the start of training, when the cascade has no stages.
        self._min_score = int(cascade.stages[-1:, 1].sum()) - near_threshold_offset

    def scan_windows(
        self, image: ImagePyramid, levels: Sequence[ScanLevel], known_boxes: Sequence[RotatedBox] = ()
    ) -> list[Hit]:
        """Return the windows that pass the cascade.

        The interiors of `known_boxes` are skipped, because faces are the most expensive regions to scan.
        """
        hits, near_scale = [], compute_near_scale(image)
        for scale, tiles in levels:
            min_size = scale * WINDOW_PIXELS / 1.5
            excluded = [(box.x, box.y, 0.45 * box.size) for box in known_boxes if box.size > min_size]
            threshold_offset = self._near_threshold_offset * (scale >= near_scale)
            hits += scan_tiles(self._scanner, image, scale, tiles, excluded, threshold_offset)
        return hits

    def propose_regions(
        self, image: ImagePyramid, levels: Sequence[ScanLevel], known_boxes: Sequence[RotatedBox] = ()
    ) -> list[Hit]:
        """Return the merged results of `scan_windows`, in descending weight."""
        hits = self.scan_windows(image, levels, known_boxes)
        return hits and merge_peaks(hits, self._min_score)
