import numpy as np
import pytest

from emosense.firmware.capture.demo import load_portraits
from emosense.firmware.kernels import ImagePyramid
from emosense.models.detection.cascade_aligner import CascadeAligner
from emosense.models.detection.geometry import LANDMARK_TEMPLATE, Detection, RotatedBox, fit_rotated_box
from emosense.models.detection.haar import HaarDetector


def test_aligner_measures_roll_and_corrects_inaccurate_box():
    portrait, aligner = ImagePyramid(load_portraits()["happy"]), CascadeAligner()
    x, y, size, _ = Detection.from_box(HaarDetector().detect_boxes(portrait)[0]).rotated_box
    upright, rotated = (
        aligner.align_face(
            ImagePyramid(portrait.crop_box((x, y, 2 * size, -roll), 200)), Detection.from_box(box)
        )
        for roll, box in ((0, (50, 50, 100, 100)), (0.2, (50, 46, 108, 108)))
    )
    assert upright.aligned
    assert rotated.rotated_box.roll - upright.rotated_box.roll == pytest.approx(0.2, abs=0.06)
    assert rotated.rotated_box[:3] == pytest.approx(upright.rotated_box[:3], abs=7)


def test_aligner_returns_input_when_no_eyes_are_detected():
    face = Detection.from_box((-10, 0, 60, 60))
    assert CascadeAligner().align_face(ImagePyramid(np.zeros((30, 30), np.uint8)), face) is face


def test_fit_rotated_box_recovers_box_from_landmarks():
    expected = RotatedBox(40, 70, 90, -0.4)
    landmarks = [expected.to_image_point(*point) for point in LANDMARK_TEMPLATE[:3]]
    assert [*fit_rotated_box(landmarks, LANDMARK_TEMPLATE[:3])] == pytest.approx([*expected])
