"""The crop and the idle frame rate, in a daemon process."""

import json
from itertools import count

import numpy as np
import pytest

from emosense.appliance.config import Settings
from emosense.appliance.config.loader import build_settings
from emosense.appliance.daemon.idle_detector import IdleDetector
from emosense.appliance.pipeline.pipeline import Pipeline
from emosense.common.errors import UsageError
from emosense.firmware.capture.capture_rate import CaptureRate
from emosense.firmware.capture.change_filter import ChangeFilter
from emosense.firmware.capture.frame import RawFrame
from emosense.media.luma_plane import LumaPlane
from tests.support.fake_camera import make_scene, write_clip


def wait_for_face(daemon, frame_width):
    def get_face():
        frame = daemon.get_state()["frame"]
        return frame and frame["width"] == frame_width and frame["faces"] and frame["faces"][0]

    return daemon.wait_until(get_face)


def test_crop_keeps_distances_and_zones_and_follows_the_orientation(start_daemon, tmp_path):
    """The smiling face is on the left, and the file's zone covers the neutral one on the right."""
    clip = write_clip(tmp_path / "two.avi", (make_scene("happy", "neutral"), 1))
    daemon = start_daemon({"camera.source": clip}, text="detector.ignore = [[0.6, 0, 0.4, 1]]\n")
    distance_m = wait_for_face(daemon, 640)["distance_m"]
    daemon.change_settings(
        camera={"crop": [0, 0.2, 0.375, 0.6]}
    )  # a zone that moved with it would hide the face
    assert wait_for_face(daemon, 240)["distance_m"] == pytest.approx(distance_m, rel=0.06)
    settings = daemon.change_settings(camera={"mirror": True})
    assert settings["camera"]["crop"] == [0.625, 0.2, 0.375, 0.6]
    daemon.stop()
    daemon.start().wait_for_state(crop=[0.625, 0.2, 0.375, 0.6], emotion="happy")

    daemon.change_settings(camera={"crop": [0, 0, 0.5, 1]})
    daemon.wait_for_state(faces=0)
    daemon.wait_for_frames(10)
    assert daemon.get_state()["frame"] == {"width": 320, "height": 480, "faces": []}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("crop", [100, 100, 640, 480]),
        ("crop", [0.5, 0, 0.9, 1]),
        ("crop", [0, 0, 0, 1]),
        ("crop", [1, 0, 0.01, 1]),
        ("aspect", "16x9"),
        ("aspect", "16:0"),
        ("aspect", "169:1"),
    ],
)
def test_invalid_crop_or_aspect_is_named(key, value):
    with pytest.raises(UsageError, match=rf"camera\.{key} = .* is not allowed"):
        build_settings({f"camera.{key}": value})


def test_idle_scene_slows_the_sensor_and_keeps_time_and_faults(start_daemon, camera):
    daemon = start_daemon({"camera.idle_after": 0.3, "camera.frozen_after": 1}, camera=camera)
    camera.show_image(
        np.tile(np.arange(640) // 4 + 40, (480, 1)).astype(np.uint8)
    )  # a flat image never counts as frozen
    daemon.wait_until(lambda: camera.get_sensor_fps() == 6)

    def read_counters():
        today = json.loads(daemon.get("/api/history"))["today"]
        return today["watched"], daemon.get_frame_count()

    initial_seconds, initial_count = read_counters()
    daemon.wait_for_frames(12)
    watched_seconds, frame_count = read_counters()
    assert watched_seconds - initial_seconds > (frame_count - initial_count - 5) / 6

    camera.set_failure_mode("frozen")
    assert "frozen" in daemon.wait_for_fault("camera")
    camera.set_failure_mode("none")
    camera.show_portraits()
    daemon.wait_for_state(status="ok")
    daemon.wait_until(lambda: camera.get_sensor_fps() == 6)
    camera.show_portraits("happy")
    daemon.wait_for_state(emotion="happy")
    daemon.wait_until(lambda: camera.get_sensor_fps() == 15)


def test_unchanged_frames_are_withheld_only_while_idle_and_are_counted():
    change_filter = ChangeFilter(rate := CaptureRate(15))
    timestamps = count(step=1 / 6)

    def filter_frames(image, frame_count):
        frames = (RawFrame(LumaPlane.from_array(image), next(timestamps)) for _ in range(frame_count))
        return [frame and frame.unchanged_count for frame in map(change_filter.filter_frame, frames)]

    assert filter_frames(make_scene(), 2) == [0, 0]
    rate.set_idle(True)
    assert filter_frames(make_scene(), 7) == [0, None, None, None, 3, None, None]
    assert filter_frames(make_scene("happy"), 1) == [2]


def test_scene_is_idle_despite_a_clock_but_not_with_a_still_face_or_motion():
    def is_finally_idle(draw_frame, settings=None):
        settings = settings or Settings()
        pipeline, detector = Pipeline(settings), IdleDetector()
        return [
            detector.is_idle(pipeline.process_frame(draw_frame(index), index / 5), settings)
            for index in range(25)
        ][-1]

    def draw_clock(index):
        (image := make_scene())[8:24, 600:616] = index // 5 * 50
        return image

    def draw_slow_object(index):
        (image := make_scene())[200:280, : 2 * index] = 30
        return image

    assert is_finally_idle(draw_clock)
    assert not is_finally_idle(draw_clock, build_settings({"camera.idle_after": 0}))
    assert not is_finally_idle(draw_slow_object)
    assert not is_finally_idle(lambda _: make_scene("neutral"))
