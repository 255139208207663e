"""Every press gets one release, despite a stop, a failure or a crash."""

import json
import threading
import tomllib
from contextlib import ExitStack, closing
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from emosense.appliance.daemon.output_factories import build_action_runner
from tests.support.config_factory import make_config_layers
from tests.support.polling import wait_until
from tests.support.result_factory import make_face_result, make_frame_result
from tests.support.service_harness import ServiceHarness

RULE = {"expression": "happy", "hold": 0, "cooldown": 0, "timeout": 60}
WLED_RECIPE_PATH = Path(__file__).parents[4] / "docs/recipes/wled.toml"


class RunnerHarness(ServiceHarness):
    """A service with the runner of one rule. `fields` are added to RULE."""

    def __init__(self, **fields):
        super().__init__(make_config_layers(actions=[RULE | fields]))
        runner = build_action_runner(self.service, self.snapshot.settings.actions[0], "action 1")
        self.stop = threading.Event()
        self._runner_thread = threading.Thread(target=runner.run, args=[self.stop])
        self._runner_thread.start()
        self._timestamp = 0

    def show_label(self, label):
        self._timestamp += 1
        self.handle_frame(make_frame_result(self._timestamp, make_face_result(1, label)))

    def stop_runner(self):
        self.stop.set()
        self.loop.commands.post(self.service.bus.dispatch_change)
        self._runner_thread.join()

    def close(self):
        self.stop_runner()
        super().close()


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        payload = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = 200
        self.server.bodies.append(payload)
        if not payload.get("pressed", True) and self.server.failure_count:
            self.server.failure_count, status = self.server.failure_count - 1, 503
        self.server.calls.append((payload.get("pressed"), status))
        self.send_response(status)
        self.end_headers()


@pytest.fixture
def start_runner(state_directory):
    with ExitStack() as stack:
        yield lambda **fields: stack.enter_context(closing(RunnerHarness(**fields)))


@pytest.fixture
def webhook():
    """A server that records (`pressed`, status) in `calls`, and fails the next `failure_count` releases."""
    with HTTPServer(("127.0.0.1", 0), WebhookHandler) as server:
        server.calls, server.bodies, server.failure_count = [], [], 0
        server.fields = dict.fromkeys(
            ["webhook", "release_webhook"], f"http://127.0.0.1:{server.server_port}/"
        )
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def list_markers(state_directory):
    return list(state_directory.glob("release-*"))


def test_stop_lets_a_running_release_command_finish(start_runner, state_directory, tmp_path):
    script = (
        'cd "$0"; touch started; until [ -e unblocked ]; do sleep 0.02; done; sleep 0.2; echo >> released'
    )
    harness = start_runner(release_command=["sh", "-c", script, str(tmp_path)])
    harness.show_label("happy")
    harness.show_label("neutral")
    wait_until((tmp_path / "started").exists)
    harness.stop.set()
    (tmp_path / "unblocked").touch()
    harness.stop_runner()
    assert ((tmp_path / "released").read_text(), list_markers(state_directory)) == ("\n", [])


@pytest.mark.parametrize("is_stopping", [False, True])
def test_failed_release_is_retried(webhook, start_runner, state_directory, is_stopping):
    harness, webhook.failure_count = start_runner(**webhook.fields), 1
    harness.show_label("happy")
    wait_until(lambda: webhook.calls)
    if is_stopping:
        harness.stop_runner()
    else:
        harness.show_label("neutral")
    wait_until(lambda: not list_markers(state_directory))
    assert webhook.calls == [(True, 200), (False, 503), (False, 200)]
    assert (harness.snapshot.fault_counts["action 1"], harness.snapshot.state.faults) == (1, {})


def test_failing_release_allows_the_next_press_and_is_sent_at_the_next_start(
    webhook, start_runner, state_directory
):
    harness, webhook.failure_count = start_runner(**webhook.fields), 10_000
    for label in ("happy", "neutral"):
        harness.show_label(label)
    wait_until(lambda: "action 1" in harness.snapshot.state.faults)
    harness.show_label("happy")
    wait_until(lambda: webhook.calls.count((True, 200)) == 2)
    harness.stop_runner()
    webhook.calls, webhook.failure_count = [], 0
    start_runner(**webhook.fields, hold=1)
    wait_until(lambda: not list_markers(state_directory))
    assert webhook.calls == [(False, 200)]


def test_marker_of_a_removed_rule_is_deleted_with_a_warning(webhook, start_runner, state_directory, caplog):
    start_runner(**webhook.fields).show_label("happy")
    wait_until(lambda: webhook.calls)
    start_runner(command=["true"])
    assert not list_markers(state_directory) and "cannot be released" in caplog.text


def test_gesture_action_sends_its_body_template_with_values_as_data(webhook, start_runner):
    template = '{"text": "{gesture} by {emotion}", "values": ["{confidence}", "{face}", "{other}"]}'
    harness = start_runner(expression="", gesture="nod", webhook=webhook.fields["webhook"], body=template)
    label = 'a", "b": "{face}'
    harness.handle_frame(make_frame_result(1, replace(make_face_result(1, label), gestures=["nod"])))
    wait_until(lambda: webhook.bodies)
    assert webhook.bodies == [{"text": f"nod by {label}", "values": [0.9, 1, "{other}"]}]


def test_action_on_a_missing_rule_is_a_fault_until_that_rule_is_made(webhook, start_runner):
    harness = start_runner(expression="", rule="smile", **webhook.fields)
    wait_until(lambda: "no rule named 'smile'" in harness.snapshot.state.faults.get("action 1", ""))
    harness.service.rule_manager.put_rule("smile", {"expression": "happy", "hold": 0})
    wait_until(lambda: not harness.snapshot.state.faults)
    harness.show_label("happy")
    harness.show_label("sad")
    wait_until(lambda: len(webhook.bodies) == 2)
    assert [(body["rule"], body["pressed"]) for body in webhook.bodies] == [("smile", True), ("smile", False)]


def test_wled_recipe_sends_the_colour_of_the_expression(webhook, start_runner):
    actions = tomllib.loads(WLED_RECIPE_PATH.read_text())["actions"]
    harness = start_runner(**actions[0] | {"webhook": webhook.fields["webhook"]})
    for _ in range(2):
        harness.show_label("happy")
    wait_until(lambda: webhook.bodies)
    assert webhook.bodies == [{"on": True, "seg": [{"col": [[255, 170, 0]]}]}]
