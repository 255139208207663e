"""The fixed-point Haar cascade: resampling, a wrap-around 16-bit integral image, and stage evaluation.

Pixels have 7 bits, so a feature's value fits 16 bits even though the integral image overflows. A "run" is
LANE_COUNT adjacent windows, which fill one SIMD vector. Each feature is applied to every active run, and
inactive runs are removed after each stage, so the inner loop has no branch to mispredict. The image is
scanned in tiles: the tables stay in the cache, and a feature's corner offsets are the same at every scale.

A run's state is three consecutive vectors: its windows' norms, their scores, and a mask of the active ones.
"""

from collections.abc import Iterable

import cython
import numpy as np
from cython.cimports.emosense.firmware.kernels.native import (
    LANE_COUNT,
    ROW_STRIDE,
    RUN_BLOCK_SIZE,
    TILE_SIDE,
    Index,
    IndexMatrix,
    Int32Matrix,
    Matrix,
    RestrictShortPointer,
    view_matrix,
)
from cython.cimports.libc.math import powf, sqrtf
from cython.cimports.libc.string import memcpy
from numpy.typing import NDArray

TILE_SIZE_PIXELS = 184
MAX_WINDOW_PIXELS = 24  # the sum of its inner 22x22 pixels still fits 16 bits

Hit = tuple[float, float, float, int]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _add_votes(
    feature: cython.p_Py_ssize_t,
    third_weight: cython.ushort,
    run_offsets: cython.p_const_uint,
    run_count: Index,
    lanes: RestrictShortPointer,
) -> cython.void:
    """Add `feature`'s vote to the score of each window whose value is at most threshold * norm."""
    corners: cython.pp_ushort = cython.cast(cython.pp_ushort, feature)
    a: cython.p_const_ushort = corners[0]
    b: cython.p_const_ushort = corners[1]
    c: cython.p_const_ushort = corners[2]
    d: cython.p_const_ushort = corners[3]
    e: cython.p_const_ushort = corners[4]
    f: cython.p_const_ushort = corners[5]
    g: cython.p_const_ushort = corners[6]
    h: cython.p_const_ushort = corners[7]
    p: cython.p_const_ushort = corners[8]
    q: cython.p_const_ushort = corners[9]
    r: cython.p_const_ushort = corners[10]
    s: cython.p_const_ushort = corners[11]
    second_weight: cython.ushort = feature[12]
    threshold: cython.short = feature[14]
    vote: cython.short = feature[15]
    run: Index
    lane: Index
    for run in range(run_count):
        run_offset: Index = run_offsets[run]
        for lane in range(LANE_COUNT):
            i: Index = run_offset + lane
            value: cython.short = (
                (e[i] - f[i] - g[i] + h[i]) * second_weight
                + (p[i] - q[i] - r[i] + s[i]) * third_weight
                - (a[i] - b[i] - c[i] + d[i])
            )
            limit: cython.short = (lanes[lane] * threshold) >> 16
            lanes[LANE_COUNT + lane] += vote & -(cython.cast(cython.short, value >> 1) <= limit)
        lanes += 3 * LANE_COUNT


@cython.final
@cython.cclass
class CascadeScanner:
    """One cascade and its scratch tables. Not thread-safe.

    A row of `features` is three rectangles (x, y, width, height), the weights of the second and third (the
    first has weight -1), a Q15 threshold and a vote. A row of `stages` is the end index of its features, its
    minimum score, and whether it adds to the previous stage's score. `tone_curve` maps a 10-bit pixel to
    7 bits. Windows are `stride` pixels apart. A window's norm is the standard deviation of its pixels inside
    `margin` times their count; a window whose norm is at most `flat_norm` is skipped.
    """

    _features: IndexMatrix
    _stages: Int32Matrix
    _window_size: cython.int
    _inner_area: cython.int
    _stride: cython.int
    _flat_norm: cython.int
    _has_odd_corners: cython.bint  # the corners inside the margin of every window are at odd coordinates
    _inner_offsets = cython.declare(cython.Py_ssize_t[4])
    _tone_curve = cython.declare(cython.uchar[1024])
    _sums = cython.declare(cython.ushort[44640])  # ROW_STRIDE * (TILE_SIDE + 2)
    _squares = cython.declare(cython.uint[44640])
    _run_offsets = cython.declare(cython.uint[4232])  # into the tables; TILE_SIDE**2 / 8
    _lanes = cython.declare(cython.short[105984])  # 3 * TILE_SIDE * (TILE_SIDE + 8)

    def __init__(
        self,
        features: NDArray[np.int32],
        stages: NDArray[np.int32],
        tone_curve: NDArray[np.uint8],
        window_size: int,
        margin: int,
        stride: int,
        flat_norm: int,
    ) -> None:
        if not 0 < 2 * margin < window_size <= MAX_WINDOW_PIXELS or stride not in (1, 2):
            raise ValueError(f"unsupported window_size={window_size}, margin={margin} or stride={stride}")
        if np.shape(features)[1:] != (16,) or np.shape(stages)[1:] != (3,) or np.shape(tone_curve) != (1024,):
            raise ValueError(
                "features, stages and tone_curve must have shapes (N, 16), (M, 3) and (1024,), "
                f"got {np.shape(features)}, {np.shape(stages)} and {np.shape(tone_curve)}"
            )
        x, y, width, height = features[:, :12].astype(np.int64).reshape(-1, 3, 4).transpose(2, 0, 1)
        xs, ys = np.stack([x, x + width] * 2, -1), np.stack([y, y, y + height, y + height], -1)
        if np.any((xs < 0) | (xs > window_size) | (ys < 0) | (ys > window_size)):
            raise ValueError(f"a feature lies outside the window of {window_size} pixels")
        if np.any((stages[:, 0] < 0) | (stages[:, 0] > len(features))):
            raise ValueError(f"a stage's end index is outside the range 0 to {len(features)}")
        self._window_size, self._stride, self._flat_norm = window_size, stride, flat_norm
        # With absolute addresses instead of offsets, each corner is loaded in one instruction.
        corners = cython.cast(Index, cython.address(self._sums[0])) + 2 * self._compute_offset(
            xs, ys
        ).reshape(-1, 12)
        self._features = np.ascontiguousarray(np.hstack([corners, features[:, 12:]]), np.intp)
        self._stages = np.array(stages, np.int32, order="C")
        edges = [margin, window_size - margin]
        self._inner_offsets = self._compute_offset(np.array(edges * 2), np.repeat(edges, 2)).tolist()
        self._has_odd_corners = stride == 2 and margin % 2 == 1 and window_size % 2 == 0
        self._inner_area = (window_size - 2 * margin) ** 2
        self._tone_curve = np.minimum(tone_curve, 127).tolist()

    def _compute_offset(self, x: NDArray[np.int64], y: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return table offsets. Stride 2 puts even and odd columns in separate halves, for adjacent lanes."""
        return np.asarray(y * ROW_STRIDE + x % self._stride * (ROW_STRIDE // 2) + x // self._stride)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _integrate_tile(
        self, source: Matrix, step: Index, left: Index, top: Index, width: Index, height: Index
    ) -> cython.void:
        """Resample a tile at intervals of `step` (16.16 fixed point) into `_sums` and `_squares`."""
        column = cython.declare(cython.ushort[186])
        x_weight = cython.declare(cython.ushort[186])
        blended_row = cython.declare(cython.ushort[386])
        neighbours = cython.declare(cython.ushort[372])
        level = cython.declare(cython.ushort[186])
        pixels: cython.p_const_uchar = cython.cast(cython.p_const_uchar, source.data)
        last_x: Index = source.column_count - 1
        last_y: Index = source.row_count - 1
        x: Index
        y: Index
        first_column: Index = min(max(left * step + step // 2 - 32768, 0) >> 16, last_x)
        column[width - 1] = 0  # GCC cannot tell that width is positive
        for x in range(width):
            u: Index = min(max((left + x) * step + step // 2 - 32768, 0), last_x << 16)
            column[x] = (u >> 16) - first_column
            x_weight[x] = (u >> 8) & 255
        column_count: Index = min(column[width - 1] + 2, last_x + 1 - first_column)
        blended_row[column_count] = 0
        pair_count: Index = width // 2 + 1
        row_sums = cython.declare(cython.ushort[188])
        column_squares = cython.declare(cython.uint[188])
        row_sums[0] = row_sums[width + 1] = 0
        for x in range(width + 2):
            column_squares[x] = 0
        for y in range(height):
            v: Index = min(max((top + y) * step + step // 2 - 32768, 0), last_y << 16)
            upper: cython.p_const_uchar = pixels + (v >> 16) * source.column_count + first_column
            lower: cython.p_const_uchar = upper + source.column_count * (v >> 16 < last_y)
            lower_weight: cython.ushort = (v >> 8) & 255
            upper_weight: cython.ushort = 256 - lower_weight
            for x in range(column_count):
                blended_row[x] = upper[x] * upper_weight + lower[x] * lower_weight
            total: cython.uint = 0
            # The two table lookups cannot be vectorised, so each is in a separate loop.
            for x in range(width):
                memcpy(neighbours + 2 * x, blended_row + column[x], 4)
            for x in range(width):
                level[x] = (
                    neighbours[2 * x] * cython.cast(cython.ushort, 256 - x_weight[x])
                    + neighbours[2 * x + 1] * x_weight[x]
                ) >> 14
            for x in range(width):
                total += self._tone_curve[level[x]]
                row_sums[x + 1] = total
            for x in range(width):
                pixel: cython.ushort = row_sums[x + 1] - row_sums[x]
                column_squares[x] += cython.cast(cython.ushort, pixel * pixel)
            sums: cython.p_ushort = self._sums + y * ROW_STRIDE
            if self._stride == 1:
                for x in range(width + 1):
                    sums[ROW_STRIDE + x] = sums[x] + row_sums[x]
            else:
                for x in range(pair_count):
                    sums[ROW_STRIDE + x] = sums[x] + row_sums[2 * x]
                    sums[ROW_STRIDE + ROW_STRIDE // 2 + x] = sums[ROW_STRIDE // 2 + x] + row_sums[2 * x + 1]
            self._integrate_squares(column_squares, y + 1, width)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _integrate_squares(
        self, column_squares: cython.p_const_uint, row: Index, width: Index
    ) -> cython.void:
        """Write the entries of `row` of `_squares` that a window's norm can read."""
        table: cython.p_uint = self._squares + row * ROW_STRIDE
        shift: Index = self._stride - 1
        total: cython.uint = 0
        x: Index
        if not self._has_odd_corners:
            for x in range(width + 1):
                table[(x & shift) * (ROW_STRIDE // 2) + (x >> shift)] = total
                total += column_squares[x]
        elif row % 2:
            for x in range(width // 2 + 1):
                table[ROW_STRIDE // 2 + x] = total + column_squares[2 * x]
                total += column_squares[2 * x] + column_squares[2 * x + 1]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _initialize_run(self, run_offset: Index, window_count: cython.short, run: Index) -> cython.void:
        """Initialize `run`, of which the first `window_count` windows are inside the tile."""
        norm = cython.declare(cython.short[16])
        sums: cython.p_const_ushort = self._sums + run_offset
        square_sums: cython.p_const_uint = self._squares + run_offset
        a: Index = self._inner_offsets[0]
        b: Index = self._inner_offsets[1]
        c: Index = self._inner_offsets[2]
        d: Index = self._inner_offsets[3]
        area: cython.uint = self._inner_area
        flat_norm: cython.short = self._flat_norm
        lanes: cython.p_short = self._lanes + run * 3 * LANE_COUNT
        lane: Index
        for lane in range(LANE_COUNT):
            total: cython.ushort = sums[a + lane] - sums[b + lane] - sums[c + lane] + sums[d + lane]
            squares: cython.uint = (
                square_sums[a + lane] - square_sums[b + lane] - square_sums[c + lane] + square_sums[d + lane]
            )
            scaled_variance: cython.int = (
                squares * area - cython.cast(cython.uint, total) * total
            ) & 0x3FFFFFFF
            norm[lane] = cython.cast(cython.int, sqrtf(scaled_variance))
        for lane in range(LANE_COUNT):
            lanes[lane] = norm[lane]
            lanes[LANE_COUNT + lane] = 0
            lanes[2 * LANE_COUNT + lane] = -(
                (norm[lane] > flat_norm) & (cython.cast(cython.short, lane) < window_count)
            )
        self._run_offsets[run] = run_offset

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _compact_runs(
        self, run_count: Index, stage_threshold: cython.short, carry_mask: cython.short
    ) -> Index:
        """Move the runs with a window at or above `stage_threshold` to the front, and return their count."""
        run_lanes = cython.declare(cython.short[48])
        active_count: Index = 0
        run: Index
        lane: Index
        for run in range(run_count):
            lanes: cython.p_short = self._lanes + run * 3 * LANE_COUNT
            any_active: cython.short = 0
            for lane in range(LANE_COUNT):
                run_lanes[lane] = lanes[lane]
                run_lanes[LANE_COUNT + lane] = lanes[LANE_COUNT + lane] & carry_mask
                run_lanes[2 * LANE_COUNT + lane] = lanes[2 * LANE_COUNT + lane] & -(
                    lanes[LANE_COUNT + lane] >= stage_threshold
                )
                any_active |= run_lanes[2 * LANE_COUNT + lane]
            lanes = self._lanes + active_count * 3 * LANE_COUNT
            for lane in range(3 * LANE_COUNT):
                lanes[lane] = run_lanes[lane]
            self._run_offsets[active_count] = self._run_offsets[run]
            active_count += any_active != 0
        return active_count

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _initialize_runs(self, column_count: Index, row_count: Index) -> cython.void:
        runs_per_row: Index = (column_count + LANE_COUNT - 1) // LANE_COUNT
        x: Index
        y: Index
        for y in range(row_count):
            for x in range(runs_per_row):
                self._initialize_run(
                    y * self._stride * ROW_STRIDE + x * LANE_COUNT,
                    column_count - x * LANE_COUNT,
                    y * runs_per_row + x,
                )

    @cython.cfunc
    @cython.exceptval(check=False)
    def _exclude_windows(
        self, column_count: Index, row_count: Index, x: cython.double, y: cython.double, radius: cython.double
    ) -> cython.void:
        """Deactivate the windows within `radius` of (`x`, `y`). All three are in window strides."""
        if not (-radius < x < column_count + radius and -radius < y < row_count + radius and radius < 1e6):
            return
        start_column: Index = cython.cast(Index, max(x - radius + 1, 0))
        end_column: Index = cython.cast(Index, min(x + radius + 1, column_count))
        row: Index
        column: Index
        for row in range(
            cython.cast(Index, max(y - radius + 1, 0)), cython.cast(Index, min(y + radius + 1, row_count))
        ):
            active_mask: cython.p_short = (
                self._lanes + (row * ((column_count + LANE_COUNT - 1) // LANE_COUNT) * 3 + 2) * LANE_COUNT
            )
            for column in range(start_column, end_column):
                active_mask[column // LANE_COUNT * 2 * LANE_COUNT + column] = 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _evaluate_stages(self, run_count: Index, threshold_offset: cython.short) -> Index:
        """Evaluate every stage on a tile's runs, and return the number of runs that contain a hit."""
        run_count = self._compact_runs(run_count, 0, 0)
        feature: Index = 0
        stage: Index
        last_stage: Index = self._stages.shape[0] - 1
        for stage in range(last_stage + 1):
            if run_count == 0:
                break
            first_feature: Index = feature
            first_run: Index = 0
            while first_run < run_count:
                block_size: Index = min(run_count - first_run, RUN_BLOCK_SIZE)
                run_offsets: cython.p_const_uint = self._run_offsets + first_run
                lanes: cython.p_short = self._lanes + first_run * 3 * LANE_COUNT
                first_run += block_size
                feature = first_feature
                while feature < self._stages[stage, 0]:
                    row: cython.p_Py_ssize_t = cython.address(self._features[feature, 0])
                    feature += 1
                    if row[13]:
                        _add_votes(row, row[13], run_offsets, block_size, lanes)
                    else:  # compiles to a shorter loop
                        _add_votes(row, 0, run_offsets, block_size, lanes)
            stage_offset: cython.short = cython.cast(
                cython.int, threshold_offset * powf(feature / (self._features.shape[0] + 1e-9), 0.7)
            )
            carry_mask: cython.short = -(stage == last_stage or self._stages[stage + 1, 2] != 0)
            run_count = self._compact_runs(
                run_count, cython.cast(cython.longlong, self._stages[stage, 1]) - stage_offset, carry_mask
            )
        return run_count

    def scan(
        self,
        source: NDArray[np.uint8],
        factor: cython.double,
        scale: cython.double,
        tiles: Iterable[tuple[int, ...]],
        excluded_squares: Iterable[tuple[float, float, float]] = (),
        threshold_offset: cython.short = 0,
    ) -> list[Hit]:
        """Return (centre x, centre y, side, score) for each accepted window, in full-size image pixels.

        `source` is the image downscaled by `factor`. A tile is (x, y, width, height) in the image downscaled
        by `scale`. No window is centred in any of `excluded_squares` (centre x, centre y, half side).
        `threshold_offset` is subtracted from the last stage's threshold, and from each other stage's in
        proportion to the fraction of features evaluated so far, to the power of 0.7.
        """
        pixels: Matrix = view_matrix(source, b"B", 2, False)
        if pixels.row_count == 0 or pixels.column_count == 0 or not 0.01 < scale / factor <= 2:
            raise ValueError(
                f"source must be non-empty and scale / factor in (0.01, 2], got {scale} / {factor}"
            )
        step: Index = cython.cast(Index, 65536 * scale / factor)
        half_window: cython.double = self._window_size / 2.0
        pitch: cython.double = scale * self._stride
        left: cython.int
        top: cython.int
        width: cython.int
        height: cython.int
        x: cython.double
        y: cython.double
        radius: cython.double
        run: Index
        lane: Index
        hits = []
        for left, top, width, height in tiles:
            if not (self._window_size <= width <= TILE_SIDE and self._window_size <= height <= TILE_SIDE):
                raise ValueError(
                    f"tile sides must be from {self._window_size} to {TILE_SIZE_PIXELS}, got {width}x{height}"
                )
            column_count: Index = (width - self._window_size) // self._stride + 1
            row_count: Index = (height - self._window_size) // self._stride + 1
            first_x: cython.double = (left + half_window) * scale
            first_y: cython.double = (top + half_window) * scale
            with cython.nogil:
                self._integrate_tile(pixels, step, left, top, width, height)
                self._initialize_runs(column_count, row_count)
            for x, y, radius in excluded_squares:
                self._exclude_windows(
                    column_count, row_count, (x - first_x) / pitch, (y - first_y) / pitch, radius / pitch
                )
            with cython.nogil:
                run_count: Index = self._evaluate_stages(
                    row_count * ((column_count + LANE_COUNT - 1) // LANE_COUNT), threshold_offset
                )
            for run in range(run_count):
                lanes: cython.p_short = self._lanes + run * 3 * LANE_COUNT
                run_offset: Index = self._run_offsets[run]
                for lane in range(LANE_COUNT):
                    if lanes[2 * LANE_COUNT + lane]:
                        x = (left + (run_offset % ROW_STRIDE + lane) * self._stride + half_window) * scale
                        y = (top + run_offset // ROW_STRIDE + half_window) * scale
                        hits.append((x, y, self._window_size * scale, lanes[LANE_COUNT + lane]))
        return hits
