"""Image pyramids, aligned and contrast-normalised patches, and luma extraction."""

from collections.abc import Iterable

import cython
import numpy as np
from cython.cimports.emosense.firmware.kernels.native import (
    LANE_COUNT,
    WARP_BATCH_SIZE,
    WARP_LANE_COUNT,
    WARP_SEGMENT_LENGTH,
    Index,
    Matrix,
    MutableInt8Matrix,
    MutablePixels,
    Pixels,
    Position,
    SampleBatch,
    view_matrix,
)
from cython.cimports.libc.math import cos, sin, sqrt
from cython.cimports.libc.string import memcpy
from numpy.typing import NDArray

PatchSpec = tuple[int, float, int]

# Sampling uses the first octave in which the samples are less than this far apart.
MAX_STEP_PIXELS = cython.declare(cython.double, 1.6)
# The standard deviation of a normalised patch. The epsilon limits the amplification of noise in a flat one.
TARGET_DEVIATION = cython.declare(cython.double, 32.0)
DEVIATION_EPSILON = cython.declare(cython.double, 1.5)
MAX_PATCH_SIDE_PIXELS = cython.declare(cython.int, 64)
MAX_INT32 = cython.declare(cython.longlong, 0x7FFFFFFF)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _load_pair(pixels: cython.p_const_uchar) -> cython.ushort:
    """Return two adjacent pixels, the first in the low byte."""
    pair = cython.declare(cython.ushort)
    memcpy(cython.address(pair), pixels, 2)
    return pair


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _add_pair(pixels: cython.p_const_uchar) -> cython.ushort:
    """Return the sum of two adjacent pixels. NEON separates them as it loads, whereas AVX2 must mask."""
    if LANE_COUNT == 8:
        return cython.cast(cython.ushort, pixels[0] + pixels[1])
    pair: cython.ushort = _load_pair(pixels)
    return (pair & 255) + (pair >> 8)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _halve_row(
    upper: cython.p_const_uchar, lower: cython.p_const_uchar, out: cython.p_uchar, width: Index
) -> cython.void:
    x: Index
    for x in range(width):
        total: cython.ushort = _add_pair(upper + 2 * x) + _add_pair(lower + 2 * x) + 2
        out[x] = total >> 2


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _copy_row(
    source: cython.p_const_uchar,
    out: cython.p_uchar,
    width: Index,
    spacing: Index,
    is_limited_range: cython.bint,
) -> cython.void:
    black: cython.uchar = 16 if is_limited_range else 0
    white: cython.uchar = 235 if is_limited_range else 255
    gain: cython.ushort = 42 if is_limited_range else 0  # in 256ths: 255 / 219 - 1
    x: Index
    for x in range(width):
        level: cython.uchar = source[x * spacing]
        level = min(max(level, black), white) - black
        extra: cython.ushort = level * gain + 128
        out[x] = level + (extra >> 8)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _normalise_patch(
    source: cython.p_const_uchar, out: cython.p_schar, height: Index, width: Index, margin: Index
) -> cython.void:
    total: cython.longlong = 0
    squares: cython.longlong = 0
    x: Index
    y: Index
    for y in range(margin, height - margin):
        for x in range(y * width + margin, (y + 1) * width - margin):
            total += source[x]
            squares += source[x] * source[x]
    pixel_count: cython.longlong = max((height - 2 * margin) * (width - 2 * margin), 1)
    deviation: cython.double = (
        sqrt(cython.cast(cython.double, squares * pixel_count - total * total)) / pixel_count
    )
    gain: cython.int = cython.cast(cython.int, 4096 * TARGET_DEVIATION / (deviation + DEVIATION_EPSILON))
    offset: cython.int = 2048 - cython.cast(cython.int, gain * total // pixel_count)
    for x in range(height * width):
        value: cython.int = (source[x] * gain + offset) >> 12
        out[x] = min(max(value, -127), 127)


def normalise_rows(rows: Pixels, margin: Index = 0) -> NDArray[np.int8]:
    """Return `rows` with each scaled to zero mean and about TARGET_DEVIATION.

    With a nonzero `margin`, each row is a flattened square patch, and the statistics exclude its border.
    """
    height: Index = round(sqrt(rows.shape[1])) if margin else 1
    width: Index = rows.shape[1] // max(height, 1)
    if height * width != rows.shape[1] or not 0 <= 2 * margin < height or rows.shape[1] > 1 << 22:
        raise ValueError(f"cannot normalise rows of {rows.shape[1]} pixels with margin={margin}")
    result = np.empty((rows.shape[0], rows.shape[1]), np.int8)
    out: MutableInt8Matrix = result
    i: Index
    with cython.nogil:
        for i in range(rows.shape[0]):
            _normalise_patch(cython.address(rows[i, 0]), cython.address(out[i, 0]), height, width, margin)
    return result


def extract_luma(
    plane: Pixels, width: Index, spacing: Index, is_limited_range: cython.bint
) -> NDArray[np.uint8]:
    """Return `width` full-range samples from each padded row of `plane`, `spacing` bytes apart (2 in YUYV).

    `is_limited_range` means that the levels in `plane` span 16 to 235, as in most video.
    """
    if not (1 <= spacing <= 2 and 0 < width <= plane.shape[1] // spacing):
        raise ValueError(f"width={width} and spacing={spacing} do not fit rows of {plane.shape[1]} bytes")
    result = np.empty((plane.shape[0], width), np.uint8)
    out: MutablePixels = result
    y: Index
    with cython.nogil:
        for y in range(plane.shape[0]):
            if spacing == 1:  # a constant argument makes each call compile to a specialised loop
                _copy_row(cython.address(plane[y, 0]), cython.address(out[y, 0]), width, 1, is_limited_range)
            else:
                _copy_row(cython.address(plane[y, 0]), cython.address(out[y, 0]), width, 2, is_limited_range)
    return result


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _locate_samples(
    batch: cython.pointer[SampleBatch],
    count: Index,
    width: cython.int,
    u: Position,
    v: Position,
    u_step: Position,
    v_step: Position,
    last_u: Position,
    last_v: Position,
) -> cython.void:
    """Append `count` samples from (`u`, `v`) on to `batch`, clamped to 0 to (`last_u`, `last_v`)."""
    zero: Position = 0  # a literal would widen the comparisons to 64 bits
    block: Index
    lane: cython.int
    for block in range((count + WARP_LANE_COUNT - 1) // WARP_LANE_COUNT):
        start: Index = batch.count + block * WARP_LANE_COUNT
        for lane in range(WARP_LANE_COUNT):
            clamped_u: Position = min(max(u + lane * u_step, zero), last_u)
            clamped_v: Position = min(max(v + lane * v_step, zero), last_v)
            batch.offsets[start + lane] = (clamped_v >> 16) * width + (clamped_u >> 16)
            batch.x_weights[start + lane] = (clamped_u >> 8) & 255
            batch.y_weights[start + lane] = (clamped_v >> 8) & 255
        u += WARP_LANE_COUNT * u_step
        v += WARP_LANE_COUNT * v_step
    batch.count += count


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _interpolate_samples(
    batch: cython.pointer[SampleBatch],
    source: cython.p_const_uchar,
    width: Index,
    height: Index,
    out: cython.p_uchar,
) -> cython.void:
    """Write the bilinear samples of `batch` to `out`. Only the loop that fetches pixel pairs is scalar."""
    quads = cython.declare(cython.uint[512])  # WARP_BATCH_SIZE: the upper pair, then the lower one
    lower_source: cython.p_const_uchar = source + width * (height > 1)
    count: Index = batch.count
    i: Index
    if width > 1:
        for i in range(count):
            lower_pair: cython.uint = _load_pair(lower_source + batch.offsets[i])
            quads[i] = _load_pair(source + batch.offsets[i]) | lower_pair << 16
    else:
        for i in range(count):
            quads[i] = source[batch.offsets[i]] | lower_source[batch.offsets[i]] << 16
    row_mask: cython.uint = 0x00FF00FF
    for i in range(count):
        right_weight: cython.uint = batch.x_weights[i]
        left_weight: cython.uint = 256 - right_weight
        rows: cython.uint = (quads[i] & row_mask) * left_weight + (quads[i] >> 8 & row_mask) * right_weight
        upper: cython.int = cython.cast(cython.ushort, rows)
        lower: cython.int = rows >> 16
        out[i] = ((upper << 8) + (lower - upper) * batch.y_weights[i] + 32768) >> 16


@cython.final
@cython.cclass
class ImagePyramid:
    """A greyscale image and its octaves. A box is (centre x, centre y, side, clockwise roll in radians).

    An octave's rows are computed when they are first read.
    """

    pixels = cython.declare(object, visibility="readonly")
    width = cython.declare(cython.int, visibility="readonly")
    height = cython.declare(cython.int, visibility="readonly")
    _octaves: list[NDArray[np.uint8]]
    _octave_data = cython.declare(cython.p_uchar[32])
    _first_rows = cython.declare(cython.Py_ssize_t[32])  # the range of each octave's computed rows
    _end_rows = cython.declare(cython.Py_ssize_t[32])

    def __init__(self, pixels: NDArray[np.uint8]) -> None:
        view: Matrix = view_matrix(pixels, b"B", 2, False)
        if not 0 < view.row_count * view.column_count <= MAX_INT32:
            raise ValueError(f"pixels must not be empty or over 2**31 in number, got shape {pixels.shape}")
        self.pixels = pixels
        self.height, self.width = view.row_count, view.column_count
        self._octaves, self._octave_data[0] = [pixels], cython.cast(cython.p_uchar, view.data)

    @cython.ccall
    def select_octave(self, step: cython.double) -> cython.int:
        """Return the octave to use for samples that are `step` full-size pixels apart."""
        level: cython.int = 0
        while step >= MAX_STEP_PIXELS and min(self.width, self.height) >> level >= 2:
            step /= 2
            level += 1
        return level

    def get_octave(self, level: cython.int) -> NDArray[np.uint8]:
        """Return the image halved `level` times (cached). An odd last row or column is dropped."""
        if not 0 <= level < 31:
            raise ValueError(f"level must be from 0 to 30, got {level}")
        self._compute_rows(level, 0, self.height >> level)
        return self._octaves[level]

    @cython.cfunc
    def _compute_rows(self, level: cython.int, first_row: cython.int, end_row: cython.int) -> cython.void:
        """Extend the computed rows of octave `level` to include `first_row` up to `end_row`."""
        if level == 0:
            return
        if level < len(self._octaves):
            if self._first_rows[level] <= first_row and end_row <= self._end_rows[level]:
                return
            first_row, end_row = min(first_row, self._first_rows[level]), max(end_row, self._end_rows[level])
        self._compute_rows(level - 1, 2 * first_row, 2 * end_row)
        width: Index = self.width >> level
        if level == len(self._octaves):
            self._octaves.append(np.empty((self.height >> level, width), np.uint8))
            view: Matrix = view_matrix(self._octaves[level], b"B", 2, True)
            self._octave_data[level] = cython.cast(cython.p_uchar, view.data)
            self._first_rows[level] = self._end_rows[level] = first_row
        source_width: Index = self.width >> (level - 1)
        y: Index
        for y in range(first_row, end_row):
            if not self._first_rows[level] <= y < self._end_rows[level]:
                upper: cython.p_const_uchar = self._octave_data[level - 1] + 2 * y * source_width
                _halve_row(upper, upper + source_width, self._octave_data[level] + y * width, width)
        self._first_rows[level], self._end_rows[level] = first_row, end_row

    @cython.cfunc
    def _warp_box(
        self,
        box: Iterable[float],
        zoom: cython.double,
        out: cython.p_uchar,
        side: Index,
        stretch: cython.double,
    ) -> cython.void:
        """Sample `box` bilinearly into `out` at 16.16 fixed-point positions, replicating the image edges."""
        centre_x: cython.double
        centre_y: cython.double
        size: cython.double
        roll: cython.double
        centre_x, centre_y, size, roll = box
        size *= zoom
        if not abs(centre_x) + abs(centre_y) + abs(size) + abs(roll) < 1e9:
            raise ValueError(f"box must be finite, with absolute values that sum to under 1e9, got {box}")
        level: cython.int = self.select_octave(size / side)
        unit: cython.double = 65536.0 / (1 << level)
        step_cos: cython.double = unit * size / side * cos(roll)
        step_sin: cython.double = unit * size / side * sin(roll)
        u_per_x: cython.longlong = cython.cast(cython.longlong, step_cos * stretch)
        u_per_y: cython.longlong = cython.cast(cython.longlong, -step_sin * stretch)
        v_per_x: cython.longlong = cython.cast(cython.longlong, step_sin / stretch)
        v_per_y: cython.longlong = cython.cast(cython.longlong, step_cos / stretch)
        left: cython.longlong = cython.cast(cython.longlong, centre_x * unit) - 32768
        top: cython.longlong = cython.cast(cython.longlong, centre_y * unit) - 32768
        left -= (u_per_x + u_per_y) * (side - 1) // 2
        top -= (v_per_x + v_per_y) * (side - 1) // 2
        width: Index = self.width >> level
        height: Index = self.height >> level
        # Clamping to just below the last pixel keeps the right and lower neighbours inside the image.
        last_u: cython.longlong = max(((width - 1) << 16) - 1, 0)
        last_v: cython.longlong = max(((height - 1) << 16) - 1, 0)
        min_v: cython.longlong = top + (min(v_per_x, 0) + min(v_per_y, 0)) * (side - 1)
        max_v: cython.longlong = top + (max(v_per_x, 0) + max(v_per_y, 0)) * (side - 1)
        self._compute_rows(
            level, min(max(min_v, 0), last_v) >> 16, min((min(max(max_v, 0), last_v) >> 16) + 2, height)
        )
        max_step: cython.longlong = max(abs(u_per_x), abs(u_per_y), abs(v_per_x), abs(v_per_y))
        extent: cython.longlong = max(abs(left), abs(top)) + 2 * (side + WARP_LANE_COUNT) * max_step
        fits_int32: cython.bint = max(extent, last_u, last_v) <= MAX_INT32  # which doubles the vector lanes
        batch = cython.declare(SampleBatch)
        batch.count = 0
        x: Index
        y: Index
        for y in range(side):
            x = 0
            while x < side:
                count: Index = min(side - x, WARP_SEGMENT_LENGTH)
                if batch.count + count > WARP_BATCH_SIZE:
                    _interpolate_samples(cython.address(batch), self._octave_data[level], width, height, out)
                    out += batch.count
                    batch.count = 0
                u: cython.longlong = left + x * u_per_x + y * u_per_y
                v: cython.longlong = top + x * v_per_x + y * v_per_y
                if fits_int32:
                    _locate_samples[cython.int](  # type: ignore[index]
                        cython.address(batch), count, width, u, v, u_per_x, v_per_x, last_u, last_v
                    )
                else:
                    _locate_samples[cython.longlong](  # type: ignore[index]
                        cython.address(batch), count, width, u, v, u_per_x, v_per_x, last_u, last_v
                    )
                x += count
        _interpolate_samples(cython.address(batch), self._octave_data[level], width, height, out)

    def crop_box(self, box: Iterable[float], side: Index) -> NDArray[np.uint8]:
        """Return the contents of `box`, upright and resampled to `side` x `side` pixels."""
        if side < 1:
            raise ValueError(f"side must be at least 1, got {side}")
        result = np.empty((side, side), np.uint8)
        out: Matrix = view_matrix(result, b"B", 2, True)
        self._warp_box(box, 1.0, cython.cast(cython.p_uchar, out.data), side, 1.0)
        return result

    def extract_patch(self, box: Iterable[float], spec: PatchSpec, stretch: cython.double = 1.0) -> bytes:
        """Apply `crop_box` and `normalise_rows` in one step, and return the int8 pixels in row-major order.

        `spec` is the patch's side of up to 64 pixels, the factor on the size of `box`, and the margin. The
        sampled region is `stretch` times as wide as that in the image, and 1 / `stretch` times as high.
        """
        side: Index = spec[0]
        margin: Index = spec[2]
        if not 0.25 <= stretch <= 4:
            raise ValueError(f"stretch must be from 0.25 to 4, got {stretch}")
        if not 0 <= 2 * margin < side <= MAX_PATCH_SIDE_PIXELS:
            raise ValueError(f"the side must be at most 64 pixels and over twice margin={margin}, got {side}")
        crop = cython.declare(cython.uchar[4096])
        patch = cython.declare(cython.char[4096])
        self._warp_box(box, spec[1], crop, side, stretch)
        _normalise_patch(crop, cython.cast(cython.p_schar, patch), side, side, margin)
        result: bytes = patch[: side * side]
        return result

    def measure_quality(self, box: Iterable[float]) -> tuple[float, float]:
        """Return (brightness, sharpness) of `box`: its mean level, and mean curvature over mean gradient."""
        grid = cython.declare(cython.uchar[576])
        self._warp_box(box, 1.0, grid, 24, 1.0)
        total: cython.int = 0
        gradient_sum: cython.int = 1
        curvature_sum: cython.int = 0
        x: Index
        y: Index
        for y in range(1, 23):
            for x in range(y * 24 + 1, y * 24 + 23):
                total += grid[x]
                gradient_sum += abs(grid[x - 1] - grid[x + 1]) + abs(grid[x - 24] - grid[x + 24])
                curvature_sum += abs(grid[x - 1] + grid[x + 1] - 2 * grid[x])
                curvature_sum += abs(grid[x - 24] + grid[x + 24] - 2 * grid[x])
        return total / 484.0, cython.cast(cython.double, curvature_sum) / gradient_sum
