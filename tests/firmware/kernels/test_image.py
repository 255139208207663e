import numpy as np
import pytest

from emosense.firmware.kernels import ImagePyramid, extract_luma, normalise_rows

SHAPES = [(1, 1), (1, 9), (7, 1), (2, 2), (33, 47), (120, 161)]


def make_noise(shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize("shape", SHAPES)
def test_octave_is_rounded_mean_of_four_pixels(shape):
    expected, image = make_noise(shape).astype(int), ImagePyramid(make_noise(shape))
    for level in (1, 2, 3):
        height, width = expected.shape[0] // 2, expected.shape[1] // 2
        expected = (expected[: 2 * height, : 2 * width].reshape(height, 2, width, 2).sum((1, 3)) + 2) // 4
        assert np.array_equal(image.get_octave(level), expected)


@pytest.mark.parametrize("shape", SHAPES)
def test_crop_is_bilinear_with_replicated_edges(shape):
    rng, pixels = np.random.default_rng(1), make_noise(shape)
    for _ in range(30):
        x, y, size, roll = (
            rng.uniform(-30, 180),
            rng.uniform(-30, 140),
            rng.uniform(1, 35),
            rng.uniform(-4, 4),
        )
        steps = (np.arange(24) - 11.5) * size / 24
        positions = complex(x - 0.5, y - 0.5) + (steps + 1j * steps[:, None]) * np.exp(1j * roll)
        x_weights, y_weights = (
            np.maximum(1 - np.abs(coordinates.clip(0, length - 1)[..., None] - np.arange(length)), 0)
            for coordinates, length in ((positions.real, shape[1]), (positions.imag, shape[0]))
        )
        expected = ((y_weights @ pixels) * x_weights).sum(-1)
        assert np.abs(ImagePyramid(pixels).crop_box((x, y, size, roll), 24) - expected).max() < 2.6


@pytest.mark.parametrize("seed", range(20))
def test_crops_do_not_depend_on_which_octave_rows_are_already_computed(seed):
    rng, pixels = np.random.default_rng(seed), make_noise((131, 97))
    lazy, complete = ImagePyramid(pixels), ImagePyramid(pixels)
    expected_octave = complete.get_octave(5)
    for box in rng.uniform([-20, -20, 5, -4], [120, 150, 70, 4], (6, 4)):
        assert np.array_equal(lazy.crop_box(box, 7), complete.crop_box(box, 7))
    assert np.array_equal(lazy.get_octave(5), expected_octave)


@pytest.mark.parametrize("side", [1, 63, 64, 65, 150])
def test_crop_is_exact_at_any_side_and_beyond_32_bit_positions(side):
    pixels = make_noise((160, 33_000)) // 2
    for left in 3, 32_800:
        crop = ImagePyramid(pixels).crop_box((left + side / 2, 2 + side / 2, side, 0), side)
        assert np.array_equal(crop, pixels[2 : 2 + side, left : left + side])


@pytest.mark.parametrize("pixels", [np.zeros((4, 4)), np.zeros(4, np.uint8), make_noise((4, 8))[:, ::2]])
def test_array_of_wrong_type_or_layout_is_rejected(pixels):
    with pytest.raises(ValueError, match=r"expected an array of 2 dimensions|not C-contiguous"):
        ImagePyramid(pixels)


def test_identity_and_90_degree_crops_are_exact():
    pixels = make_noise((40, 40)) // 2
    assert np.abs(ImagePyramid(pixels).crop_box((20, 20, 40, 0), 40) - pixels.astype(int)).max() <= 1
    assert (
        np.abs(
            ImagePyramid(pixels).crop_box((20, 20, 40, np.pi / 2), 40) - np.rot90(pixels).astype(int)
        ).max()
        <= 1
    )


@pytest.mark.parametrize("box", [(np.nan, 0, 9, 0), (0, 0, np.inf, 0), (1e12, 0, 9, 0)])
def test_non_finite_or_oversized_box_is_rejected(box):
    with pytest.raises(ValueError, match="box must be finite"):
        ImagePyramid(make_noise((9, 9))).crop_box(box, 8)


@pytest.mark.parametrize("box", [(9e8, 0, 9, 0), (0, 0, -9e8, 1), (4, 4, 9e8, 2), (4, 4, 0, 0)])
def test_extreme_box_reads_only_within_image(box):
    assert (ImagePyramid(np.full((9, 13), 77, np.uint8)).crop_box(box, 64) == 77).all()


@pytest.mark.parametrize("gain", [0, 0.1, 1])
def test_patch_equals_normalised_crop(gain):
    image, box = ImagePyramid((make_noise((90, 90)) * gain).astype(np.uint8)), (40, 45, 50, 0.3)
    patch = np.frombuffer(image.extract_patch((40, 45, 25, 0.3), (32, 2.0, 5)), np.int8).reshape(32, 32)
    crop = image.crop_box(box, 32)
    inner = crop[5:-5, 5:-5]
    assert np.abs(patch - ((crop - inner.mean()) * 32 / (inner.std() + 1.5)).clip(-127, 127)).max() < 0.6
    assert np.array_equal(normalise_rows(crop.reshape(1, -1), 5), patch.reshape(1, -1))


def test_blur_lowers_sharpness_and_preserves_brightness():
    blurred = ImagePyramid(make_noise((6, 6))).crop_box((3, 3, 6, 0), 24)
    (_, original_sharpness), (level, blurred_sharpness) = (
        ImagePyramid(pixels).measure_quality((12, 12, 24, 0)) for pixels in (make_noise((24, 24)), blurred)
    )
    assert blurred_sharpness < original_sharpness / 3
    assert level == pytest.approx(blurred[1:-1, 1:-1].mean(), abs=0.5)


@pytest.mark.parametrize("spacing", [1, 2])
def test_extract_luma_strips_padding_and_expands_limited_range(spacing):
    plane = np.random.default_rng(0).integers(0, 256, (30, 200), np.uint8)
    samples = plane[:, : 67 * spacing : spacing]
    assert np.array_equal(extract_luma(plane, 67, spacing, False), samples)
    assert (
        np.abs(extract_luma(plane, 67, spacing, True) - ((samples - 16.0) * 255 / 219).clip(0, 255)).max()
        < 0.6
    )
    with pytest.raises(ValueError, match="do not fit"):
        extract_luma(plane, 200 // spacing + 1, spacing, True)


def test_stretch_undoes_a_wrong_aspect_ratio():
    rows, columns = np.indices((90, 160))
    normal, squeezed = (
        ImagePyramid(
            (
                128 + 60 * np.sin((columns - 79.5) / (8 * stretch)) + 60 * np.cos((rows - 44.5) * stretch / 7)
            ).astype(np.uint8)
        )
        for stretch in (1, 0.8)
    )
    expected = np.frombuffer(normal.extract_patch((80, 45, 40, 0.3), (32, 1.0, 2)), np.int8)
    actual = np.frombuffer(squeezed.extract_patch((80, 45, 40, 0.3), (32, 1.0, 2), 0.8), np.int8)
    assert np.abs(actual.astype(int) - expected).max() <= 2
    with pytest.raises(ValueError, match="stretch must be"):
        normal.extract_patch((80, 45, 40, 0), (32, 1.0, 2), 0)
