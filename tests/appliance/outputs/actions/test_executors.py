import json
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from emosense.appliance.outputs.actions import executors
from emosense.appliance.outputs.actions.executors import call_webhook, run_command
from emosense.common.errors import ActionError
from tests.support.polling import wait_until

PAYLOAD = {"emotion": "$(a); {face} 'b'", "face": 1}


def run_with_payload(*command, timeout_seconds=60):
    run_command(list(map(str, command)), PAYLOAD, timeout_seconds, threading.Event())


def test_command_receives_payload_as_literal_arguments_and_on_stdin(tmp_path):
    script = "import json, sys; json.dump([sys.argv[2:], json.load(sys.stdin)], open(sys.argv[1], 'w'))"
    output_path = tmp_path / "received.json"
    run_with_payload(sys.executable, "-c", script, output_path, "{emotion}", "{other} #{face}")
    assert json.loads(output_path.read_text()) == [[PAYLOAD["emotion"], "{other} #1"], PAYLOAD]


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        (["no-such-program"], "cannot be run: No such file"),
        (["sh", "-c", "echo first line >&2; echo no speaker >&2; exit 3"], "status 3: no speaker$"),
    ],
)
def test_command_failure_reports_cause(command, expected_message):
    with pytest.raises(ActionError, match=expected_message):
        run_with_payload(*command)


def test_timeout_kills_process_group_of_command_with_unbounded_stderr(tmp_path, monkeypatch):
    pid_path = tmp_path / "child.pid"
    pid_path.touch()
    # This clock passes the deadline only after the child has started. The first call sets the deadline.
    initial_times = [0]

    def get_fake_time():
        return initial_times.pop() if initial_times else 2 if pid_path.read_text() else 0

    monkeypatch.setattr(executors, "time", SimpleNamespace(monotonic=get_fake_time))
    with pytest.raises(ActionError, match="limit of 1 s"):
        run_with_payload("sh", "-c", 'sleep 600 & echo $! > "$0"; yes >&2', pid_path, timeout_seconds=1)
    stat_path = Path("/proc", pid_path.read_text().strip(), "stat")

    def has_child_exited():
        try:
            return ") Z" in stat_path.read_text()
        except (FileNotFoundError, ProcessLookupError):
            return True

    wait_until(has_child_exited)


def test_webhook_receives_json_and_headers_and_error_status_is_reported():
    requests = []

    class WebhookHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append((self.path, self.headers["Authorization"], body))
            self.send_response(204 if len(requests) == 1 else 403)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), WebhookHandler) as server:
        threading.Thread(target=lambda: [server.handle_request() for _ in range(2)], daemon=True).start()
        arguments = f"http://127.0.0.1:{server.server_port}/hook", {"Authorization": "Bearer x"}, PAYLOAD, 60
        call_webhook(*arguments)
        with pytest.raises(ActionError, match="status 403"):
            call_webhook(*arguments)
    assert requests == [("/hook", "Bearer x", PAYLOAD)] * 2


@pytest.mark.parametrize(
    ("is_listening", "timeout_seconds", "expected_message"),
    [(True, 0.3, "did not respond within 0.3 s"), (False, 60, "the webhook request failed")],
    ids=["no response", "connection refused"],
)
def test_webhook_error_omits_url(is_listening, timeout_seconds, expected_message):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if is_listening:
            server.listen()
        with pytest.raises(ActionError, match=expected_message) as caught:
            call_webhook(f"http://127.0.0.1:{server.getsockname()[1]}/s3cret", {}, PAYLOAD, timeout_seconds)
    assert "s3cret" not in str(caught.value)
