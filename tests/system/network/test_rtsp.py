"""RTSP from a real server. The tests print their measurements."""

import json
import os
import statistics
import time
from contextlib import closing
from itertools import pairwise

import cv2
import numpy as np
import pytest

from emosense.firmware.capture.camera_source import CameraSource
from emosense.firmware.capture.frame import CaptureConfig, Frame
from emosense.firmware.capture.frame_source import FrameSource
from tests.support.certificates import create_certificate
from tests.support.fake_camera import make_scene, make_wide_scene, write_clip
from tests.support.files import invoke_cli

SLOW_READER_SECONDS = float(os.environ.get("SLOW_READER_SECONDS", 600))


def read_first_result(url, **options):
    """Return the first Frame or error that the source yields."""
    with closing(FrameSource(CaptureConfig(CameraSource.parse(url), **options)).open()) as frames:
        return next(filter(None, frames))


@pytest.mark.parametrize(("codec", "auth_method"), [("h264", "digest"), ("h265", "basic")])
def test_stream_gives_same_events_as_source_file(
    start_rtsp_server, expression_clip, start_daemon, broker, codec, auth_method
):
    expected_labels = [
        json.loads(line)["emotion"]
        for line in invoke_cli("analyze", "--events", expression_clip).stdout.splitlines()
    ]
    assert expected_labels == ["neutral", "happy", "neutral", "surprise", "absent"]
    subscriber = broker.subscribe()
    daemon = start_daemon(
        {"camera.source": start_rtsp_server(codec=codec, auth_method=auth_method).get_url()}, broker=broker
    )

    def get_visits():
        """Return the label sequences between `absent` events. The first may be incomplete."""
        return " ".join(event["emotion"] for event in subscriber.get_payloads("/event")).split("absent")

    daemon.wait_until(lambda: len(get_visits()) > 2)
    assert get_visits()[1].split() == expected_labels[:-1]


def test_wrong_password_wrong_path_and_unreachable_host_have_distinct_errors(start_rtsp_server):
    server = start_rtsp_server()
    assert "password is wrong" in str(read_first_result(server.get_url(password="wrong")))
    assert "no stream at that path" in str(read_first_result(server.get_url("missing")))
    server.close()
    assert "cannot be reached" in str(read_first_result(server.get_url()))


def test_long_key_frame_interval_is_awaited_without_reconnecting(start_rtsp_server, start_daemon, tmp_path):
    server = start_rtsp_server(
        write_clip(tmp_path / "still.avi", (make_scene("happy"), 45)), key_frame_interval=1000
    )
    time.sleep(1)  # so that the first key frame has passed
    daemon = start_daemon({"camera.source": server.get_url()})
    assert "key frame" in daemon.wait_for_fault("camera")
    daemon.wait_for_state(emotion="happy")
    assert (server.directory / "log").read_text().count("is reading from path") == 1


def test_crop_and_aspect_reach_a_distant_face_in_a_squeezed_stream(start_rtsp_server, start_daemon, tmp_path):
    squeezed = cv2.resize(make_wide_scene(), (1440, 1080), interpolation=cv2.INTER_AREA)
    server = start_rtsp_server(write_clip(tmp_path / "wide.avi", (squeezed, 2)))
    daemon = start_daemon({"camera.source": server.get_url(), "camera.aspect": "16:9"})
    assert "camera.crop" in daemon.wait_for_state(hint="too far")["advice"]
    daemon.change_settings(camera={"crop": [0.6, 0.1, 0.3, 0.4]})
    frame = daemon.wait_for_state(emotion="happy", hint=None)["frame"]
    assert (frame["width"], frame["height"]) == (576, 432)


def test_certificate_is_verified_unless_verify_tls_is_false(start_rtsp_server, tmp_path, monkeypatch):
    certificate = create_certificate(tmp_path, "camera", "-addext", "subjectAltName=IP:127.0.0.1")
    url = start_rtsp_server(certificate=certificate).get_url()
    assert "camera.verify_tls" in read_first_result(url).remedy
    assert isinstance(read_first_result(url, verify_tls=False), Frame)
    monkeypatch.setenv("SSL_CERT_FILE", certificate[0])
    assert isinstance(read_first_result(url), Frame)


def test_daemon_recovers_from_server_stall_and_restart(start_rtsp_server, start_daemon):
    server = start_rtsp_server()
    daemon = start_daemon({"camera.source": server.get_url()})
    for name, inject_fault, revert_fault in [
        ("stall", lambda: server.set_stalled(True), lambda: server.set_stalled(False)),
        ("stop", server.close, server.start),
    ]:
        daemon.wait_for_state(status="ok")
        inject_fault()
        failed_at = time.monotonic()
        cause = daemon.wait_for_state(status="camera_down")["cause"]
        detection_seconds = time.monotonic() - failed_at
        time.sleep(3)
        revert_fault()
        reverted_at = time.monotonic()
        daemon.wait_for_state(status="ok")
        recovery_seconds = time.monotonic() - reverted_at
        print(
            f"{name}: fault after {detection_seconds:.1f} s ({cause}); recovered in {recovery_seconds:.1f} s"
        )
        assert recovery_seconds < 10
    assert "hunter2" not in daemon.log


@pytest.mark.timeout(SLOW_READER_SECONDS + 180)
def test_latency_does_not_grow_with_slow_reader(start_rtsp_server, tmp_path):
    """Each frame encodes its index as stripes, so that latency is measured against the sender's timeline."""
    frame_count, bit_indices = 450, np.arange(9)
    stripes = (
        np.kron(index >> bit_indices & 1, np.full((480, 64), 255)).astype(np.uint8)
        for index in range(frame_count)
    )
    server = start_rtsp_server(write_clip(tmp_path / "indices.avi", *((image, 1 / 15) for image in stripes)))
    samples = []
    with closing(FrameSource(CaptureConfig(CameraSource.parse(server.get_url()))).open()) as frames:
        for frame in filter(None, frames):
            samples.append((time.monotonic(), int((frame.pixels[240, 32::64] > 128) @ 2**bit_indices)))
            time.sleep(0.075)
            if samples[-1][0] - samples[0][0] > SLOW_READER_SECONDS:
                break
    stream_positions = (
        np.cumsum([(later - earlier) % frame_count for (_, earlier), (_, later) in pairwise(samples)]) / 15
    )
    latencies = [
        now - samples[0][0] - position
        for (now, _), position in zip(samples[1:], stream_positions, strict=True)
    ]
    growth_seconds = statistics.median(latencies[-100:]) - statistics.median(latencies[20:120])
    print(f"{len(samples) / SLOW_READER_SECONDS:.1f} fps; latency grew by {growth_seconds * 1000:.0f} ms")
    assert growth_seconds < 0.2
