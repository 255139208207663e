import json
import os
import socket
import sys
from contextlib import closing
from itertools import count, islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emosense.common.errors import CameraError, EmosenseError, NoCameraError
from emosense.firmware import board, capture
from emosense.firmware.capture import playback, usb, worker_client
from emosense.firmware.capture.camera_source import CameraSource
from emosense.firmware.capture.capture_rate import CaptureRate
from emosense.firmware.capture.demo import BACKGROUND_LEVEL, compose_frame
from emosense.firmware.capture.frame import CaptureConfig, Frame, RawFrame
from emosense.firmware.capture.frame_rate_limiter import FrameRateLimiter
from emosense.firmware.capture.frame_source import FrameSource
from emosense.firmware.capture.packet_dropper import PacketDropper
from emosense.firmware.capture.protocol import FRAME_BODY, HEADER, IDLE_REQUEST
from emosense.firmware.capture.shared_frames import SharedFrameReader, SharedFrameWriter
from emosense.firmware.capture.worker import MessageSender, open_backend
from emosense.media.luma_plane import LumaPlane
from tests.support.daemon import SUPPORT_DIRECTORY
from tests.support.fake_camera import FakeClock, make_scene, write_clip


def make_config(source, *size, **options):
    return CaptureConfig(CameraSource.parse(source), *size, **options)


def read_frames(config, frame_count=1):
    with closing(FrameSource(config).open()) as frames:
        return list(islice((frame for frame in frames if isinstance(frame, Frame)), frame_count))


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(playback, "time", clock := FakeClock())
    return clock


@pytest.fixture
def picamera(camera, monkeypatch):
    """The fake camera behind a fake picamera2. Client timeouts are raised to tolerate a busy machine."""
    monkeypatch.syspath_prepend(SUPPORT_DIRECTORY / "fakes")
    monkeypatch.setenv("FAKE_CAMERA_DIRECTORY", str(camera.directory))
    monkeypatch.setattr(worker_client, "STALL_TIMEOUT_SECONDS", 60)
    monkeypatch.setattr(worker_client, "SHUTDOWN_TIMEOUT_SECONDS", 60)
    return camera


@pytest.fixture
def add_video_device(tmp_path, monkeypatch):
    """A function that adds a V4L2 node to an empty sysfs. `open_backend` returns a webcam's device index."""
    monkeypatch.setattr(board, "ROOT", tmp_path)
    monkeypatch.setattr(usb, "capture_frames", lambda _config, _rate, device_index: device_index)
    (tmp_path / "dev").mkdir()

    def add_node(node, name, bus, index=0):
        directory = tmp_path / "sys/class/video4linux" / node
        (directory / "device").mkdir(parents=True)
        (directory / "device/subsystem").symlink_to(tmp_path / "sys/bus" / bus)
        (directory / "name").write_text(f"{name}\n")
        (directory / "index").write_text(f"{index}\n")
        (tmp_path / "dev" / node).touch()

    yield add_node
    for module_name in [name for name in sys.modules if "picamera" in name]:
        del sys.modules[module_name]
    vars(capture).pop("picamera", None)


def test_picamera_uses_full_field_of_view_strips_padding_and_closes(picamera):
    image = make_scene("happy", width=320, height=240)
    picamera.show_image(image)
    (frame,) = read_frames(make_config("picamera", 320, 240))
    assert frame.field_of_view_degrees == 62.2
    assert np.array_equal(frame.pixels[1:], image[1:])
    configuration = json.loads((picamera.directory / "configuration.json").read_text())
    assert configuration["sensor"] == {"output_size": [1640, 1232], "bit_depth": 10}
    assert picamera.get_owner_pid() is None


def test_identical_black_frames_are_not_reported_as_frozen(picamera):
    picamera.show_image(np.zeros((480, 640), np.uint8))
    picamera.set_failure_mode("frozen")
    assert len(read_frames(make_config("picamera", fps=100, frozen_timeout_seconds=0.02), 20)) == 20


def test_missing_usb_camera_error_names_device():
    with pytest.raises(NoCameraError, match="/dev/video250"):
        read_frames(make_config("usb:250"))


def test_picamera_requests_short_exposures_and_closes_after_a_timeout(picamera):
    with (
        pytest.raises(CameraError, match="stopped sending"),
        closing(FrameSource(make_config("picamera")).open()) as frames,
    ):
        for _ in filter(None, frames):
            picamera.set_failure_mode("unplugged")
    configuration = json.loads((picamera.directory / "configuration.json").read_text())
    assert configuration["controls"]["AeExposureMode"] == 1
    assert picamera.get_owner_pid() is None


def test_picamera_index_selects_the_camera(picamera):
    picamera.set_failure_mode("two cameras")
    assert read_frames(make_config("picamera:1", fps=100))[0].field_of_view_degrees == 102
    with pytest.raises(
        NoCameraError, match=r"picamera:2, only picamera:0 \(imx219\), picamera:1 \(imx708_wide\)"
    ):
        read_frames(make_config("picamera:2"))


def test_picamera_crop_keeps_the_sensor_resolution(picamera):
    scene = np.random.default_rng(0).integers(0, 255, (960, 1280), np.uint8)
    picamera.show_image(scene)
    (frame,) = read_frames(make_config("picamera", fps=100, crop=(0.5, 0.25, 0.5, 0.5)))
    assert np.array_equal(frame.pixels, scene[240:720, 640:])


def test_first_frame_timeout_includes_warm_up_at_low_frame_rate(picamera):
    with closing(FrameSource(make_config("picamera", fps=2)).open()) as frames:
        assert isinstance(next(filter(None, frames)), Frame)


@pytest.mark.parametrize(
    ("failure_mode", "expected_cause", "expected_remedy"),
    [
        ("failing to list its modes", "Configuration failed", ""),
        ("built for another NumPy", "dtype size", "trixie"),
    ],
)
def test_picamera2_failure_is_reported_with_cause(picamera, failure_mode, expected_cause, expected_remedy):
    picamera.set_failure_mode(failure_mode)
    with pytest.raises(CameraError, match=expected_cause) as exc_info:
        read_frames(make_config("picamera"))
    assert expected_remedy in exc_info.value.remedy


def test_auto_opens_webcam_with_usb_backend_instead_of_picamera2(picamera, add_video_device):
    picamera.set_failure_mode("a webcam")
    add_video_device("v4l-subdev0", "csi2", "platform")
    add_video_device("video0", "unicam-image", "platform")
    add_video_device("video10", "bcm2835-codec-decode", "platform")
    add_video_device("video1", "C270", "usb", index=1)
    add_video_device("video2", "C270", "usb")
    assert open_backend(make_config("auto"), CaptureRate(15), lambda: None) == 2


def test_auto_does_not_load_picamera2_for_a_lone_webcam(picamera, add_video_device):
    add_video_device("video0", "C270", "usb")
    assert open_backend(make_config("auto"), CaptureRate(15), lambda: None) == 0
    assert "picamera2" not in sys.modules


def test_csi_camera_without_picamera2_is_not_opened_as_webcam(add_video_device, monkeypatch):
    monkeypatch.setitem(sys.modules, "picamera2", None)
    add_video_device("video0", "unicam-image", "platform")
    add_video_device("v4l-subdev0", "imx708 10-001a", "i2c")
    with pytest.raises(NoCameraError, match="picamera2 cannot be loaded") as exc_info:
        open_backend(make_config("auto"), CaptureRate(15), lambda: None)
    assert "apt install" in exc_info.value.remedy


def test_sender_replies_with_only_the_latest_frame_and_never_overwrites_it():
    daemon_socket, worker_socket = socket.socketpair()
    with daemon_socket, worker_socket, closing(SharedFrameReader()) as reader:
        sender = MessageSender(worker_socket, SharedFrameWriter(reader.descriptor), rate := CaptureRate(15))

        def submit_frames(*levels):
            for level in levels:
                sender.submit_item(RawFrame(LumaPlane.from_array(np.full((2, 3), level, np.uint8)), level))

        submit_frames(1, 2, 3)
        daemon_socket.sendall(IDLE_REQUEST)
        daemon_socket.shutdown(socket.SHUT_WR)
        sender.serve_requests()
        submit_frames(4, 5, 6)
        fields = FRAME_BODY.unpack(daemon_socket.recv(999)[HEADER.size :])
        assert (reader.read_pixels(*fields[:5]).tolist(), fields[5]) == ([[3] * 3] * 2, 3)
        assert rate.is_idle


@settings(derandomize=True, deadline=None)
@given(st.floats(1, 60), st.floats(1, 60))
def test_rate_limiter_outputs_minimum_of_source_and_requested_rates(source_fps, requested_fps):
    limiter = FrameRateLimiter(CaptureRate(requested_fps))
    accepted_count = sum(limiter.accept_frame(index / source_fps) for index in range(round(source_fps * 30)))
    assert accepted_count / 30 == pytest.approx(min(source_fps, requested_fps), abs=0.1)


@pytest.mark.parametrize(("decode_seconds", "max_latency_seconds"), [(0.02, 0.001), (0.2, 2)])
def test_packet_dropper_bounds_latency_by_skipping_to_key_frame(decode_seconds, max_latency_seconds):
    dropper, now, latencies = PacketDropper(), 0.0, []
    for index in range(5, 15_000):
        read_started_at, now = now, max(now + 0.0002, index / 25)
        if not dropper.should_drop(read_started_at, now, is_key=index % 25 == 0):
            latencies.append(now - index / 25)
            now += decode_seconds
    assert len(latencies) > 1000 and max(latencies) < max_latency_seconds


@pytest.mark.usefixtures("clock")
def test_video_file_loops_at_its_native_frame_rate(tmp_path):
    path = write_clip(tmp_path / "short.avi", (compose_frame([], 64, 48), 1), fps=4)
    timestamps = [frame.captured_at for frame in read_frames(make_config(str(path)), 10)]
    assert timestamps == pytest.approx(100 + np.arange(10) / 4)


@pytest.mark.usefixtures("clock")
def test_idle_file_skips_frames_without_losing_its_place(tmp_path):
    segments = [(np.full((48, 64), 8 * index, np.uint8), 1 / 30) for index in range(30)]
    source = FrameSource(make_config(str(write_clip(tmp_path / "ramp.avi", *segments, fps=30))))
    source.rate.set_idle(True)
    with closing(source.open()) as stream:
        frames = list(islice(filter(None, stream), 13))
        source.rate.set_idle(False)
        frames.append(next(stream))
    indices = [round((frame.captured_at - 100) * 30) for frame in frames]
    assert indices[-2:] == [59, 60]
    assert [round(frame.pixels.mean() / 8) for frame in frames] == [index % 30 for index in indices]


@pytest.mark.usefixtures("clock")
def test_frames_that_were_read_ahead_precede_the_error_of_a_truncated_file(tmp_path):
    path = write_clip(tmp_path / "a.avi", (make_scene("happy", width=320, height=240), 0.8))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames = []
    with pytest.raises(CameraError, match="truncated"):
        frames.extend(FrameSource(make_config(str(path))).open())
    assert 3 < len(frames) < 8


def test_file_is_stretched_to_its_aspect_ratio_and_then_cropped(tmp_path):
    image = np.kron([[0, 200]], np.ones((90, 60))).astype(np.uint8)
    config = make_config(
        str(write_clip(tmp_path / "a.avi", (image, 1))), crop=(0.55, 0, 0.45, 0.5), aspect_ratio=16 / 9
    )
    (frame,) = read_frames(config)
    assert frame.pixels.shape == (45, 72)
    assert frame.pixels.min() > 190


def test_slow_consumer_receives_latest_frame(clock):
    latencies = []
    for frame in islice(
        playback.pace_frames(((index / 20, None) for index in count()), CaptureRate(20)), 200
    ):
        if frame:
            latencies.append(clock.now - frame.captured_at)
            clock.sleep(0.18)
    assert len(latencies) > 40
    assert max(latencies) <= 0.0501


def test_fifo_source_is_rejected_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "pipe.avi")
    with pytest.raises(EmosenseError, match="not a regular file"):
        read_frames(make_config(str(tmp_path / "pipe.avi")))


@pytest.mark.parametrize(
    ("x", "y", "expected_pixel_count"), [(-2, 1, 8), (8, 8, 4), (3, -3, 4), (-9, 0, 0), (12, 0, 0)]
)
def test_compose_frame_clips_out_of_bounds_image(x, y, expected_pixel_count):
    frame = compose_frame([(np.zeros((4, 4), np.uint8), x, y)], 10, 10)
    assert (frame != BACKGROUND_LEVEL).sum() == expected_pixel_count


@pytest.mark.parametrize(
    ("name", "expected_kind", "expected_device_index"),
    [
        ("auto", "auto", 0),
        ("picamera:1", "picamera", 1),
        ("picamera:1.avi", "file", 0),
        ("usb:12", "usb", 12),
        ("demo", "demo", 0),
        ("demo.avi", "file", 0),
        ("auto:1.avi", "file", 0),
    ],
)
def test_source_kind_requires_full_match(name, expected_kind, expected_device_index):
    assert CameraSource.parse(name)[:3] == (expected_kind, name, expected_device_index)
