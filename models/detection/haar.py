"""A single-stage Haar cascade detector, equivalent to OpenCV's `detectMultiScale`."""

from emosense.firmware.kernels import ImagePyramid, group_neighbours
from emosense.models import WEIGHTS_DIRECTORY
from emosense.models.detection.cascade import Cascade, load_cascade
from emosense.models.detection.geometry import Box
from emosense.models.detection.multiscale_scan import build_scan_level, generate_scales, scan_tiles


class HaarDetector:
    def __init__(
        self,
        cascade: Cascade | None = None,
        min_size: int = 40,
        max_size: int = 0,
        scale_step: float = 1.1,
        min_neighbors: int = 3,
    ) -> None:
        """`cascade` defaults to OpenCV's frontalface_alt. A `max_size` of 0 means no limit."""
        cascade = cascade or load_cascade(WEIGHTS_DIRECTORY / "frontalface_alt.npz")
        self._scanners = {stride: cascade.create_scanner(stride) for stride in (1, 2)}
        self._window, self._scale_step, self._min_neighbors = cascade.window, scale_step, min_neighbors
        self._min_size, self._max_size = min_size, max_size or 1 << 30

    def detect_boxes(self, image: ImagePyramid) -> list[Box]:
        width, height, window = image.width, image.height, self._window
        hits = []
        for scale in generate_scales(1.0, self._scale_step, min(width, height, self._max_size) / window):
            if round(scale * window) >= self._min_size:
                stride = 1 if scale >= 2 else 2
                level = build_scan_level(width, height, scale, window, stride)
                hits += scan_tiles(self._scanners[stride], image, *level)
        groups = group_neighbours(hits, self._min_neighbors)
        return [
            (round(x - side / 2), round(y - side / 2), round(side), round(side)) for x, y, side, _ in groups
        ]
