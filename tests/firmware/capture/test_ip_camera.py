"""HTTP cameras. tests/system/network tests RTSP against a real server."""

import io
import re
import time
from contextlib import ExitStack, closing
from itertools import count, islice
from pathlib import Path
from unittest.mock import Mock

import av
import cv2
import numpy as np
import pytest

from emosense.common.errors import CameraError
from emosense.firmware.capture import http_camera, ip_camera, stream_decoder, worker_client
from emosense.firmware.capture.camera_source import CameraSource
from emosense.firmware.capture.capture_rate import CaptureRate
from emosense.firmware.capture.frame import CaptureConfig, RawFrame
from emosense.firmware.capture.protocol import MessageType
from tests.support.certificates import create_certificate
from tests.support.fake_camera import make_scene
from tests.support.processes import get_process_tree
from tests.support.web_camera import WebCamera

REOLINK_REJECTION = (
    b'[{"cmd" : "Snap", "code" : 1, "error" : {"detail" : "please login first", "rspCode" : -6}}]'
)
LOGIN_PAGE = b'<!DOCTYPE html><form action="/go"><input type="password" name="p"></form>'


@pytest.fixture
def start_web_camera(monkeypatch):
    """A function that starts a `WebCamera`. In-process timeouts are raised, to tolerate a busy machine."""
    monkeypatch.setattr(http_camera, "CONNECT_TIMEOUT_SECONDS", 60.0)
    for module in (http_camera, stream_decoder):
        monkeypatch.setattr(module, "READ_TIMEOUT_SECONDS", 60.0)
    with ExitStack() as stack:
        yield lambda *args, **kwargs: stack.enter_context(
            closing(WebCamera(make_scene("happy"), *args, **kwargs))
        )


def open_stream(url, fps=100, rate=None, **options):
    config = CaptureConfig(CameraSource.parse(url), 320, 320, fps, **options)
    return closing(ip_camera.capture_frames(config, rate or CaptureRate(fps)))


def read_items(url, item_count=1, **options):
    """Return the first `item_count` frames or errors from `url`."""
    with open_stream(url, 15, **options) as frames:
        return list(islice(frames, item_count))


def respond_with(body, status=200, **headers):
    return lambda handler: handler.write_response(status, body, headers)


@pytest.mark.parametrize("auth_scheme", [None, "Basic", "Digest"])
@pytest.mark.parametrize("path", ["/stream", "/boundary-last", "/capture.jpg"])
def test_each_stream_format_yields_frames_at_requested_size_and_rate(start_web_camera, auth_scheme, path):
    frames = read_items(start_web_camera(auth_scheme).get_url(path), 6)
    expected = cv2.resize(make_scene("happy"), (320, 240), interpolation=cv2.INTER_AREA)
    assert all(np.abs(frame.plane.to_array() - expected.astype(int)).mean() < 1.5 for frame in frames)
    assert frames[-1].captured_at - frames[0].captured_at > 4.5 / 15


def test_errors_distinguish_wrong_password_wrong_path_and_unreachable_host(start_web_camera):
    camera, closed_camera = start_web_camera("Digest"), start_web_camera()
    closed_camera.close()
    for url, expected_cause in [
        (camera.get_url("/stream", "hunter2"), "password is wrong"),
        (camera.get_url("/hunter2"), "no stream at that path"),
        (camera.get_url("/"), "sends no image"),
        (closed_camera.get_url("/stream"), "cannot be reached (Connection refused)"),
    ]:
        (error,) = read_items(url)
        assert expected_cause in str(error)
        assert "hunter2" not in f"{error} {error.remedy}"


@pytest.mark.parametrize(
    "content_type", [b"Content-Type: image/jpeg;size=640x480\r\n", b"Content-Type: image/jpg\r\n", b""]
)
def test_motion_jpeg_parts_need_no_standard_headers(start_web_camera, content_type):
    camera = start_web_camera()
    camera.part_headers = content_type + b"\r\n"
    assert [type(item) for item in read_items(camera.get_url("/stream"), 2)] == [RawFrame] * 2


def test_http_flv_with_audio_first_is_decoded(start_web_camera):
    with av.open(file := io.BytesIO(), "w", "flv") as container:
        audio = container.add_stream("aac", 16000, layout="mono")
        video = container.add_stream("libx264", 15, {"preset": "ultrafast"}, width=640, height=480)
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        silence.sample_rate, silence.pts = 16000, 0
        container.mux(audio.encode(silence))
        for _ in range(10):
            container.mux(video.encode(av.VideoFrame.from_ndarray(make_scene("happy"), "gray")))
        container.mux(video.encode())
    camera = start_web_camera("Digest")
    camera.routes["/flv?stream=channel0_main.bcs"] = respond_with(file.getvalue())
    (frame,) = read_items(camera.get_url("/flv?stream=channel0_main.bcs"))
    expected = cv2.resize(make_scene("happy"), (320, 240), interpolation=cv2.INTER_AREA)
    assert np.abs(frame.plane.to_array() - expected.astype(int)).mean() < 3


@pytest.mark.parametrize("auth_scheme", ["Basic", "Digest"])
def test_redirect_to_https_keeps_the_login_and_obeys_verify_tls(
    start_web_camera, tmp_path, monkeypatch, auth_scheme
):
    certificate = create_certificate(tmp_path, "camera", "-addext", "subjectAltName=IP:127.0.0.1")
    plain, secure = start_web_camera(), start_web_camera(auth_scheme, certificate=certificate)
    plain.routes["/"] = respond_with(b"", 302, Location=f"https://127.0.0.1:{secure.server_port}/capture.jpg")
    (error,) = read_items(plain.get_url("/"))
    assert "certificate that is not trusted" in str(error) and "camera.verify_tls" in error.remedy
    assert isinstance(read_items(plain.get_url("/"), verify_tls=False)[0], RawFrame)
    monkeypatch.setenv("SSL_CERT_FILE", certificate[0])
    assert isinstance(read_items(plain.get_url("/"))[0], RawFrame)


def test_login_is_not_sent_to_another_host_name_or_from_https_to_http(start_web_camera, tmp_path):
    target = start_web_camera("Basic")
    secure = start_web_camera(certificate=create_certificate(tmp_path, "camera"))
    for camera, host in [(start_web_camera(), "localhost"), (secure, "127.0.0.1")]:
        camera.routes["/"] = respond_with(b"", 302, Location=f"http://{host}:{target.server_port}/stream")
        (error,) = read_items(camera.get_url("/"), verify_tls=False)
        assert f"redirects to http://{host}/, to which its login is not sent" in str(error)
    assert [authorization for _, authorization, _ in target.requests] == [None, None]


def test_login_page_and_redirect_loop_are_named(start_web_camera):
    camera = start_web_camera()
    camera.routes = {
        "/private": respond_with(b"", 302, Location="/doc/page.asp"),
        "/doc/page.asp": respond_with(LOGIN_PAGE),
        "/ping": respond_with(b"", 301, Location="/pong"),
        "/pong": respond_with(b"", 307, Location="ping"),
        "/invalid": respond_with(b"", 302, Location="http://127.0.0.1:port/"),
    }
    for path, expected_cause in [
        ("/private", "answers with a login page"),
        ("/ping", "redirects in a loop"),
        ("/invalid", "redirects to an address that is not HTTP"),
    ]:
        assert expected_cause in str(*read_items(camera.get_url(path)))


@pytest.mark.parametrize("rejection", ["Basic", "Digest", "JSON"])
def test_wrong_password_is_tried_too_rarely_to_lock_the_account(start_web_camera, monkeypatch, rejection):
    """Hikvision locks an account after 5 to 7 failures. Reolink rejects a login with status 200."""
    camera, delays_seconds = start_web_camera(None if rejection == "JSON" else rejection), []
    camera.routes["/api.cgi"] = respond_with(REOLINK_REJECTION, **{"Content-Type": "text/html"})
    monkeypatch.setattr(ip_camera, "time", Mock(monotonic=time.monotonic, sleep=delays_seconds.append))
    with open_stream(camera.get_url("/api.cgi", "wrong")) as items:
        while sum(delays_seconds) < 3600:
            assert "password is wrong" in str(next(items))
    assert (len(camera.requests) if rejection == "JSON" else camera.failed_login_count) == 3
    config = CaptureConfig(CameraSource.parse(camera.get_url("/")))
    assert max(delays_seconds) < min(worker_client._get_timeouts(config, MessageType.RETRYING, 0))


@pytest.mark.parametrize("is_persistent", [True, False])
def test_snapshots_reuse_the_challenge_and_any_open_connection(start_web_camera, is_persistent):
    camera = start_web_camera("Digest")
    camera.is_persistent = is_persistent
    assert [type(item) for item in read_items(camera.get_url("/capture.jpg"), 3)] == [RawFrame] * 3
    assert len(camera.requests) == 4
    assert len({port for _, _, port in camera.requests}) == (1 if is_persistent else 4)


def test_idle_snapshots_are_requested_at_the_idle_rate(start_web_camera):
    camera, rate = start_web_camera(), CaptureRate(100)
    rate.set_idle(True)
    with open_stream(camera.get_url("/capture.jpg"), rate=rate) as items:
        frames = list(islice(items, 4))
    assert len(camera.requests) == 4
    assert frames[-1].captured_at - frames[0].captured_at > 2.9 / rate.fps


def read_next_error(items):
    return next(item for item in items if isinstance(item, CameraError))


@pytest.mark.parametrize(
    "corrupt_jpeg", [lambda _: None, lambda jpeg: jpeg[: len(jpeg) // 2]], ids=["503", "truncated"]
)
def test_brief_snapshot_failure_is_not_reported(start_web_camera, monkeypatch, corrupt_jpeg):
    monkeypatch.setattr(ip_camera, "GRACE_PERIOD_SECONDS", 60)
    camera, request_numbers = start_web_camera(), count(1)
    camera.transform_jpeg = lambda jpeg: jpeg if next(request_numbers) % 5 else corrupt_jpeg(jpeg)
    with open_stream(camera.get_url("/capture.jpg")) as items:
        assert [type(item) for item in islice(items, 10)] == [RawFrame] * 10
    assert next(request_numbers) > 12


def test_stall_timeout_grows_with_the_frame_interval():
    config = CaptureConfig(CameraSource.parse("http://127.0.0.1/capture.jpg"))
    timeouts = [worker_client._get_timeouts(config, MessageType.FRAME, seconds) for seconds in (0.1, 3, 12)]
    assert timeouts == [(5, 30), (9, 30), (20, 30)]


@pytest.mark.parametrize("path", ["/stream", "/boundary-last", "/capture.jpg"])
def test_repeated_or_truncated_jpeg_is_a_fault_until_the_camera_recovers(start_web_camera, monkeypatch, path):
    for name in ("GRACE_PERIOD_SECONDS", "RETRY_DELAY_SECONDS"):
        monkeypatch.setattr(ip_camera, name, 0.1)
    for name in ("CORRUPT_TIMEOUT_SECONDS", "MIN_FROZEN_TIMEOUT_SECONDS"):
        monkeypatch.setattr(stream_decoder, name, 0.1)
    camera = start_web_camera()
    frozen_jpeg = camera.capture_jpeg()
    with open_stream(camera.get_url(path), frozen_timeout_seconds=0.1) as items:
        for transform_jpeg, expected_cause in [
            (lambda jpeg: jpeg[: len(jpeg) // 2], "truncated or corrupt images"),
            (lambda _: frozen_jpeg, "repeats one frame"),
        ]:
            camera.transform_jpeg = transform_jpeg
            assert expected_cause in str(read_next_error(items))
            assert expected_cause in str(next(items))
            camera.transform_jpeg = lambda jpeg: jpeg
            assert any(isinstance(item, RawFrame) for item in islice(items, 20))


def test_daemon_recovers_from_stall_and_restart_without_exposing_password(
    start_web_camera, start_daemon, broker, tmp_path
):
    camera, subscriber, environment_path = (
        start_web_camera("Basic"),
        broker.subscribe(),
        tmp_path / "environment",
    )
    script = f"env >{environment_path}.new; mv {environment_path}.new {environment_path}"
    daemon = start_daemon(
        {
            "camera.source": None,
            "actions": f'[{{expression="happy", hold=0, command=["sh", "-c", "{script}"]}}]',
        },
        broker=broker,
        env={"EMOSENSE_CAMERA__SOURCE": camera.get_url("/stream")},
    )
    daemon.wait_for_state(emotion="happy")
    camera.is_responding.clear()
    daemon.wait_for_state(status="camera_down")
    camera.close()
    daemon.wait_until(lambda: "cannot be reached" in daemon.wait_for_fault("camera"))
    output = daemon.run_cli("doctor").stdout + daemon.run_cli("status").stderr
    assert "camera_down: the camera at http://127.0.0.1" in output
    start_web_camera("Basic", port=camera.server_port)
    daemon.wait_for_state(emotion="happy")
    assert daemon.run_cli("status").returncode == 0

    daemon.wait_until(environment_path.exists)
    _, worker_pid = get_process_tree(daemon.process.pid)
    assert not re.search("numpy|libavcodec", Path(f"/proc/{worker_pid}/maps").read_text())
    output += "".join(Path(f"/proc/{worker_pid}/{name}").read_text() for name in ("cmdline", "environ"))
    output += daemon.log + environment_path.read_text() + "".join(map(daemon.get, ("/api/state", "/metrics")))
    assert "hunter2" not in output + str([message.payload for message in subscriber.messages])
