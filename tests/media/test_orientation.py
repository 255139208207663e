import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emosense.media.orientation import Orientation

ORIENTATIONS = st.builds(Orientation, st.sampled_from([0, 90, 180, 270]), st.booleans())
MARKED_IMAGE = np.zeros((40, 80), np.uint8)
MARKED_IMAGE[:10, :16] = 255


@pytest.mark.parametrize(
    ("rotation", "mirror", "expected_corner"),
    [
        (0, False, (0, 0)),
        (90, False, (0, -1)),
        (180, False, (-1, -1)),
        (270, False, (-1, 0)),
        (90, True, (0, 0)),
    ],
)
def test_rotation_is_clockwise_and_precedes_mirroring(rotation, mirror, expected_corner):
    pixels = Orientation(rotation, mirror).apply(MARKED_IMAGE)
    assert pixels.shape == ((80, 40) if rotation % 180 else (40, 80))
    assert pixels[expected_corner] == 255 and pixels.flags.c_contiguous


def find_marked_region(orientation):
    pixels = orientation.apply(np.roll(MARKED_IMAGE, (4, 8), (0, 1)))
    (top, bottom), (left, right) = ((axis.min(), axis.max() + 1) for axis in pixels.nonzero())
    return tuple(np.array([left, top, right - left, bottom - top]) / (pixels.shape[::-1] * 2))


@settings(derandomize=True, deadline=None)
@given(ORIENTATIONS, ORIENTATIONS, st.sampled_from([90, 180, 270]))
def test_transform_region_matches_pixels_and_rotations_compose(first, second, degrees):
    assert first.transform_region(find_marked_region(first), second) == pytest.approx(
        find_marked_region(second)
    )
    assert np.array_equal(
        first.rotate_by(degrees).apply(MARKED_IMAGE), Orientation(degrees).apply(first.apply(MARKED_IMAGE))
    )
