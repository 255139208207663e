"""The daemon, Mosquitto and the real Home Assistant, with the recipes from docs/recipes."""

import json
import os
import subprocess
import threading
from itertools import permutations
from pathlib import Path

import pytest

from tests.appliance.daemon.test_daemon import RECIPES_DIRECTORY, write_relabeled_model
from tests.support.fake_camera import make_scene, write_clip
from tests.support.polling import wait_until
from tests.support.result_factory import make_attentive_face, make_frame_result
from tests.support.service_harness import run_mqtt_service

KITCHEN_SETTINGS = {"device.id": "kitchen"}
pytestmark = pytest.mark.timeout(900)


class HomeAssistant:
    def __init__(self, config_directory, broker):
        config_directory.mkdir()
        (config_directory / "configuration.yaml").touch()
        self.log_path = config_directory / "log"
        driver = Path(__file__).with_name("hass.py")
        self._command = [
            os.environ["HASS_PYTHON"],
            "-I",
            driver,
            config_directory,
            str(broker.port),
            *RECIPES_DIRECTORY.glob("*.yaml"),
        ]
        self.calls = []

    def start(self):
        self.states, self.attributes = {}, {}
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(
                self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
            )
        threading.Thread(target=self._read_records, args=[self.process.stdout], daemon=True).start()
        return self

    def stop(self):
        self.process.stdin.close()
        self.process.wait(120)

    def call_service(self, command):
        print(command, file=self.process.stdin, flush=True)

    def get_service_calls(self, service):
        return [call["data"] for call in self.calls if call["service"] == service]

    def get_notifications(self):
        return self.get_service_calls("persistent_notification.create")

    def wait_for_states(self, **expected):
        """Wait until each entity, keyed by the suffix of its id, has the `expected` state."""
        wait_until(
            lambda: all(self.states.get(key) == state for key, state in expected.items()),
            180,
            self._describe_state,
        )

    def _describe_state(self):
        return f"{self.states}\n{self.log_path.read_text()[-3000:]}"

    def _read_records(self, stream):
        for record in map(json.loads, stream):
            if "service" in record:
                self.calls.append(record)
            else:
                key = record["entity"].partition(".emosense_kitchen_")[2]
                self.attributes[key], self.states[key] = record["attributes"], record["state"]


@pytest.fixture
def home_assistant(tmp_path, broker):
    home_assistant = HomeAssistant(tmp_path / "home_assistant", broker).start()
    yield home_assistant
    home_assistant.process.kill()
    logged_errors = [
        line
        for line in home_assistant.log_path.read_text().splitlines()
        if "emosense" in line or "emplate" in line
    ]
    assert logged_errors == []


def test_entities_are_discovered_track_state_and_are_removed_with_their_label(
    home_assistant, start_daemon, broker, camera, tmp_path
):
    model = write_relabeled_model(tmp_path / "custom.npz", happy='l\'été {{ "1" }}', fear="wink")
    daemon = start_daemon(KITCHEN_SETTINGS | {"model.name": model}, broker=broker, camera=camera)
    home_assistant.wait_for_states(
        status="ok", expression="absent", faces="0", occupancy="off", confidence="unknown", anyone_wink="off"
    )
    camera.show_portraits("happy")
    home_assistant.wait_for_states(
        expression='l\'été {{ "1" }}', faces="1", occupancy="on", pause="off", dropped_events="0"
    )
    assert [state for key, state in home_assistant.states.items() if key.startswith("anyone_l_t_")] == ["on"]
    assert 50 < float(home_assistant.states["confidence"]) <= 100

    home_assistant.call_service("switch turn_on switch.emosense_kitchen_pause")
    home_assistant.wait_for_states(
        pause="on", status="paused", occupancy="unknown", expression="unknown", faces="unknown"
    )
    camera.set_failure_mode("missing")
    home_assistant.call_service("switch turn_off switch.emosense_kitchen_pause")
    home_assistant.wait_for_states(
        pause="off", status="camera_down", problem="on", occupancy="unknown", anyone_sad="unknown"
    )
    daemon.kill()
    home_assistant.wait_for_states(status="unavailable", occupancy="unavailable")

    camera.set_failure_mode("none")
    daemon.settings["model.name"] = "default"
    daemon.start()
    home_assistant.wait_for_states(expression="happy", anyone_happy="on", anyone_wink=None)
    wait_until(lambda: home_assistant.states["frame_rate"] != "unknown")


def test_gestures_and_attention_reach_their_entities(home_assistant, broker, state_directory):
    with run_mqtt_service(broker, "kitchen") as harness:
        harness.handle_frame(make_frame_result(0))
        home_assistant.wait_for_states(
            speaking="off", left_eye_closed="off", distance="unknown", gesture="unknown"
        )

        for timestamp in 1, 2:
            face = make_attentive_face(speaking=True, cues=[0, 0, 0, 0, 0, 0.9, 0])
            harness.handle_frame(make_frame_result(timestamp, face))
        home_assistant.wait_for_states(speaking="on", left_eye_closed="on", right_eye_closed="off")
        home_assistant.wait_for_states(distance="0.8", present_time="12", facing_time="9", valence="0.6")

        small_face = make_attentive_face(2, gestures=["nod"], cues=[0, 0, 0, 0, None, None, None])
        harness.handle_frame(make_frame_result(3, small_face))
        home_assistant.wait_for_states(eyes_closed="unknown", left_eye_closed="unknown", smile="off")
        wait_until(
            lambda: {"event_type": "nod", "face": 2}.items() <= home_assistant.attributes["gesture"].items()
        )

        harness.service.pause_control.set_paused(True)
        home_assistant.wait_for_states(speaking="unknown", distance="unknown", present_time="unknown")


def test_control_entities_change_settings_and_track_runtime_overrides(home_assistant, start_daemon, broker):
    daemon = start_daemon(KITCHEN_SETTINGS, broker=broker)
    home_assistant.wait_for_states(rotation="0", mirror="off", min_face="40")
    home_assistant.call_service("select select_option select.emosense_kitchen_rotation option=180")
    home_assistant.call_service("switch turn_on switch.emosense_kitchen_mirror")
    home_assistant.call_service("number set_value number.emosense_kitchen_min_face value=90")
    home_assistant.call_service("number set_value number.emosense_kitchen_hold value=0.75")
    home_assistant.wait_for_states(rotation="180", mirror="on", min_face="90", hold="0.75")
    assert daemon.change_settings(camera={"mirror": False})["camera"]["rotation"] == 180
    home_assistant.wait_for_states(mirror="off")


def test_lamp_automation_fires_once_for_two_second_smile_and_never_for_one_second(
    home_assistant, start_daemon, broker, tmp_path
):
    both_neutral, left_happy, right_happy = (
        make_scene("neutral", "neutral"),
        make_scene("happy", "neutral"),
        make_scene("neutral", "happy"),
    )
    short_smiles = [
        (left_happy, 1),
        (both_neutral, 2),
        (right_happy, 1),
        (both_neutral, 2),
        (right_happy, 1),
        (make_scene("neutral"), 3),
    ]
    long_smiles = [(left_happy, 2), (both_neutral, 2), (right_happy, 2), (both_neutral, 2), (right_happy, 5)]
    daemon = start_daemon(KITCHEN_SETTINGS | {"camera.source": tmp_path / "smiles.avi"}, broker=broker)
    for segments, expected_lamp_count in [(short_smiles, 0), (long_smiles, 3)]:
        home_assistant.wait_for_states(status="camera_down")
        write_clip(
            tmp_path / "partial.avi", (both_neutral, 3), *segments, (both_neutral, 2), (make_scene(), 20)
        ).rename(tmp_path / "smiles.avi")
        home_assistant.calls.clear()
        home_assistant.wait_for_states(faces="2")
        home_assistant.wait_for_states(faces="0")
        assert home_assistant.get_notifications().count({"message": "Kitchen: happy"}) == 3, daemon.log
        assert len(home_assistant.get_service_calls("light.turn_on")) == expected_lamp_count, daemon.log
        (tmp_path / "smiles.avi").unlink()


def test_restarts_in_any_order_restore_state_without_repeating_triggers(
    home_assistant, start_daemon, broker, camera
):
    daemon = start_daemon(KITCHEN_SETTINGS, broker=broker, camera=camera)
    stop_and_start = {
        "broker": (lambda: broker.stop(clear_persistence=should_clear_persistence), broker.start),
        "home_assistant": (home_assistant.stop, home_assistant.start),
        "daemon": (daemon.stop, daemon.start),
    }
    home_assistant.wait_for_states(faces="0")
    visit_count = 0
    for visit_count, order in enumerate(permutations(stop_and_start), 1):
        should_clear_persistence = visit_count % 2
        camera.show_portraits("happy")
        home_assistant.wait_for_states(expression="happy", anyone_happy="on", occupancy="on")
        wait_until(lambda expected=visit_count: len(home_assistant.get_notifications()) >= expected)
        for name in order:
            stop_and_start[name][0]()
            if name == "daemon":
                camera.show_portraits()  # so the state that the broker may have retained is stale
        for name in order:
            stop_and_start[name][1]()
        home_assistant.wait_for_states(
            expression="absent", anyone_happy="off", occupancy="off", faces="0", status="ok"
        )
    assert home_assistant.get_notifications() == [{"message": "Kitchen: happy"}] * visit_count
