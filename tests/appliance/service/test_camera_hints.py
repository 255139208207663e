import cv2
import numpy as np
import pytest

from emosense.appliance.config.loader import build_settings
from emosense.appliance.pipeline.pipeline import Pipeline
from emosense.appliance.service.camera_hints import CameraHintDetector
from emosense.firmware.capture.demo import BACKGROUND_LEVEL
from emosense.media.orientation import Orientation
from tests.support.fake_camera import make_scene, make_wide_scene

IDENTITY = Orientation()


def compute_hint(*images, orientation=IDENTITY, ignore_zones=(), reduction=1, settings=None):
    """Return the hint after each of `images` has been shown for 10 s, at 5 frames per second."""
    values = {"camera.rotation": orientation.rotation, "camera.mirror": orientation.mirror} | (settings or {})
    hints, pipeline = [], Pipeline(settings := build_settings(values))
    detector = CameraHintDetector(lambda: settings, hints.append)
    detector.reduction = reduction
    for index, image in enumerate(image for image in images for _ in range(50)):
        detector.handle_frame(pipeline.process_frame(orientation.apply(image), index / 5), ignore_zones)
    return hints[-1]


@pytest.mark.parametrize("orientation", [Orientation(0, False), Orientation(90, True)])
@pytest.mark.parametrize("mounting_degrees", [0, 90, 180, 270])
def test_fix_gives_the_rotation_that_makes_the_image_upright(mounting_degrees, orientation):
    images = [Orientation(mounting_degrees).apply(image) for image in (make_scene(), make_scene("neutral"))]
    hint, expected_rotation = compute_hint(*images, orientation=orientation), -mounting_degrees % 360
    error_degrees = (expected_rotation - orientation.rotation) % 360
    assert hint.hint == {0: None, 180: "upside down"}.get(error_degrees, "sideways")
    assert hint.fix == (hint.hint and {"camera": {"rotation": expected_rotation}})


def test_rotation_hint_lasts_until_a_face_is_upright_and_respects_ignore_zones():
    inverted = Orientation(180).apply(make_scene("happy"))
    assert compute_hint(inverted, make_scene()).hint == "upside down"
    assert compute_hint(inverted, make_scene("happy"), make_scene()).hint is None
    assert compute_hint(inverted, ignore_zones=[(0.5, 0, 0.5, 1)]).hint is None


@pytest.mark.parametrize(
    ("gain", "expected_hint"), [(1, None), (0.55, None), (0.25, "backlit"), (0.01, "backlit")]
)
def test_dark_face_on_a_bright_background_is_backlit(gain, expected_hint):
    image = make_scene("happy")
    backlit = np.where(image == BACKGROUND_LEVEL, 250, image * gain).astype(np.uint8)
    assert compute_hint(backlit).hint == expected_hint


def make_reduced_scene(reduction):
    """Return a 640x360 frame of a camera with `reduction` times that size, where a face spans 73 pixels."""
    return cv2.resize(
        make_wide_scene(640 * reduction, 360 * reduction), (640, 360), interpolation=cv2.INTER_AREA
    )


@pytest.mark.parametrize("reduction", [3, 5])
def test_distant_face_gives_a_size_at_which_it_is_found(reduction):
    hint = compute_hint(make_reduced_scene(reduction), make_scene(height=360), reduction=reduction)
    assert hint.hint == "too far" and "camera.crop" in hint.advice
    size = tuple(map(int, hint.advice.rpartition("camera.size to ")[2].split("x")))
    larger = cv2.resize(make_wide_scene(640 * reduction, 360 * reduction), size, interpolation=cv2.INTER_AREA)
    assert Pipeline(build_settings({})).process_image(larger).labels == ["happy"]


def test_distant_face_advice_suits_the_source_and_respects_the_settings():
    scene, network_source = make_reduced_scene(3), {"camera.source": "rtsp://127.0.0.1/sub"}
    assert "larger stream" in compute_hint(scene, settings=network_source).advice
    assert compute_hint(scene, make_scene("happy", height=360), reduction=3).hint is None
    assert compute_hint(scene, reduction=3, ignore_zones=[(0.5, 0, 0.5, 1)]).hint is None
    assert compute_hint(scene, reduction=3, settings={"detector.min_face": 80}).hint is None


@pytest.mark.parametrize("shape", [(1, 1), (5, 640), (30, 30)])
def test_crop_that_fits_no_face_is_named(shape):
    hint = compute_hint(
        np.full(shape, 99, np.uint8), reduction=4, settings={"camera.crop": [0, 0, 0.5, 0.01]}
    )
    assert "enlarge camera.crop" in hint.advice
