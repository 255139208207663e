import numpy as np
import pytest

from emosense.firmware.kernels import find_changed_bounds, mark_changes


@pytest.mark.parametrize("seed", range(20))
def test_changed_bounds_enclose_exactly_the_changed_cells(seed):
    rng = np.random.default_rng(seed)
    reference, current = rng.integers(0, 256, (2, 9, 40), np.uint8)
    current = np.where(rng.random(current.shape) < 0.02, current, reference)
    is_changed = np.abs(current.astype(int) - reference) > 2 + reference // 20
    changed_at = np.zeros(current.shape, np.int32)
    expected_reference = np.where(is_changed, current, reference)
    assert mark_changes(current, reference, changed_at, 7) == is_changed.any()
    assert np.array_equal(reference, expected_reference) and np.array_equal(changed_at, 7 * is_changed)
    ys, xs = is_changed.nonzero()
    assert find_changed_bounds(changed_at, 0, 0, 0, 40, 9) == (xs.min(), ys.min(), xs.max() + 1, ys.max() + 1)


def test_changed_bounds_respect_region_and_timestamp():
    reference, changed_at = np.full((6, 8), 100, np.uint8), np.zeros((6, 8), np.int32)
    current = reference + 5
    assert not mark_changes(current, reference, changed_at, 1)
    current[2, 3] = current[4, 6] = 120
    assert mark_changes(current, reference, changed_at, 2)
    assert find_changed_bounds(changed_at, 1, -5, -5, 1e30, 99) == (3, 2, 7, 5)
    assert find_changed_bounds(changed_at, 1, 0, 0, 5, 6) == (3, 2, 4, 3)
    assert find_changed_bounds(changed_at, 2, 0, 0, 8, 6) is None
    assert not mark_changes(current, reference, changed_at, 3)
