"""The names that a running daemon serves, publishes and stores.

One daemon runs through one scenario, which records its outputs. Each test checks a part of that recording.
"""

import json
import re
import sqlite3
import urllib.error
import urllib.request
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.broker import Broker
from tests.support.daemon import OPENER, DaemonProcess
from tests.support.fake_camera import FakeCamera
from tests.support.snapshots import assert_matches_snapshot, describe_model_file, list_key_paths

GET_ROUTES = [
    "/",
    "/healthz",
    "/metrics",
    "/api/state",
    "/api/history?minutes=5",
    "/api/history?minutes=1",
    "/api/preview.jpg",
    "/api/totals",
    "/api/totals.csv",
    "/api/teach",
]
IDLE_RULE = {"cue": "smile", "hold": 86400}
DISCOVERY_TOPIC_SUFFIX = "/config"
# Absent on a machine without a thermal sensor.
HARDWARE_METRICS = {"emosense_temperature_celsius"}
# Reported only on some hardware, or only while there is a problem.
CONDITIONAL_CHECKS = {"cable", "power", "view"}


class Scenario:
    """Drives `daemon`, and collects in `recording` one value for each snapshot file."""

    def __init__(self, daemon, camera, broker):
        self.daemon, self.camera, self.broker = daemon, camera, broker
        self.subscriber = broker.subscribe()
        self.recording = {"http": {}, "sse": {}, "daemon_commands": {}}

    def open_route(self, route, method="GET", body=None, headers=()):
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json", **dict(headers)}
        try:
            return OPENER.open(
                urllib.request.Request(self.daemon.url + route, data, headers, method=method), timeout=60
            )
        except urllib.error.HTTPError as error_response:
            return error_response

    def record_response(self, method, route, body=None, *, list_keys=list_key_paths):
        """Record the response's status, content type and keys. Return its body, parsed if it is JSON."""
        with self.open_route(route, method, body) as response:
            content, content_type = response.read(), response.headers.get_content_type()
            description = {"status": response.status, "type": content_type}
        if content_type == "application/json":
            content = json.loads(content)
            description["keys"] = list_keys(content)
        elif content_type == "text/csv":
            description["columns"] = content.decode().splitlines()[0].split(",")
        name = f"{method} {route}" if body is None else f"{method} {route} {json.dumps(body)}"
        self.recording["http"][name] = description
        return content

    def show_face(self, label):
        self.camera.show_portraits(label)
        self.daemon.wait_for_state(status="ok", emotion=label)

    def record_calibration(self):
        self.record_response("POST", "/api/teach/plan", {"labels": ["neutral", "happy"], "client": "test"})
        for label in "neutral", "happy":
            self.show_face(label)
            self.daemon.wait_until(lambda label=label: label in self.record_label(label)["recorded"])
        status = self.record_response("POST", "/api/teach/finish", {"confirm": True, "client": "test"})
        assert status["report"]["accepted"], status

    def record_label(self, label):
        """Return the calibration status after one attempt, which a busy machine may leave short of frames."""

        def get_idle_status():
            status = json.loads(self.daemon.get("/api/teach"))
            return not status["recording"] and status

        self.record_response("POST", "/api/teach/record", {"label": label, "seconds": 1, "client": "test"})
        return self.daemon.wait_until(get_idle_status)

    def record_read_routes(self):
        self.show_face("happy")
        self.record_response("DELETE", "/api/totals", list_keys=lambda rows: type(rows).__name__)
        for name in "event", "gesture", "state":
            route = f"/api/schemas/{name}.json"
            self.record_response("GET", route, list_keys=lambda schema: sorted(schema["properties"]))
        self.daemon.wait_until(lambda: json.loads(self.daemon.get("/api/totals")))
        for route in GET_ROUTES:
            self.record_response("GET", route)
        self.recording["http_settings"] = settings = json.loads(self.daemon.get("/api/settings"))
        settings["mqtt"]["port"] = "PORT"
        for field in settings["form"].values():
            field.update(dict.fromkeys(field.keys() & {"advice", "description", "title"}, "TEXT"))
        self.recording["metrics"] = describe_metrics(self.daemon.get("/metrics"))
        with self.open_route("/api/preview") as response:
            self.recording["http"]["GET /api/preview"] = {"type": response.headers.get_content_type()}

    def record_streams(self):
        self.show_face("happy")
        with self.open_route("/api/events", headers={"Last-Event-ID": "unknown"}) as stream:
            fields = read_sse_message(stream)
            event = json.loads(fields["data"])
            assert fields["id"] == f"{event['boot']}-{event['seq']}"
            event.pop("late", None)  # depends on how long the scenario has taken
            self.recording["sse"]["/api/events"] = {"fields": sorted(fields), "keys": list_key_paths(event)}
        with self.open_route("/api/frames") as stream:
            frame = json.loads(read_sse_message(stream)["data"])
            self.recording["sse"]["/api/frames"] = list(frame)  # a face's keys are those of /api/live
        with self.open_route("/api/live") as stream:
            messages = {}
            while (fields := read_sse_message(stream))["event"] not in messages or len(messages) < 6:
                messages[fields["event"]] = list_key_paths(json.loads(fields["data"]))
            messages["gestures"] = []  # the scenario raises none on purpose; their schema lists the keys
            self.recording["sse"]["/api/live"] = messages

    def record_commands(self):
        outputs = self.recording["daemon_commands"]
        report = json.loads(self.daemon.run_cli("doctor", "--json").stdout)
        check_names = {check["check"] for check in report["checks"]} - CONDITIONAL_CHECKS
        outputs["doctor --json"] = {"keys": list_key_paths(report), "checks": sorted(check_names)}
        calibrations = json.loads(self.daemon.run_cli("teach", "--list", "--json").stdout)
        outputs["teach --list --json"] = list_key_paths(calibrations)
        outputs["status"] = self.daemon.run_cli("status").stdout

    def record_write_routes(self):
        self.record_response("POST", "/api/leds/test", {})
        self.record_response("POST", "/api/zones", {"zones": [[0.9, 0.9, 0.1, 0.1]]}, list_keys=sorted)
        self.record_response("PATCH", "/api/settings", {"web": {"port": 1}})
        self.record_response("PATCH", "/api/settings", {"tracking": {"gap": 1.0}}, list_keys=sorted)
        self.record_response("PUT", "/api/rules/smile", IDLE_RULE)
        self.record_response("DELETE", "/api/teach")
        self.record_response("POST", "/api/teach/undo", {"all": False, "lesson": 99})

    def record_mqtt(self):
        self.daemon.post("/api/rules/smile", IDLE_RULE, "PUT")
        # The daemon publishes a trigger only for an event that is acknowledged within 5 s.
        while not self.subscriber.get_payloads("/trigger"):
            self.show_face("neutral")
            self.show_face("happy")
        self.subscriber.publish("emosense/test/settings/set", '{"tracking": {"hold": 0.4}}')
        self.daemon.wait_until(
            lambda: self.subscriber.get_last_payload("/settings")["tracking"]["hold"] == 0.4
        )
        self.subscriber.publish("emosense/test/pause/set", "ON")
        self.subscriber.wait_for_payload("/state", status="paused")
        self.daemon.wait_until((self.daemon.state_directory / "pause-published").exists)
        self.recording["stored_files"] = sorted(
            path.name for path in self.daemon.state_directory.glob("pause*")
        )
        self.record_response("POST", "/api/pause", {"paused": True}, list_keys=sorted)
        self.subscriber.publish("emosense/test/pause/set", "OFF")
        self.daemon.wait_for_state(status="ok")
        self.recording["mqtt"] = describe_topics(self.subscriber)
        discovery = self.subscriber.get_last_payload(DISCOVERY_TOPIC_SUFFIX)
        version, port = self.daemon.get_state()["version"], self.daemon.settings["web.port"]
        text = json.dumps(discovery).replace(f'"{version}"', '"VERSION"').replace(f":{port}", ":PORT")
        self.recording["home_assistant"] = json.loads(text)
        self.record_response("DELETE", "/api/rules/smile")

    def record_stored_files(self):
        # A visit is added to the totals when its face leaves.
        self.camera.show_portraits()
        self.daemon.wait_for_state(faces=0)
        self.show_face("happy")
        self.broker.stop()
        self.show_face("neutral")
        self.daemon.wait_until(lambda: self.daemon.get_state()["outbox"]["waiting"])
        self.daemon.stop()
        directory = self.daemon.state_directory
        paths = [str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file()]
        self.recording["stored_files"] += sorted(paths)
        self.recording["stored_json"] = {
            path.name: json.loads(path.read_text()) for path in directory.glob("*.json")
        }
        self.recording["stored_calibration"] = describe_model_file(next(directory.rglob("*.npz")))
        self.recording["stored_outbox"] = describe_database(
            directory / "outbox.db", "SELECT json FROM events", "SELECT name FROM facts ORDER BY rowid"
        )
        totals = describe_database(directory / "totals.db", "SELECT sums FROM hours")
        # An hour has a `seconds_LABEL` key only for the labels that were seen in it.
        totals["keys"] = sorted({re.sub(r"\.seconds_.*", ".seconds_LABEL", key) for key in totals["keys"]})
        self.recording["stored_totals"] = totals


def read_sse_message(stream):
    """Return the fields of the next server-sent event, skipping comments."""
    fields = {}
    while (line := stream.readline().decode()) != "\n" or not fields:
        assert line, "the stream ended"
        name, _, value = line.rstrip("\n").partition(": ")
        if name and not name.startswith(":"):
            fields[name] = value
    return fields


def describe_metrics(text):
    """Return each metric family's type, and the name and labels of each of its series."""
    families = {}
    for family in text_string_to_metric_families(text):
        if family.name not in HARDWARE_METRICS:
            series = {
                " ".join([sample.name, *(describe_label(*label) for label in sorted(sample.labels.items()))])
                for sample in family.samples
            }
            series.discard("emosense_healthy part=clock")  # absent where the kernel does not report it
            families[family.name] = {"type": family.type, "series": sorted(series)}
    return families


def describe_label(name, value):
    return name if name == "version" else f"{name}={value}"


def describe_topics(subscriber):
    """Return by topic the payloads' key paths, or the payloads themselves where they are not JSON."""
    topics = {}
    for topic in {message.topic for message in subscriber.messages}:
        payloads = subscriber.get_payloads(topic)
        if topic.endswith(DISCOVERY_TOPIC_SUFFIX):
            topics[topic] = sorted(payloads[-1])
        elif isinstance(payloads[0], dict):
            # `late` depends on the machine's load; the event schema lists it.
            topics[topic] = [path for path in list_key_paths(payloads) if path != "[].late"]
        else:
            topics[topic] = sorted(set(payloads))
    return topics


def describe_database(path, json_query, name_query=None):
    """Return the version, the schema, the key paths in `json_query`'s rows, and `name_query`'s rows."""
    with closing(sqlite3.connect(path)) as database:
        statements = database.execute("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL")
        return {
            "schema": sorted(re.sub(r"\s+", " ", statement) for (statement,) in statements),
            "version": database.execute("PRAGMA user_version").fetchone()[0],
            "keys": list_key_paths([json.loads(text) for (text,) in database.execute(json_query)]),
            "names": [name for (name,) in database.execute(name_query)] if name_query else [],
        }


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    directory = tmp_path_factory.mktemp("contract")
    camera, action_log = FakeCamera(directory / "camera"), directory / "action.log"
    action_command = json.dumps(["tee", "-a", str(action_log)])
    config_text = f'[[actions]]\nexpression = "happy"\nhold = 0\ntimeout = 60\ncommand = {action_command}\n'
    settings = {"history.days": 1, "web.preview": True, "camera.frozen_after": 0}
    with closing(Broker(directory / "broker")) as broker:
        broker.start()
        daemon = DaemonProcess(
            directory / "daemon", settings, broker=broker, camera=camera, pins=True, text=config_text
        )
        with closing(daemon):
            scenario = Scenario(daemon, camera, broker)
            daemon.start().wait_for_state(status="ok")
            scenario.record_calibration()
            daemon.wait_until(lambda: scenario.subscriber.get_payloads("/event"))
            daemon.wait_until(lambda: action_log.exists() and action_log.read_text())
            scenario.recording["action_payload"] = list_key_paths(
                json.loads(action_log.read_text().splitlines()[0])
            )
            scenario.record_read_routes()
            scenario.record_commands()
            scenario.record_mqtt()
            scenario.record_streams()
            scenario.record_write_routes()
            scenario.record_stored_files()
    return scenario.recording


@pytest.mark.parametrize(
    "name",
    [
        "action_payload",
        "daemon_commands",
        "home_assistant",
        "http",
        "http_settings",
        "metrics",
        "mqtt",
        "sse",
        "stored_calibration",
        "stored_files",
        "stored_json",
        "stored_outbox",
        "stored_totals",
    ],
)
def test_daemon_output_matches_snapshot(recording, name):
    assert_matches_snapshot(name, recording[name])
