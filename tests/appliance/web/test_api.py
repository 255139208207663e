import gc
import http.client
import io
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import msgspec
import numpy as np
import pytest
from aiohttp.web import ResourceRoute
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

import emosense
from emosense.appliance.control import client
from emosense.appliance.service.state import State
from emosense.appliance.storage.event import Event
from emosense.appliance.web import preview, sse, stream_connections
from emosense.common.errors import EmosenseError
from tests.support.polling import is_listening, wait_until


def parse_sse_messages(stream):
    """Yield each server-sent event as a dict of its fields, with `data` parsed as JSON."""
    fields = {}
    for line in stream:
        name, _, value = line.decode().rstrip("\n").partition(": ")
        if value:
            fields[name] = json.loads(value) if name == "data" else value
        elif fields:
            yield fields
            fields = {}


def fetch_metrics(web):
    """Return the sample values of /metrics, keyed by (name, *label values)."""
    families = text_string_to_metric_families(web.send_request("/metrics").body.decode())
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_state_is_superset_of_mqtt_state(web):
    web.send_frame("happy", "sad")
    state = web.send_request("/api/state").json
    assert msgspec.to_builtins(web.snapshot.state).items() <= state.items()
    assert (state["device"], state["faces"], state["expressions"]) == ("hall", 2, {"happy": 1, "sad": 1})
    assert [face["box"] for face in state["frame"]["faces"]] == [[40, 60, 120, 120], [190, 60, 120, 120]]
    assert state["frame"]["faces"][0].keys() == set(emosense.Face.__struct_fields__)
    assert state["live"]["delay_ms"] >= 4
    wait_until(
        lambda: web.send_frame("happy", "sad") or web.send_request("/api/state").json["live"]["fps"] > 0
    )


def test_camera_fault_is_distinct_from_zero_faces(web):
    web.send_frame("happy")
    assert web.send_request("/healthz").status == 200
    web.reset_detection_state("camera_down", "unplugged")
    state = web.send_request("/api/state").json
    assert (state["faces"], state["frame"], state["cause"]) == (None, None, "unplugged")
    assert web.send_request("/healthz").status == 503
    assert ("emosense_faces",) not in fetch_metrics(web)


def test_responses_match_json_schemas(web):
    event_schema, state_schema = (
        web.send_request(f"/api/schemas/{name}.json").json for name in ("event", "state")
    )
    assert set(Event.__struct_fields__) <= event_schema["properties"].keys()
    assert set(State.__struct_fields__) == state_schema["properties"].keys()
    jsonschema.validate(web.send_request("/api/state").json, state_schema)
    stream = parse_sse_messages(web.open_response("/api/events"))
    for labels in (["happy"], []):
        web.send_frame(*labels)
        jsonschema.validate(next(stream)["data"], event_schema)
        jsonschema.validate(web.send_request("/api/state").json, state_schema)
    for schema, invalid_fields in ((event_schema, {"emotion": ""}), (state_schema, {"status": "paused"})):
        validator = jsonschema.Draft202012Validator(schema)
        assert validator.is_valid(schema["examples"][0])
        assert not validator.is_valid(schema["examples"][0] | invalid_fields)


def test_event_stream_starts_from_now_and_resumes_from_last_event_id(web):
    web.send_frame("neutral")
    stream = parse_sse_messages(web.open_response("/api/events"))
    web.send_frame("happy")
    first_message = next(stream)
    assert [first_message["data"][key] for key in ("previous", "emotion", "seq")] == ["neutral", "happy", 2]
    web.send_frame("sad")
    web.send_frame()
    resumed_stream = parse_sse_messages(
        web.open_response("/api/events", headers={"Last-Event-ID": first_message["id"]})
    )
    assert [next(resumed_stream)["data"]["emotion"] for _ in range(2)] == ["sad", "absent"]
    unknown_id_stream = parse_sse_messages(
        web.open_response("/api/events", headers={"Last-Event-ID": "0123abcd-2"})
    )
    assert next(unknown_id_stream)["data"]["seq"] == 1


def test_stalled_stream_is_closed_without_delaying_others(web, monkeypatch):
    monkeypatch.setattr(sse, "LIVE_INTERVAL_SECONDS", 0.005)
    monkeypatch.setattr(stream_connections, "WRITE_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(stream_connections, "MAX_STREAMS", 2)
    stalled_response = web.open_response("/api/live")
    active_stream = parse_sse_messages(web.open_response("/api/events"))
    assert web.open_response("/api/live").status == 503
    received_seqs = []

    def is_stream_accepted():
        web.send_frame(*[("happy", "sad")[len(received_seqs) // 12 % 2]] * 12)
        received_seqs.extend(next(active_stream)["data"]["seq"] for _ in range(12))
        return web.open_response("/api/events").status == 200

    wait_until(is_stream_accepted)
    assert stalled_response.status == 200
    assert received_seqs == list(range(1, len(received_seqs) + 1))


def test_oldest_connection_is_closed_above_limit(web, monkeypatch):
    monkeypatch.setattr("emosense.appliance.web.server.MAX_CONNECTIONS", 1)
    address = "127.0.0.1", web.port
    with (
        socket.create_connection(address, timeout=60) as oldest_connection,
        socket.create_connection(address),
    ):
        assert oldest_connection.recv(1) == b""
    assert web.send_request("/").status == 200


def test_metrics_count_frames_stages_events_and_faults(web):
    assert fetch_metrics(web)["emosense_events_total", "happy"] == 0
    for labels in (["happy"], ["happy"], []):
        web.send_frame(*labels)
    web.service.health.report_fault("broker", EmosenseError("refused"))
    assert "broker" in web.snapshot.state.faults
    samples = fetch_metrics(web)
    assert samples["emosense_frames_total",] == samples["emosense_stage_seconds_count", "detect"] == 3
    assert samples["emosense_stage_seconds_sum", "total"] == 3 * 0.0004
    assert samples["emosense_events_total", "happy"] == samples["emosense_events_total", "absent"] == 1
    assert (
        samples["emosense_face_seconds_total", "happy"] > samples["emosense_face_seconds_total", "sad"] == 0
    )
    assert (samples["emosense_faults_total", "broker"], samples["emosense_healthy", "broker"]) == (1, 0)
    assert (samples["emosense_status", "ok"], samples["emosense_events_waiting",]) == (1, 2)


def test_invalid_query_erases_no_totals(start_web):
    web = start_web(history={"days": 2})
    web.send_frame("happy")
    for query in ("by=week", "before=2027-01-01", "to=2020-01-01"):
        assert web.send_request(f"/api/totals?{query}", "DELETE").status == 400
    assert sum(row["visits"] for row in web.send_request("/api/totals").json) == 1


def test_histograms_have_documented_buckets(web):
    web.send_frame()
    samples = fetch_metrics(web)
    bounds = "0.0001 0.00025 0.0005 0.001 0.0025 0.005 0.01 0.025 0.05 0.1 0.25 1.0 +Inf"
    assert " ".join(key[1] for key in samples if key[0] == "emosense_delay_seconds_bucket") == bounds
    assert samples["emosense_stage_seconds_bucket", "0.00025", "total"] == 0
    assert samples["emosense_stage_seconds_bucket", "0.0005", "total"] == 1
    assert not any(name.endswith("_created") for name, *_ in samples)


@pytest.mark.parametrize(
    ("changes", "expected_status", "expected_header"),
    [
        ({"mqtt": {"port": 0}}, 400, "mqtt.port"),
        ({"leds": {"rgb": [5, 6, 99]}}, 400, "leds.rgb"),
        ({"camera": {"source": "/videos/clip.mp4"}}, 403, "camera.source"),
        ({"mqtt": {"€" * 1000: 1}}, 400, None),  # exceeds MAX_HEADER_BYTES when percent-encoded
    ],
)
def test_settings_error_has_setting_keys_header(web, changes, expected_status, expected_header):
    response = web.send_request("/api/settings", "PATCH", changes)
    assert (response.status, response.headers["Emosense-Setting-Keys"]) == (expected_status, expected_header)
    assert response.json.keys() == {"error"}


def test_blocked_command_does_not_stall_other_requests(web, monkeypatch):
    is_started, is_released = threading.Event(), threading.Event()

    def block_command(_is_paused):
        is_started.set()
        is_released.wait()

    monkeypatch.setattr(web.service.pause_control, "set_paused", block_command)
    with ThreadPoolExecutor() as executor:
        pause_response = executor.submit(web.open_response, "/api/pause", "POST", {"paused": True})
        try:
            wait_until(is_started.is_set)
            for route in ("/api/state", "/api/settings", "/api/teach", "/metrics"):
                assert web.send_request(route).status == 200
        finally:
            is_released.set()
    assert pause_response.result().status == 200


def test_invalid_requests_are_rejected_without_side_effects(web):
    for route, body, status, expected_text in (
        ("/api/pause", "{", 400, "invalid request body"),
        ("/api/pause", b'{"\xff": 1}', 400, "invalid request body"),
        ("/api/pause", {"pause": True}, 400, "pause"),
        ("/api/zones", {"zones": [[0, 0, 2, 1]]}, 400, "from 0 to 1"),
        ("/api/zones", '{"zones": ' + "[" * 20_000, 400, "invalid request body"),
        ("/api/zones", " " * 70_000, 413, "65536"),
        ("/api/teach/record", {"label": "happy"}, 409, "starting"),
        ("/api/state", {}, 405, "Not Allowed"),
    ):
        response = web.send_request(route, "POST", body)
        assert (response.status, expected_text in response.json["error"]) == (status, True), response
    assert web.send_request("/api/history?minutes=7").json == {"error": "minutes must be 5 or 60, got '7'"}
    assert web.send_request("/page/../auth.py").status == 404
    assert (web.snapshot.pause.is_paused, web.snapshot.zones) == (False, ())


def test_preview_is_disabled_by_default(web):
    web.send_frame("happy")
    assert web.send_request("/api/preview").status == 404
    assert not web.snapshot.is_preview_open


def test_preview_sets_indicator_and_ends_on_pause(start_web, monkeypatch):
    monkeypatch.setattr(preview, "INDICATOR_HOLD_SECONDS", 0)
    web, indicator_values = start_web(web={"preview": True}), []
    web.service.bus.subscribe_changes(
        lambda: indicator_values.append(web.service.get_snapshot().is_preview_open)
    )
    web.send_frame()
    stream = web.open_response("/api/preview")
    wait_until(lambda: web.send_frame(pixels=np.full((240, 320), 200, np.uint8)) or True in indicator_values)
    assert stream.readline() == b"--picture\r\n"
    part_headers = http.client.parse_headers(stream)
    image = Image.open(io.BytesIO(stream.read(int(part_headers["Content-Length"]))))
    assert (image.size, image.getpixel((9, 9))) == ((320, 240), 200)
    wait_until(lambda: not web.snapshot.is_preview_open)
    web.service.pause_control.set_paused(True)
    assert stream.read().endswith(b"--picture\r\n")
    assert web.send_request("/api/preview").status == 503


def test_port_in_use_is_recoverable_fault_and_control_socket_works(start_web):
    with socket.create_server(("127.0.0.1", 0)) as occupying_socket:
        web = start_web(web={"port": occupying_socket.getsockname()[1]})
        assert "Address already in use" in client.DaemonClient().get("/api/state")["faults"]["web"]
    wait_until(lambda: web.snapshot.health["web"].ok)
    assert web.send_request("/").status == 200


def test_control_socket_works_with_long_state_directory_path(start_web, tmp_path, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path / ("long" * 40)))
    start_web()
    assert client.DaemonClient().get("/api/state")["device"] == "hall"


def test_second_server_does_not_replace_control_socket(start_web):
    start_web()
    second_web = start_web(device={"id": "second"})
    assert "another sensor" in second_web.snapshot.state.faults["control"]
    second_web.stop_server()
    assert client.DaemonClient().get("/api/state")["device"] == "hall"


def test_server_restarts_do_not_leak_routes(web):
    def count_routes():
        gc.collect()
        return sum(type(instance) is ResourceRoute for instance in gc.get_objects())

    initial_route_count = count_routes()
    for _ in range(2):
        assert web.send_request("/healthz").status == 503
        web.stop_server()
        web.start_server()
        wait_until(lambda: is_listening(web.port))
    assert count_routes() <= initial_route_count
