"""Runs a cascade over the scales of an image, one tile at a time."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from emosense.firmware.kernels import TILE_SIZE_PIXELS, CascadeScanner, Hit, ImagePyramid

Tile = tuple[int, int, int, int]  # x, y, width and height, in pixels of its level
# A scale, and overlapping tiles of the image reduced by it. Each window is inside exactly one tile.
ScanLevel = tuple[float, Sequence[Tile]]


def _split_axis(length: int, window: int, stride: int) -> Iterator[tuple[int, int]]:
    """Yield the (offset, length) of each tile along an axis of `length` pixels."""
    window_count = (length - window) // stride + 1
    windows_per_tile = (TILE_SIZE_PIXELS - window) // stride + 1
    windows_per_tile -= windows_per_tile % 16  # a multiple of the SIMD width
    for first in range(0, window_count, windows_per_tile):
        yield first * stride, (min(windows_per_tile, window_count - first) - 1) * stride + window


def build_scan_level(
    width: int, height: int, scale: float, window: int, stride: int, border: int = 0
) -> ScanLevel:
    """Tile a `width` x `height` image. Windows may overhang by `border` pixels, which replicate the edge."""
    columns = list(_split_axis(round(width / scale) + 2 * border, window, stride))
    rows = _split_axis(round(height / scale) + 2 * border, window, stride)
    return scale, [(x - border, y - border, w, h) for y, h in rows for x, w in columns]


@lru_cache(64)
def generate_scales(min_scale: float, step: float, max_scale: float) -> tuple[float, ...]:
    """Return the geometric sequence with ratio `step` from `min_scale` up to `max_scale` inclusive."""
    scales = [min_scale]
    while scales[-1] <= max_scale:
        scales.append(scales[-1] * step)
    return tuple(scales[:-1])


def scan_tiles(
    scanner: CascadeScanner,
    image: ImagePyramid,
    scale: float,
    tiles: Sequence[Tile],
    excluded: Sequence[tuple[float, float, float]] = (),
    threshold_offset: int = 0,
) -> list[Hit]:
    """Return the windows in `tiles` that pass the cascade, with its thresholds lowered by `threshold_offset`.

    Windows centred in an `excluded` region, (x, y, radius) in image pixels, are skipped.
    """
    octave = image.select_octave(scale)
    return scanner.scan(image.get_octave(octave), 1 << octave, scale, tiles, excluded, threshold_offset)
