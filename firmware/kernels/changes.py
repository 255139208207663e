"""Records when each cell of a reduced image last changed, and finds the cells that changed since a tick."""

import cython
import numpy as np
from cython.cimports.emosense.firmware.kernels.native import Index, Matrix, view_matrix
from numpy.typing import NDArray


def mark_changes(
    current: NDArray[np.uint8],
    reference: NDArray[np.uint8],
    changed_at: NDArray[np.int32],
    tick: cython.int,
) -> bool:
    """Return whether any pixel of `current` differs from `reference` by over 2 levels plus 5 %.

    Each such pixel is copied to `reference`, and its entry in `changed_at` is set to `tick`.
    """
    new: Matrix = view_matrix(current, b"B", 2, False)
    old: Matrix = view_matrix(reference, b"B", 2, True)
    times: Matrix = view_matrix(changed_at, b"i", 2, True)
    if not (new.row_count == old.row_count == times.row_count) or not (
        new.column_count == old.column_count == times.column_count
    ):
        raise ValueError("current, reference and changed_at must have equal shapes")
    new_levels: cython.p_const_uchar = cython.cast(cython.p_const_uchar, new.data)
    old_levels: cython.p_uchar = cython.cast(cython.p_uchar, old.data)
    ticks: cython.p_int = cython.cast(cython.p_int, times.data)
    any_mask: cython.int = 0
    i: Index
    for i in range(new.row_count * new.column_count):
        difference: cython.int = new_levels[i] - old_levels[i]
        mask: cython.int = -(20 * (abs(difference) - 2) > old_levels[i])
        old_levels[i] += difference & mask
        ticks[i] = (tick & mask) | (ticks[i] & ~mask)
        any_mask |= mask
    return any_mask != 0


def find_changed_bounds(
    changed_at: NDArray[np.int32],
    since: cython.int,
    left: cython.double,
    top: cython.double,
    right: cython.double,
    bottom: cython.double,
) -> tuple[int, int, int, int] | None:
    """Return (left, top, right, bottom) of the cells in the bounds that changed after `since`, or None."""
    times: Matrix = view_matrix(changed_at, b"i", 2, False)
    first_x: Index = _clamp_index(left, times.column_count)
    last_x: Index = _clamp_index(right, times.column_count)
    min_x: Index = last_x
    min_y: Index = times.row_count
    end_x: Index = 0
    end_y: Index = 0
    x: Index
    y: Index
    for y in range(_clamp_index(top, min_y), _clamp_index(bottom, min_y)):
        ticks: cython.p_const_int = cython.cast(cython.p_const_int, times.data) + y * times.column_count
        last_tick: cython.int = since
        for x in range(first_x, last_x):
            last_tick = max(last_tick, ticks[x])
        if last_tick > since:
            min_y, end_y = min(min_y, y), y + 1
            x = first_x
            while x < min_x and ticks[x] <= since:
                x += 1
            min_x, x = x, last_x
            while x > end_x and ticks[x - 1] <= since:
                x -= 1
            end_x = x
    return (min_x, min_y, end_x, end_y) if end_x else None


@cython.cfunc
@cython.exceptval(check=False)
def _clamp_index(position: cython.double, count: Index) -> Index:
    return cython.cast(Index, min(position, count)) if position > 0 else 0
