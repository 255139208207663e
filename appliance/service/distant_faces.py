"""Finds faces that are in view but too small for the pipeline, and says what would bring them into range."""

from collections.abc import Sequence
from functools import cached_property
from math import ceil, inf

import numpy as np

from emosense.appliance.config import Settings
from emosense.appliance.config.pipeline_settings import DetectorSettings
from emosense.appliance.pipeline.quality import FAR_FACE_SIZE_PIXELS
from emosense.appliance.pipeline.results import FrameResult
from emosense.appliance.pipeline.rotation_detector import CONFIRMED_FACE_LOGIT
from emosense.firmware.capture.motion_detector import MotionDetector
from emosense.firmware.kernels import ImagePyramid
from emosense.media.orientation import Region, contains_point
from emosense.models.detection.two_stage_detector import TwoStageDetector

DEFAULT_MIN_FACE_PIXELS = DetectorSettings().min_face
MIN_SEARCH_PIXELS = 20  # the cascade's window, which also responds to faces of 18 pixels
MAX_SEARCH_SIDE_PIXELS = 640  # bounds the time for which one search holds up the frame loop
# A frame that is reduced this much may hide a usable face below 18 pixels, so it is searched enlarged too.
MIN_REDUCTION_FOR_ZOOM, ZOOM = 3.0, 1.6
SEARCH_INTERVAL_SECONDS = 3.0
RECHECK_INTERVAL_SECONDS = 30.0  # of a face that was found, in a scene that does not change
SIGHTING_TIMEOUT_SECONDS = 120.0  # a sighting outlasts its face, because the user leaves to run `doctor`
SIZE_STEP_PIXELS, MAX_SIZE_PIXELS = 160, 4800

type _Tile = tuple[int, int, int, int, float]  # left, top, width, height and zoom


class DistantFaceDetector:
    """Searches one tile at a time, while the scene changes and the pipeline finds no face."""

    def __init__(self) -> None:
        self.face_size_pixels = 0.0  # of the last face that was found; 0 if there is none
        self._motion_detector = MotionDetector()
        self._next_search_at = self._found_at = -inf
        self._tile_index = self._remaining_tile_count = 0

    @cached_property
    def _detector(self) -> TwoStageDetector:
        return TwoStageDetector.from_bundled_weights(MIN_SEARCH_PIXELS, DEFAULT_MIN_FACE_PIXELS)

    def handle_frame(self, result: FrameResult, ignore_zones: Sequence[Region], reduction: float) -> None:
        """Update `face_size_pixels`. `reduction` is that of the Frame."""
        now = result.timestamp
        if result.tracked_faces or now - self._found_at > SIGHTING_TIMEOUT_SECONDS:
            self.face_size_pixels = 0
        if result.tracked_faces or now < self._next_search_at:
            return
        self._next_search_at = now + SEARCH_INTERVAL_SECONDS
        has_changed = self._motion_detector.detect_motion(result.image, now)
        is_recheck_due = self.face_size_pixels and now - self._found_at > RECHECK_INTERVAL_SECONDS
        if not (has_changed or is_recheck_due or self._remaining_tile_count):
            return
        tiles = _list_tiles(result.image, reduction)
        self._remaining_tile_count = (len(tiles) if has_changed else max(self._remaining_tile_count, 1)) - 1
        if size := self._search_tile(result.image, tiles[self._tile_index % len(tiles)], ignore_zones):
            # The size is kept while it is about the same, so that the advice does not flicker.
            is_similar = abs(size - self.face_size_pixels) < 0.2 * size
            self.face_size_pixels = self.face_size_pixels if is_similar else size
            self._found_at, self._remaining_tile_count = now, 0
        else:
            self._tile_index += 1

    def _search_tile(self, image: ImagePyramid, tile: _Tile, ignore_zones: Sequence[Region]) -> float:
        """Return the size of the largest confirmed face outside `ignore_zones`, or 0."""
        left, top, width, height, zoom = tile
        if zoom == 1:
            pixels = np.ascontiguousarray(image.pixels[top : top + height, left : left + width])
        else:
            pixels = image.crop_box((left + width / 2, top + height / 2, width, 0), round(width * zoom))
        sizes = [0.0]
        for detection in self._detector.detect_in_image(ImagePyramid(pixels)):
            box = detection.rotated_box
            x, y = (left + box.x / zoom) / image.width, (top + box.y / zoom) / image.height
            is_ignored = any(contains_point(zone, x, y) for zone in ignore_zones)
            if detection.score >= CONFIRMED_FACE_LOGIT and not is_ignored:
                sizes.append(box.size / zoom)
        return max(size for size in sizes if size < DEFAULT_MIN_FACE_PIXELS)


def _list_tiles(image: ImagePyramid, reduction: float) -> list[_Tile]:
    """Return overlapping tiles that cover `image`, once for each zoom. An enlarged tile is square."""

    def list_offsets(length: int, side: int) -> list[int]:
        count = 1 + ceil((length - side) / max(side - DEFAULT_MIN_FACE_PIXELS, side / 2))
        return [round(offset) for offset in np.linspace(0, length - side, count)]

    sizes = [(min(image.width, MAX_SEARCH_SIDE_PIXELS), min(image.height, MAX_SEARCH_SIDE_PIXELS), 1.0)]
    if reduction >= MIN_REDUCTION_FOR_ZOOM:
        side = min(image.width, image.height, round(MAX_SEARCH_SIDE_PIXELS / ZOOM))
        sizes.append((side, side, ZOOM))
    return [
        (left, top, width, height, zoom)
        for width, height, zoom in sizes
        for top in list_offsets(image.height, height)
        for left in list_offsets(image.width, width)
    ]


def build_distance_advice(
    face_size_pixels: float, image: ImagePyramid, reduction: float, settings: Settings
) -> str:
    """Return the advice for a face of `face_size_pixels` in `image`, which the pipeline has not found."""
    problem = f"a face spans only {face_size_pixels:.0f} pixels, and {settings.detector.min_face} are needed"
    if face_size_pixels * reduction >= settings.detector.min_face:
        long_side, short_side = max(image.width, image.height), min(image.width, image.height)
        needed_width = (
            ceil(long_side * FAR_FACE_SIZE_PIXELS / face_size_pixels / SIZE_STEP_PIXELS) * SIZE_STEP_PIXELS
        )
        width = min(needed_width, round(long_side * reduction), MAX_SIZE_PIXELS)
        size = f"{max(width, 100)}x{max(ceil(width * short_side / long_side), 100)}"
        return f"{problem}: set camera.crop to where faces appear, or raise camera.size to {size}"
    source = settings.camera.parsed_source
    if source.kind == "network":
        return f"{problem}: move the camera nearer, or use its larger stream with camera.crop"
    if source.is_device:
        return (
            f"{problem}: move the camera nearer, set camera.crop to where faces appear, or raise camera.size"
        )
    return f"{problem}: film from nearer, or at a higher resolution"
