"""End-to-end tests of the daemon, through its public interfaces."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from emosense.firmware.capture.demo import compose_frame
from emosense.models.classification.model_file import write_model_file
from emosense.models.loader import load_model
from tests.support.polling import wait_until
from tests.support.synthetic_faces import make_expression_face, make_neutral_face

RECIPES_DIRECTORY = Path(__file__).parents[3] / "docs/recipes"
GREEN_PIN, STATUS_PIN = 27, 23


def write_relabeled_model(path, **new_labels):
    """Write the default model with labels renamed, because the portraits show only two expressions."""
    file = load_model("default").file
    labels = tuple(new_labels.get(label, label) for label in file.labels)
    write_model_file(file._replace(labels=labels), path)
    return path


def test_clip_events_reach_the_broker_the_leds_and_the_web_ui(start_daemon, broker, clip):
    subscriber = broker.subscribe()
    sensor = start_daemon({"camera.source": clip}, broker=broker, pins=True)
    sensor.wait_until(lambda: sensor.get_lit_pins() == {GREEN_PIN, STATUS_PIN})
    assert sensor.wait_for_state(emotion="happy")["expressions"] == {"happy": 1}
    assert "<title>" in sensor.get("/")
    subscriber.wait_for_payload("/event", emotion="absent")
    sensor.wait_until(lambda: sensor.get_lit_pins() == {STATUS_PIN})
    sensor.stop()

    arrival, departure = subscriber.get_payloads("emosense/test/event")[:2]
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", arrival.pop("time"))
    assert arrival.pop("confidence") > 0.5
    assert arrival.pop("boot") == departure["boot"]
    assert arrival == {
        "device": "test",
        "seq": 1,
        "face": 1,
        "emotion": "happy",
        "previous": "absent",
        "emoticon": ":)",
    }
    assert (departure["seq"], departure["face"], departure["previous"]) == (2, 1, "happy")
    assert subscriber.get_payloads("/trigger")[0]["event_type"] == "happy"
    topics = [message.topic.rpartition("/")[2] for message in subscriber.messages]
    assert topics[:5] == ["config", "settings", "state", "diagnostics", "availability"]
    wait_until(lambda: subscriber.get_payloads("/availability") == ["online", "offline"])
    assert sensor.get_lit_pins() == set()
    # The database records that the broker has answered.
    assert [path.name for path in sensor.state_directory.iterdir()] == ["outbox.db"]
    late_subscriber = broker.subscribe()
    wait_until(lambda: len(late_subscriber.messages) >= 5)
    assert {message.topic.rpartition("/")[2] for message in late_subscriber.messages} == set(topics[:5])


@pytest.mark.parametrize(("options", "status"), [([], "ok"), (["--no-demo"], "camera_down")])
@pytest.mark.skipif(os.path.lexists("/dev/video0"), reason="this machine has a camera")
def test_missing_camera_broker_and_gpio_are_each_logged_once(
    start_daemon, idle_broker, camera, options, status
):
    camera.set_failure_mode("missing")
    sensor = start_daemon({"camera.source": "auto"}, broker=idle_broker, camera=camera, options=options)
    assert sensor.wait_for_state(status=status)["demo"] == (status == "ok")
    sensor.wait_for_fault("broker")
    sensor.wait_until(lambda: "leds" in sensor.get_state()["health"])
    sensor.stop()
    assert [sensor.log.count(message) for message in ("no broker", "no GPIO", "Traceback")] == [1, 1, 0]
    assert ("DEMO" in sensor.log) == (status == "ok")


def test_every_pause_method_closes_the_camera_and_the_pause_survives_a_crash(start_daemon, broker, camera):
    camera.show_portraits("happy")
    subscriber = broker.subscribe()
    subscriber.publish("emosense/test/pause/set", "ON", retain=True)
    sensor = start_daemon({"button.pin": 5}, broker=broker, camera=camera, pins=True)
    pause_methods = [
        lambda paused: sensor.post("/api/pause", {"paused": paused}),
        lambda paused: subscriber.publish("emosense/test/pause/set", "ON" if paused else "OFF"),
        lambda paused: sensor.run_cli("pause" if paused else "resume").check_returncode(),
        lambda paused: sensor.inject_fault("press 5"),
    ]
    sensor.get_state()
    for set_paused in pause_methods:
        subscriber.wait_for_payload("/state", status="ok", emotion="happy")
        set_paused(True)
        subscriber.wait_for_payload("/state", status="paused", faces=None, emotion=None)
        sensor.wait_until(lambda: camera.get_owner_pid() is None and GREEN_PIN not in sensor.get_lit_pins())
        set_paused(False)
    subscriber.wait_for_payload("/state", status="ok", emotion="happy")
    assert {event["emotion"] for event in subscriber.get_payloads("/event")} == {"happy"}

    sensor.post("/api/pause", {"paused": True})
    sensor.kill()
    wait_until(lambda: subscriber.get_last_payload("/availability") == "offline")
    subscriber.publish("emosense/test/pause/set", "OFF", retain=True)
    sensor.start()
    wait_until(lambda: subscriber.get_last_payload("/availability") == "online")
    subscriber.publish("emosense/test/pause/set", "invalid")
    sensor.wait_until(lambda: "takes ON or OFF" in sensor.log)
    assert sensor.get_state()["status"] == "paused"
    assert (sensor.get_frame_count(), camera.get_owner_pid()) == (0, None)


def test_pause_closes_a_blocked_camera(start_daemon, camera):
    sensor = start_daemon(camera=camera)
    sensor.wait_for_state(status="ok")
    camera.set_failure_mode("blocking")
    sensor.wait_for_state(status="camera_down")
    assert sensor.post("/api/pause", {"paused": True})["status"] == "paused"
    sensor.wait_until(lambda: sensor.get_state()["health"]["camera"]["detail"] == "closed while paused")
    assert camera.get_owner_pid() is None and (sensor.state_directory / "paused").exists()


def test_zones_apply_at_once_and_are_saved_outside_the_settings_file(start_daemon, camera):
    camera.show_portraits("happy", "happy")
    sensor = start_daemon({"camera.fps": 60}, camera=camera)
    sensor.wait_for_state(faces=2)
    sensor.post("/api/zones", {"zones": [[0.5, 0, 0.5, 1]]})
    sensor.wait_for_state(faces=1)
    sensor.stop()
    sensor.settings["detector.ignore"] = [[0, 0, 0.5, 1]]
    sensor.start().wait_for_frames(40)
    assert sensor.get_state()["faces"] == 0
    assert sensor.config_path.read_text() == ""


def test_systemd_receives_readiness_status_and_watchdog_pings_without_a_camera(start_daemon):
    socket_name = f"emosense-test-{os.urandom(8).hex()}"
    expected_status = "STATUS=camera_down: gone.avi: no such video file"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{socket_name}")
        systemd.settimeout(60)
        sensor = start_daemon(
            {"camera.source": "gone.avi"}, env={"NOTIFY_SOCKET": f"@{socket_name}", "WATCHDOG_USEC": "400000"}
        )
        messages = []
        while not {"READY=1", expected_status} <= set(messages) or messages.count("WATCHDOG=1") < 4:
            messages.append(systemd.recv(4096).decode())
    assert json.loads(sensor.get("/api/state"))["status"] == "camera_down"


def test_custom_label_reaches_every_output_and_is_removed_with_its_model(
    start_daemon, broker, camera, tmp_path
):
    camera.show_portraits("happy")
    subscriber = broker.subscribe()
    model = write_relabeled_model(tmp_path / "custom.npz", happy="grin")
    sensor = start_daemon(
        {"model.name": model, "leds.mode": "each", "leds.pins": "{grin = 6}"},
        broker=broker,
        camera=camera,
        pins=True,
    )
    assert subscriber.wait_for_payload("/event", emotion="grin")["emoticon"] == ":grin:"
    assert "anyone_grin" in subscriber.get_last_payload("/config")["components"]
    sensor.wait_until(lambda: 6 in sensor.get_lit_pins())
    sensor.stop()
    sensor.settings["model.name"] = "default"
    sensor.start()

    def get_entity_history():
        return [config["components"].get("anyone_grin") for config in subscriber.get_payloads("/config")]

    wait_until(lambda: get_entity_history()[-2:] == [{"platform": "binary_sensor"}, None])


def test_music_recipe_plays_once_on_a_sad_face(start_daemon, camera, tmp_path):
    calls_path = tmp_path / "played"
    (tmp_path / "mpc").write_text(f'#!/bin/sh\necho "$@" >> {calls_path}\n')
    (tmp_path / "mpc").chmod(0o755)
    camera.show_portraits("happy")
    model = write_relabeled_model(tmp_path / "sad.npz", happy="sad", sad="happy")
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    sensor = start_daemon(
        {"model.name": model}, camera=camera, env=env, options=[f"--config={RECIPES_DIRECTORY}/music.toml"]
    )
    sensor.wait_until(lambda: calls_path.exists() and calls_path.read_text())
    sensor.wait_for_frames(5)
    assert calls_path.read_text() == "play\n"


def test_brow_switch_recipe_releases_every_key_press(start_daemon, camera, tmp_path):
    keys_path = tmp_path / "keys"
    keys_path.touch()
    (tmp_path / "xdotool").write_text(f'#!/bin/sh\necho "$1" >> {keys_path}\n')
    (tmp_path / "xdotool").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    sensor = start_daemon(camera=camera, env=env, options=[f"--config={RECIPES_DIRECTORY}/brow-switch.toml"])
    neutral_image, brows_raised_image = (
        compose_frame([(face, 200, 150)])
        for face in (make_neutral_face(4), make_expression_face("surprise", 4))
    )
    release_causes = [
        lambda: camera.show_image(neutral_image),
        lambda: sensor.post("/api/pause", {"paused": True}),
        lambda: (sensor.kill(), camera.show_image(neutral_image), sensor.start()),
        sensor.stop,
    ]
    for press_count, cause_release in enumerate(release_causes, 1):
        camera.show_image(neutral_image)
        sensor.get_state()
        sensor.post("/api/pause", {"paused": False})
        sensor.wait_for_frames(25)
        camera.show_image(brows_raised_image)
        sensor.wait_until(lambda: keys_path.read_text().endswith("keydown\n"))
        cause_release()
        sensor.wait_until(lambda: keys_path.read_text().endswith("keyup\n"))
        assert keys_path.read_text().split()[-2 * press_count :] == ["keydown", "keyup"] * press_count


def test_chat_recipe_appends_the_emoticon(start_daemon, broker, camera):
    command = [sys.executable, RECIPES_DIRECTORY / "chat.py", f"127.0.0.1:{broker.port}", "test", "me"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as chat:
        assert chat.stdout.readline() == "* you are in chat/lobby\n"
        camera.show_portraits("happy")
        start_daemon(broker=broker, camera=camera)
        assert chat.stdout.readline() == "* you look happy\n"
        print("good morning", file=chat.stdin, flush=True)
        assert chat.stdout.readline() == "<me> good morning :)\n"


@pytest.mark.skipif(os.path.lexists("/dev/video0"), reason="this machine has a camera")
def test_demo_fallback_triggers_nothing_and_ends_when_a_camera_appears(
    start_daemon, broker, camera, tmp_path
):
    marker_path, subscriber = tmp_path / "fired", broker.subscribe()
    rule = f'[{{expression="happy", hold=0, command=["touch", "{marker_path}"]}}]'
    camera.set_failure_mode("missing")
    camera.show_portraits("happy")
    sensor = start_daemon({"camera.source": "auto", "actions": rule}, broker=broker, camera=camera)
    sensor.wait_for_state(emotion="happy", demo=True)
    sensor.wait_for_frames(10)
    state = sensor.get_state()
    assert "no camera is connected" in state["cause"] and "camera" in state["faults"]
    assert (subscriber.get_payloads("/event"), marker_path.exists()) == ([], False)
    entity = subscriber.wait_for_payload("/config")["components"]["anyone_happy"]
    assert "not value_json.cause" in entity["value_template"]

    camera.set_failure_mode("none")
    assert "camera" not in sensor.wait_for_state(demo=False, emotion="happy", cause=None)["faults"]
    assert "demo" not in subscriber.wait_for_payload("/trigger", event_type="happy")
    assert [(event["seq"], "demo" in event) for event in subscriber.get_payloads("/event")][:1] == [
        (1, False)
    ]
    sensor.wait_until(marker_path.exists)


def test_configured_demo_is_flagged_and_publishes_triggers(start_daemon, broker):
    subscriber = broker.subscribe()
    start_daemon(broker=broker)
    assert subscriber.wait_for_payload("/trigger")["demo"] is True
    assert subscriber.wait_for_payload("/event")["demo"] is True


def test_second_daemon_on_one_state_directory_is_rejected(start_daemon):
    first = start_daemon()
    first.get_state()
    second = subprocess.run(
        first.build_command("run"), env=first.env, input="", capture_output=True, text=True, timeout=60
    )
    assert second.returncode == 1
    assert f"the sensor test (process {first.process.pid})" in second.stderr
    assert "STATE_DIRECTORY" in second.stderr
    first.kill()
    (temporary_file := first.state_directory / ".0123456789ab.part").touch()
    assert first.start().wait_for_state(status="ok") and not temporary_file.exists()


def test_duplicate_device_id_is_reported_by_both_daemons(start_daemon, broker, tmp_path):
    sensors = [
        start_daemon(broker=broker),
        start_daemon(broker=broker, env={"STATE_DIRECTORY": str(tmp_path / "other")}),
    ]
    for sensor in sensors:
        sensor.wait_until(
            lambda sensor=sensor: "same device.id, test" in sensor.get_state()["faults"].get("broker", "")
        )


def test_pause_queued_at_the_broker_applies_before_the_first_frame(start_daemon, broker, camera):
    subscriber, topic = broker.subscribe(), "emosense/test/pause/set"
    camera.show_portraits("happy")
    sensor = start_daemon(broker=broker, camera=camera)

    def restart_with_commands(*commands, retain=False):
        """Publish `commands` while the daemon is stopped, restart it, and return its status."""
        wait_until(lambda: subscriber.get_last_payload("/availability") == "online")
        sensor.stop()
        wait_until(lambda: subscriber.get_last_payload("/availability") == "offline")
        for command in commands:
            subscriber.publish(topic, command, retain)
        sensor.start()
        wait_until(lambda: subscriber.get_last_payload("/availability") == "online")
        return sensor.get_state()["status"]

    assert restart_with_commands("ON", retain=True) != "paused"
    assert (restart_with_commands("OFF", "ON"), sensor.get_frame_count()) == ("paused", 0)
    wait_until((sensor.state_directory / "pause-published").exists)
    assert restart_with_commands("OFF") != "paused"


def test_queued_resume_does_not_override_an_unpublished_pause(start_daemon, broker):
    subscriber = broker.subscribe()
    sensor = start_daemon(broker=broker)
    wait_until(lambda: subscriber.get_last_payload("/availability") == "online")
    sensor.get_state()
    broker.stop()
    sensor.post("/api/pause", {"paused": True})
    sensor.kill()
    subscriber = broker.start().subscribe()
    subscriber.publish("emosense/test/pause/set", "OFF")
    sensor.start().wait_until(lambda: "queued resume was ignored" in sensor.log)
    subscriber.wait_for_payload("/state", status="paused")
    subscriber.publish("emosense/test/pause/set", "OFF")
    sensor.wait_for_state(status="ok")
