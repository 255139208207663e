"""RTSP statuses, from a scripted server on loopback. tests/system/network streams from a real one."""

import re
import threading
from contextlib import closing
from socketserver import StreamRequestHandler, TCPServer

import pytest

from emosense.firmware.capture import ip_camera
from emosense.firmware.capture.camera_source import CameraSource
from emosense.firmware.capture.capture_rate import CaptureRate
from emosense.firmware.capture.frame import CaptureConfig

SDP = "v=0\r\ns=cam\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:track1\r\n"


class ScriptedHandler(StreamRequestHandler):
    def handle(self):
        while request := "".join(iter(lambda: self.rfile.readline().decode().lstrip("\r\n"), "")):
            method, sequence_number = request.split()[0], re.search(r"CSeq: (\d+)", request)[1]
            status = self.server.statuses.get(method, "200 OK")
            body = SDP if (method, status) == ("DESCRIBE", "200 OK") else ""
            location = f"rtsp://127.0.0.1:{self.server.server_address[1]}/cam"
            headers = f"CSeq: {sequence_number}\r\nLocation: {location}\r\nContent-Length: {len(body)}\r\n"
            self.wfile.write(f"RTSP/1.0 {status}\r\n{headers}\r\n{body}".encode())


@pytest.mark.parametrize(
    ("method", "status", "expected_cause"),
    [
        ("DESCRIBE", "453 Not Enough Bandwidth", "no bandwidth for another viewer"),
        ("SETUP", "453 Not Enough Bandwidth", "no bandwidth for another viewer"),
        ("DESCRIBE", "400 Bad Request", "no stream at that path"),
        ("DESCRIBE", "404 Not Found", "no stream at that path"),
        ("DESCRIBE", "401 Unauthorized", "password is wrong"),
        ("DESCRIBE", "503 Service Unavailable", "an error of its own"),
        ("DESCRIBE", "302 Moved Temporarily", "redirects in a loop"),
    ],
)
def test_status_is_named_on_every_attempt(monkeypatch, method, status, expected_cause):
    monkeypatch.setattr(ip_camera, "RETRY_DELAY_SECONDS", 0.001)
    monkeypatch.setattr(ip_camera, "LOGIN_RETRY_DELAYS_SECONDS", [0.001])
    with TCPServer(("127.0.0.1", 0), ScriptedHandler) as server:
        server.statuses = {method: status}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        config = CaptureConfig(
            CameraSource.parse(f"rtsp://admin:hunter2@127.0.0.1:{server.server_address[1]}/cam")
        )
        with closing(ip_camera.capture_frames(config, CaptureRate(15))) as items:
            causes = [str(next(items)) for _ in range(2)]
        server.shutdown()
    assert all(expected_cause in cause and "hunter2" not in cause for cause in causes), causes
