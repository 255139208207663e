import cv2
import numpy as np
import pytest

from emosense.firmware.kernels import ImagePyramid
from emosense.models.classification.methods.optical_flow import compute_optical_flow

CROP_PIXELS = 48
OVERSAMPLING_FACTOR = 8
INTERIOR_SLICE = np.s_[6:-6, 6:-6]


@pytest.fixture(scope="module")
def texture():
    noise = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(640, 640)), (0, 0), 14)
    return ImagePyramid((128 + 40 * noise / noise.std()).clip(0, 255).astype(np.uint8))


@pytest.mark.parametrize(
    ("shift", "zoom", "roll"),
    [(0.3, 1, 0), (-0.5j, 1, 0), (1 - 1j, 1, 0), (-2 + 1.5j, 1, 0), (3j, 1, 0), (0, 1.08, 0), (0, 1, 0.08)],
)
def test_flow_error_is_subpixel_and_comparable_to_farneback(texture, shift, zoom, roll):
    centre, transform = 320 + 320j - OVERSAMPLING_FACTOR * shift, zoom * np.exp(1j * roll)
    before = texture.crop_box((320, 320, CROP_PIXELS * OVERSAMPLING_FACTOR, 0), CROP_PIXELS)
    after = texture.crop_box(
        (centre.real, centre.imag, CROP_PIXELS * OVERSAMPLING_FACTOR / zoom, -roll), CROP_PIXELS
    )
    coordinates = np.arange(CROP_PIXELS) - (CROP_PIXELS - 1) / 2
    expected = shift + (coordinates + 1j * coordinates[:, None]) * 2 * (transform - 1) / (transform + 1)
    farneback = cv2.calcOpticalFlowFarneback(before, after, None, 0.5, 3, 11, 3, 5, 1.1, 0) @ [1, 1j]
    error, farneback_error = (
        np.abs(flow - expected)[INTERIOR_SLICE].mean()
        for flow in (compute_optical_flow(before, after), farneback)
    )
    print(f"gradient model {error:.2f}, Farneback {farneback_error:.2f} pixels")
    assert error < min(0.25, farneback_error + 0.2)


def test_brightness_change_gives_no_flow(texture):
    before = texture.crop_box((320, 320, CROP_PIXELS * OVERSAMPLING_FACTOR, 0), CROP_PIXELS)
    assert np.abs(compute_optical_flow(before, before // 2 + 30)).mean() < 0.05


@pytest.mark.filterwarnings("error")
def test_uniform_images_give_no_flow():
    black = np.zeros((CROP_PIXELS, CROP_PIXELS), np.uint8)
    assert np.abs(compute_optical_flow(black, black + 255)).max() < 0.01
