import numpy as np
import pytest

from emosense.firmware.kernels import (
    apply_affine_map,
    compute_integral_image,
    compute_margins,
    compute_patch_distance,
    compute_softmax,
    equalise_histogram,
    estimate_shift,
    project_vector,
    round_values,
)

SHAPES = [(1, 1), (3, 15), (7, 128), (5, 2305)]


@pytest.mark.parametrize("shape", SHAPES)
def test_projection_and_distance_are_exact(shape):
    a, b = np.random.default_rng(0).integers(-128, 128, (2, *shape), np.int8)
    a[0] = b[0] = -128
    assert np.array_equal(project_vector(a, b[0]), a.astype(int) @ b[0])
    assert np.array_equal(project_vector(a, b[-1]), a.astype(int) @ b[-1])
    assert (
        compute_patch_distance(a.tobytes(), b.tobytes(), shape[1]) == np.abs(a.astype(int) - b).mean(1).max()
    )


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("low", "high"), [(0, 1), (255, 256), (40, 90), (0, 256)])
def test_integral_image_and_equalisation_match_numpy(shape, low, high):
    pixels = np.random.default_rng(0).integers(low, high, shape, np.uint8)
    assert np.array_equal(compute_integral_image(pixels), np.pad(pixels, (1, 0)).cumsum(0).cumsum(1))
    cumulative_counts = np.bincount(pixels.ravel()).cumsum() - (pixels == pixels.min()).sum()
    assert (
        np.abs(
            equalise_histogram(pixels) - cumulative_counts[pixels] * 255 / max(cumulative_counts[-1], 1)
        ).max()
        <= 0.5
    )


@pytest.mark.parametrize(("input_count", "output_count"), [(1, 1), (128, 23), (5, 256)])
def test_affine_map_matches_numpy(input_count, output_count):
    rng = np.random.default_rng(0)
    coefficients = rng.normal(size=(input_count + 1, output_count)).astype(np.float32)
    x = rng.integers(-128, 128, input_count, np.int8)
    assert apply_affine_map(coefficients, x) == pytest.approx(np.array([*x, 1]) @ coefficients, abs=0.01)
    with pytest.raises(ValueError, match=f"must have {input_count + 1} rows"):
        apply_affine_map(coefficients[1:], x)


@pytest.mark.parametrize("shape", SHAPES)
def test_margins_are_exact(shape):
    rng = np.random.default_rng(0)
    projection, x = rng.integers(-128, 128, shape, np.int8), rng.integers(-128, 128, shape[1], np.int8)
    svm, bias = rng.integers(-32768, 32768, (4, shape[0]), np.int16), rng.integers(-(10**9), 10**9, 4)
    expected = svm @ (projection.astype(int) @ x) + bias
    assert compute_margins(projection, svm, bias.astype(float).tolist(), x) == expected.tolist()
    with pytest.raises(ValueError, match="svm must be 1x"):
        compute_margins(projection, svm, [0.0], x)


def test_softmax_handles_large_and_infinite_logits():
    assert compute_softmax([2000.0, 2000 + np.log(9), -np.inf], 0.5) == pytest.approx([0.25, 0.75, 0])


@pytest.mark.parametrize("decimals", range(5))
def test_rounding_matches_builtin(decimals):
    values = np.random.default_rng(decimals).normal(0, 300, 1000).tolist()
    assert round_values([None, *values], decimals) == [None, *(round(value, decimals) for value in values)]


def make_sinusoid_patch(dx, dy):
    y, x = np.mgrid[:20, :20]
    return (50 * np.sin((x - dx) / 2.5) + 50 * np.cos((x - dx + 2 * (y - dy)) / 6)).round().astype(np.int8)


@pytest.mark.parametrize(
    "expected_shift", [(0, 0), *np.random.default_rng(0).uniform(-1, 1, (8, 2)).tolist()]
)
def test_subpixel_shift_is_estimated(expected_shift):
    before, after = make_sinusoid_patch(0, 0).tobytes(), make_sinusoid_patch(*expected_shift).tobytes()
    assert estimate_shift(before, after, 20) == pytest.approx(expected_shift, abs=0.06)


@pytest.mark.parametrize("shape", SHAPES)
def test_constant_patches_have_zero_shift(shape):
    pixel_count = shape[0] * shape[1]
    assert estimate_shift(b"\x80" * pixel_count, b"\x7f" * pixel_count, shape[1]) == (0, 0)


def test_mismatched_shapes_are_rejected():
    small, large = np.zeros((2, 3), np.int8), np.zeros((2, 4), np.int8)
    with pytest.raises(ValueError, match="x must have 4 values"):
        project_vector(large, small[0])
    for compare in compute_patch_distance, estimate_shift:
        for a, b, width in (large, small, 4), (large, large, 3), (large, large, 0):
            with pytest.raises(ValueError, match="equal shapes and whole rows"):
                compare(a.tobytes(), b.tobytes(), width)
