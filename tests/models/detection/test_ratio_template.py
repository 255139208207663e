import numpy as np
import pytest

from emosense.firmware.capture.demo import compose_frame, load_portraits
from emosense.firmware.kernels import ImagePyramid
from emosense.models.detection.haar import HaarDetector
from emosense.models.detection.ratio_template import (
    CONFIRMING_RELATIONS,
    ESSENTIAL_RELATIONS,
    RatioTemplateDetector,
)


def make_image(portrait_left=40):
    return ImagePyramid(compose_frame([(load_portraits()["neutral"], portrait_left, 0)], 400, 240))


def get_centre(box):
    return np.array(box[:2]) + box[2] / 2


def test_relation_counts_match_paper():
    assert (len(ESSENTIAL_RELATIONS), len(CONFIRMING_RELATIONS)) == (11, 12)


@pytest.mark.parametrize("gain", [1, 0.3])
def test_detects_face_at_high_and_low_brightness(gain):
    (expected,) = HaarDetector().detect_boxes(make_image())
    actual = RatioTemplateDetector().detect_boxes(
        ImagePyramid((make_image().pixels * gain).astype(np.uint8))
    )[0]
    assert get_centre(actual) == pytest.approx(get_centre(expected), abs=12)
    assert actual[2] == pytest.approx(expected[2], rel=0.25)


def test_boxes_are_within_min_and_max_size():
    assert all(box[2] <= 60 for box in RatioTemplateDetector(40, 60).detect_boxes(make_image()))
    assert all(box[2] >= 150 for box in RatioTemplateDetector(150).detect_boxes(make_image()))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 1), (19, 300), (20, 20), (41, 43), (240, 320)])
def test_no_detection_in_uniform_or_noise_images(shape):
    for pixels in (np.zeros(shape), np.full(shape, 255), np.random.default_rng(0).integers(256, size=shape)):
        assert RatioTemplateDetector().track_boxes(ImagePyramid(pixels.astype(np.uint8))) == []


def test_tracks_face_and_detects_new_face_at_next_full_scan():
    detector = RatioTemplateDetector()
    x_positions = [get_centre(detector.track_boxes(make_image(40 + 8 * index))[0])[0] for index in range(8)]
    assert x_positions[-1] - x_positions[0] == pytest.approx(56, abs=8)
    detector.reset()
    assert detector.track_boxes(make_image(1000)) == []
    assert [bool(detector.track_boxes(make_image())) for _ in range(17)] == [False] * 15 + [True] * 2
