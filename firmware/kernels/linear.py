"""Whole-array arithmetic: projection, comparison, equalisation and the integral image."""

from collections.abc import Iterable
from typing import TypeVar

import cython
import numpy as np
from cython.cimports.emosense.firmware.kernels.native import (
    CPU_HAS_AVX2,
    Index,
    Matrix,
    MutablePixels,
    Pixels,
    Uint32Matrix,
    view_matrix,
)
from cython.cimports.libc.math import exp, rint
from numpy.typing import NDArray

Value = TypeVar("Value", float, float | None)


def has_avx2() -> bool:
    return bool(CPU_HAS_AVX2)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _compute_dot_product(a: cython.p_const_schar, b: cython.p_const_schar, length: Index) -> cython.int:
    total: cython.int = 0
    i: Index
    for i in range(length):
        total += a[i] * b[i]
    return total


def project_vector(weights: NDArray[np.int8], x: NDArray[np.int8]) -> NDArray[np.int32]:
    """Return the exact product of the matrix `weights` and the vector `x`."""
    matrix: Matrix = view_matrix(weights, b"b", 2, False)
    vector: Matrix = view_matrix(x, b"b", 1, False)
    length: Index = vector.column_count
    if matrix.column_count != length or length >= 1 << 17:
        raise ValueError(f"x must have {matrix.column_count} values (at most 131071), got {length}")
    result = np.empty(matrix.row_count, np.int32)
    out: cython.p_int = cython.cast(cython.p_int, view_matrix(result, b"i", 1, True).data)
    row: Index
    for row in range(matrix.row_count):
        out[row] = _compute_dot_product(
            cython.cast(cython.p_const_schar, matrix.data) + row * length,
            cython.cast(cython.p_const_schar, vector.data),
            length,
        )
    return result


def compute_softmax(logits: list[float], scale: cython.double = 1.0) -> list[float]:
    """Return the softmax of `logits` times a non-negative `scale`."""
    max_logit: cython.double = max(logits) * scale
    total: cython.double = 0
    value: cython.double
    exponentials = [exp(value * scale - max_logit) for value in logits]
    for value in exponentials:
        total += value
    return [value / total for value in exponentials]


def round_values(values: Iterable[Value], decimals: cython.int) -> list[Value]:  # noqa: UP047
    """Return `values` rounded, and None unchanged. The built-in `round` converts each float to text."""
    scale: cython.double = 1
    for _ in range(decimals):
        scale *= 10
    return [
        None if value is None else rint(cython.cast(cython.double, value) * scale) / scale for value in values
    ]


def compute_margins(
    projection: NDArray[np.int8], svm: NDArray[np.int16], bias: list[float], x: NDArray[np.int8]
) -> list[float]:
    """Return `svm @ (projection @ x) + bias`. The products are exact."""
    projected = project_vector(projection, x)
    axes: Matrix = view_matrix(projected, b"i", 1, False)
    weights: Matrix = view_matrix(svm, b"h", 2, False)
    if weights.row_count != len(bias) or weights.column_count != axes.column_count:
        raise ValueError(
            f"svm must be {len(bias)}x{axes.column_count}, got {weights.row_count}x{weights.column_count}"
        )
    margins = []
    row: Index
    i: Index
    for row in range(weights.row_count):
        row_weights: cython.p_short = cython.cast(cython.p_short, weights.data) + row * weights.column_count
        margin: cython.double = 0  # which represents these integer sums exactly
        for i in range(weights.column_count):
            margin += float(row_weights[i]) * cython.cast(cython.p_int, axes.data)[i]
        margins.append(margin + bias[row])
    return margins


def apply_affine_map(coefficients: NDArray[np.float32], x: NDArray[np.int8]) -> list[float]:
    """Return `x @ coefficients[:-1] + coefficients[-1]`, for up to 256 outputs."""
    matrix: Matrix = view_matrix(coefficients, b"f", 2, False)
    vector: Matrix = view_matrix(x, b"b", 1, False)
    output_count: Index = matrix.column_count
    if matrix.row_count != vector.column_count + 1 or output_count > 256:
        raise ValueError(
            f"coefficients must have {vector.column_count + 1} rows and at most 256 columns, "
            f"got {matrix.row_count}x{output_count}"
        )
    weights: cython.p_const_float = cython.cast(cython.p_const_float, matrix.data)
    outputs = cython.declare(cython.float[256])
    row: Index
    i: Index
    for i in range(output_count):
        outputs[i] = weights[vector.column_count * output_count + i]
    for row in range(vector.column_count):
        value: cython.float = cython.cast(cython.p_const_schar, vector.data)[row]
        for i in range(output_count):
            outputs[i] += weights[row * output_count + i] * value
    return [outputs[i] for i in range(output_count)]


@cython.cfunc
def _count_rows(a: bytes, b: bytes, width: Index) -> Index:
    if len(a) != len(b) or not 0 < width <= 4096 or len(a) % width:
        raise ValueError(
            f"the patches must have equal shapes and whole rows of 1 to 4096 pixels, got {len(a)} and "
            f"{len(b)} pixels with width={width}"
        )
    return len(a) // width


def compute_patch_distance(a: bytes, b: bytes, width: Index) -> float:
    """Return the maximum over rows of the mean absolute difference between the int8 patches `a` and `b`."""
    row_count: Index = _count_rows(a, b, width)
    first_values: cython.p_const_schar = a
    second_values: cython.p_const_schar = b
    max_row_sum: cython.int = 0
    y: Index
    i: Index
    for y in range(row_count):
        row_sum: cython.int = 0
        for i in range(y * width, (y + 1) * width):
            row_sum += abs(cython.cast(cython.int, first_values[i]) - second_values[i])
        max_row_sum = max(max_row_sum, row_sum)
    return float(max_row_sum) / float(width)


def estimate_shift(before: bytes, after: bytes, width: Index) -> tuple[float, float]:
    """Return the translation (dx, dy) from patch `before` to patch `after`, valid up to about one pixel.

    This is one Lucas-Kanade iteration, using the summed gradients of both patches.
    """
    row_count: Index = _count_rows(before, after, width)
    a: cython.p_const_schar = before
    b: cython.p_const_schar = after
    # Sums of gradient and difference products. Starting xx and yy at 1 gives a constant patch a zero shift.
    xx: cython.longlong = 1
    yy: cython.longlong = 1
    xy: cython.longlong = 0
    xt: cython.longlong = 0
    yt: cython.longlong = 0
    y: Index
    i: Index
    for y in range(1, row_count - 1):
        for i in range(y * width + 1, (y + 1) * width - 1):
            gradient_x: cython.short = a[i + 1] - a[i - 1] + b[i + 1] - b[i - 1]
            gradient_y: cython.short = a[i + width] - a[i - width] + b[i + width] - b[i - width]
            difference: cython.short = a[i] - b[i]
            xx += gradient_x * gradient_x
            yy += gradient_y * gradient_y
            xy += gradient_x * gradient_y
            xt += gradient_x * difference
            yt += gradient_y * difference
    gain: cython.double = 4 / (float(xx) * yy - float(xy) * xy)  # the gradients are scaled by 4
    return gain * (float(yy) * xt - float(xy) * yt), gain * (float(xx) * yt - float(xy) * xt)


def equalise_histogram(pixels: Pixels) -> NDArray[np.uint8]:
    """Return `pixels` with a uniform histogram over 0 to 255. A constant image becomes 0."""
    result = np.empty((pixels.shape[0], pixels.shape[1]), np.uint8)
    out: MutablePixels = result
    levels = cython.declare(cython.longlong[256])
    darkest_count: cython.longlong = 0
    cumulative_count: cython.longlong = 0
    count_range: cython.longlong
    x: Index
    y: Index
    with cython.nogil:
        for x in range(256):
            levels[x] = 0
        for y in range(pixels.shape[0]):
            for x in range(pixels.shape[1]):
                levels[pixels[y, x]] += 1
        for x in range(256):
            if darkest_count == 0:
                darkest_count = levels[x]
            cumulative_count += levels[x]
            count_range = max(pixels.shape[0] * pixels.shape[1] - darkest_count, 1)
            levels[x] = ((cumulative_count - darkest_count) * 255 + count_range // 2) // count_range
        for y in range(pixels.shape[0]):
            for x in range(pixels.shape[1]):
                out[y, x] = cython.cast(cython.uchar, levels[pixels[y, x]])
    return result


def compute_integral_image(pixels: Pixels) -> NDArray[np.uint32]:
    """Return the array whose entry (y, x) is the sum of `pixels[:y, :x]`, modulo 2**32."""
    result = np.zeros((pixels.shape[0] + 1, pixels.shape[1] + 1), np.uint32)
    out: Uint32Matrix = result
    row_sum: cython.uint
    x: Index
    y: Index
    with cython.nogil:
        for y in range(pixels.shape[0]):
            row_sum = 0
            for x in range(pixels.shape[1]):
                row_sum += pixels[y, x]
                out[y + 1, x + 1] = out[y, x + 1] + row_sum
    return result
