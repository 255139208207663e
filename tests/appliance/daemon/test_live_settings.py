"""Settings that change while the real daemon runs."""

import json
import urllib.error
from contextlib import closing

import pytest

from tests.support.broker import Broker

# Removes the harness's `--set` options for these keys, which would lock them.
UNLOCKED_SETTINGS = dict.fromkeys(("camera.source", "mqtt.host", "mqtt.port"))


def test_camera_detector_led_and_broker_settings_apply_without_restart_or_event_loss(
    start_daemon, broker, camera, tmp_path
):
    camera.show_portraits("happy")
    subscriber = broker.subscribe()
    sensor = start_daemon(UNLOCKED_SETTINGS, camera=camera, pins=True, text='mqtt.host = ""\n')
    boot = sensor.wait_for_state(emotion="happy")["boot"]
    sensor.change_settings(mqtt={"host": "127.0.0.1", "port": broker.port}, leds={"rgb": [5, 6, 13]})
    subscriber.wait_for_payload("/state", emotion="happy")
    sensor.wait_until(lambda: 6 in sensor.get_lit_pins() and 27 not in sensor.get_lit_pins())

    original_pid = camera.get_owner_pid()
    sensor.change_settings(camera={"fps": 30}, tracking={"hold": 0.3}, device={"name": "Hall"})
    sensor.wait_until(lambda: camera.get_owner_pid() not in (None, original_pid))
    sensor.wait_for_frames(10)
    sensor.wait_until(lambda: subscriber.get_last_payload("/config")["device"]["name"] == "Hall")
    with closing(Broker(tmp_path / "second")) as stopped_broker:
        sensor.change_settings(mqtt={"port": stopped_broker.port}, detector={"min_face": 300})
        sensor.wait_until(lambda: subscriber.get_last_payload("/availability") == "offline")
        sensor.wait_for_state(faces=0)
        sensor.change_settings(mqtt={"port": broker.port})
    departure = subscriber.wait_for_payload("/event", emotion="absent")
    assert (departure["boot"], departure["seq"], departure["face"], departure["previous"]) == (
        boot,
        2,
        1,
        "happy",
    )

    sensor.change_settings(camera={"source": "demo"}, home_assistant={"discovery": False})
    sensor.wait_for_state(demo=True, status="ok")
    sensor.wait_until(lambda: subscriber.get_last_payload("/config") == "" and not camera.get_owner_pid())
    assert sensor.config_path.read_text() == 'mqtt.host = ""\n'


def test_mqtt_may_change_only_the_home_assistant_settings(start_daemon, broker):
    subscriber = broker.subscribe()
    sensor = start_daemon({"tracking.hold": 1}, broker=broker)
    entities = subscriber.wait_for_payload("/config")["components"]
    assert "rotation" in entities and "hold" not in entities
    subscriber.wait_for_payload("/settings")
    for change in (
        '{"history": {"days": 9}}',
        '{"tracking": {"hold": 2}}',
        "[",
        '{"camera": {"rotation": 180}}',
    ):
        subscriber.publish("emosense/test/settings/set", change)
    subscriber.wait_for_payload(
        "test/settings", camera={"rotation": 180, "mirror": False}, tracking={"hold": 1}
    )
    sensor.wait_until(lambda: sensor.log.count("was refused") == 3)


def test_totals_survive_a_restart_and_are_served_as_json_and_csv(start_daemon, camera):
    sensor = start_daemon({"tracking.gap": 0.2}, camera=camera)
    sensor.change_settings(history={"days": 7})
    camera.show_portraits("happy", "neutral")
    sensor.wait_for_state(showing={"happy": 1, "neutral": 1})
    camera.show_portraits()
    sensor.wait_for_state(faces=0)
    sensor.stop()
    sensor.start().get_state()
    rows = json.loads(sensor.get("/api/totals?by=day&from=2020-01-01T00:00+01:00&to=2999-01-01"))
    assert [sum(row[column] for row in rows) for column in ("visits", "smiling_visits")] == [2, 1]
    assert sensor.get("/api/totals.csv").splitlines()[0].split(",") == list(rows[0])
    assert sensor.get("/api/totals?to=2020-01-01") == "[]"
    for query in ("by=week", "from=yesterday", "form=2027-01-01"):
        with pytest.raises(urllib.error.HTTPError, match="400"):
            sensor.get(f"/api/totals?{query}")
    assert sensor.post("/api/totals", {}, "DELETE")[0]["visits"] == 0
