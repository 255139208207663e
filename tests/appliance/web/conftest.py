"""An in-process service and web server, driven by synthetic frame results instead of a camera."""

import base64
import copy
import http.client
import json
import threading
import time
from contextlib import ExitStack, closing
from types import SimpleNamespace

import numpy as np
import pytest

from emosense.appliance.daemon.output_factories import build_web_server
from emosense.appliance.pipeline.results import FaceResult, FrameResult, LabelTransition, Timing
from emosense.appliance.service import state_manager
from emosense.firmware.kernels import ImagePyramid
from emosense.models.classification.prediction import HeadPose
from emosense.models.detection.geometry import Detection
from tests.support.config_factory import make_config_layers
from tests.support.polling import find_free_port, wait_until
from tests.support.service_harness import ServiceHarness

NOISE_PIXELS = np.random.default_rng(0).integers(90, 170, (480, 640), np.uint8)
CONFIDENCE = 0.93
LATENCY_SECONDS = 0.004
TIMING_MS = Timing(0.2, 0.05, 0.1, 0.4)


class WebHarness(ServiceHarness):
    """A service whose web server listens on a free loopback port. `sections` are settings by section."""

    def __init__(self, **sections):
        sections["web"] = {"port": find_free_port()} | sections.get("web", {})
        super().__init__(make_config_layers(**{"device": {"id": "hall"}} | sections))
        self.port = sections["web"]["port"]
        self.url = f"http://127.0.0.1:{self.port}/"
        self.server = build_web_server(self.service)
        self._previous_labels = {}  # by track id
        self._connections = []
        self.start_server()

    def start_server(self):
        self._stop_server = threading.Event()
        self._server_thread = threading.Thread(target=self.server.run, args=[self._stop_server])
        self._server_thread.start()
        wait_until(lambda: "web" in self.snapshot.health)

    def stop_server(self):
        self._stop_server.set()
        self._server_thread.join()
        for connection in self._connections:
            connection.close()

    def close(self):
        self.stop_server()
        super().close()

    def send_frame(self, *labels, pixels=NOISE_PIXELS):
        """Submit a frame with one face per label, and the label transitions since the previous frame."""
        faces = [self._make_face_result(index, label) for index, label in enumerate(labels)]
        previous, current = self._previous_labels, dict(enumerate(labels, start=1))
        transitions = [
            LabelTransition(
                track_id, current.get(track_id, "absent"), previous.get(track_id, "absent"), CONFIDENCE
            )
            for track_id in current | previous
            if current.get(track_id) != previous.get(track_id)
        ]
        self._previous_labels, now = current, time.monotonic()
        result = FrameResult(ImagePyramid(pixels), now, faces, faces, transitions, TIMING_MS)
        self.handle_frame(result, now - LATENCY_SECONDS)

    def open_response(self, route, method="GET", body=None, credentials=None, headers=None):
        """Send a request, and return the response with its body unread. `credentials` is `user:password`."""
        headers = {"Content-Type": "application/json"} | (headers or {})
        if credentials:
            headers["Authorization"] = "Basic " + base64.b64encode(credentials.encode()).decode()
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        self._connections.append(connection)
        connection.request(method, route, json.dumps(body) if isinstance(body, dict) else body, headers)
        return connection.getresponse()

    def send_request(self, *arguments, **options):
        """Like `open_response`, but read the body; return its `status`, `headers`, `body` and `json`."""
        response = self.open_response(*arguments, **options)
        body = response.read()
        self._connections.pop().close()
        value = json.loads(body) if response.headers.get_content_type() == "application/json" else None
        return SimpleNamespace(status=response.status, headers=response.headers, body=body, json=value)

    def _make_face_result(self, index, label):
        scores = dict.fromkeys(self.service.get_snapshot().model.labels, 0.01) | {label: CONFIDENCE}
        box = (40 + index % 4 * 150, 60 + index // 4 % 3 * 140, 120, 120)
        detection = copy.replace(Detection.from_box(box), aligned=True)
        attributes = {"cues": [0.7, 0.1, 0, 0.3, 0, 0, 0], "head_pose": HeadPose(-31, 4, 2)}
        return FaceResult(index + 1, detection, label, None, CONFIDENCE, scores, label, **attributes)


@pytest.fixture
def start_web(tmp_path_factory, monkeypatch):
    """A factory of WebHarness, as in `start_web(web={"preview": True})`. All use one state directory."""
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path_factory.mktemp("state")))
    monkeypatch.delenv("RUNTIME_DIRECTORY", raising=False)
    # Count every interval between frames as face time, however slowly the test runs.
    monkeypatch.setattr(state_manager, "MAX_FRAME_INTERVAL_SECONDS", 3600)
    with ExitStack() as exit_stack:
        yield lambda **sections: exit_stack.enter_context(closing(WebHarness(**sections)))


@pytest.fixture
def web(start_web):
    return start_web()
