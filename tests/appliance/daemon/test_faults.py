"""Injects the faults that an unattended sensor can have into the real daemon."""

import json
import resource
import shutil
import signal
import subprocess
import sys
import threading
import urllib.error
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from emosense.appliance.service.outbox import MAX_EVENTS
from emosense.appliance.storage.outbox_store import read_outbox_database
from emosense.firmware.capture.demo import compose_frame, load_portraits
from tests.support.crash_injection import inject_crashes
from tests.support.fake_camera import make_crowd_scene
from tests.support.fault_injection import raise_in_thread
from tests.support.polling import wait_until

GREEN_PIN, STATUS_PIN = 27, 23
OUTBOX_FORMAT_1_SAMPLE = json.loads((Path(__file__).parents[1] / "service/samples/outbox-1.json").read_text())
LOW_LATENCY_SETTINGS = {"tracking.gap": 0.3, "camera.fps": 30}


def is_status_led_blinking_fast(sensor):
    times = [time for pin, _, time in sensor.read_pin_changes() if pin == STATUS_PIN][-5:]
    return len(times) == 5 and all(later - earlier < 0.3 for earlier, later in pairwise(times))


def simulate_visit(sensor, camera):
    """Cause two events: `happy`, then `absent`."""
    camera.show_portraits("happy")
    sensor.wait_for_state(emotion="happy")
    camera.show_portraits()
    sensor.wait_for_state(faces=0)


def test_missing_or_failing_camera_is_reported_and_reopened(start_daemon, broker, camera):
    causes_by_mode = {
        "missing": "no camera is connected",
        "unplugged": "stopped sending frames",
        "blocking": "stopped sending frames",
        "frozen": "repeats one frame",
        "crashing": "crashed",
    }
    camera.set_failure_mode("missing")
    camera.show_portraits("happy")
    subscriber = broker.subscribe()
    sensor = start_daemon({"camera.frozen_after": 0.5}, broker=broker, camera=camera, pins=True)
    for mode, cause in causes_by_mode.items():
        previous_pid, state_count = camera.get_owner_pid(), len(subscriber.get_payloads("/state"))
        camera.set_failure_mode(mode)
        subscriber.wait_for_payload("/state", status="camera_down", faces=None, emotion=None)
        assert any(
            cause in (state["cause"] or "") for state in subscriber.get_payloads("/state")[state_count:]
        )
        assert sensor.wait_for_fault("camera")
        sensor.wait_until(
            lambda: is_status_led_blinking_fast(sensor) and GREEN_PIN not in sensor.get_lit_pins()
        )
        camera.set_failure_mode("none")
        subscriber.wait_for_payload("/state", status="ok", emotion="happy", cause=None)
        assert camera.get_owner_pid() != previous_pid
        assert not Path(f"/proc/{previous_pid}").exists()
    assert {event["emotion"] for event in subscriber.get_payloads("/event")} == {"happy"}


def test_blocked_capture_process_exits_when_the_daemon_is_killed(start_daemon, camera):
    camera.set_failure_mode("blocking")
    sensor = start_daemon(camera=camera)
    stat_path = Path(f"/proc/{wait_until(camera.get_owner_pid)}/stat")
    sensor.kill()
    wait_until(lambda: not stat_path.exists() or ") Z" in stat_path.read_text())


def test_video_file_may_appear_and_disappear(start_daemon, clip, tmp_path):
    path = tmp_path / "later.avi"
    sensor = start_daemon({"camera.source": path})
    assert sensor.wait_for_state(status="camera_down")["cause"] == f"{path}: no such video file"
    shutil.copy(clip, tmp_path / "partial").rename(path)
    sensor.wait_for_state(emotion="happy")
    path.unlink()
    sensor.wait_for_state(status="camera_down")


def test_outbox_retains_events_through_a_broker_outage_a_rejected_login_and_a_restart(
    start_daemon, idle_broker, camera
):
    broker, users = idle_broker, {"reader": "r", "test": "right"}
    sensor = start_daemon(
        LOW_LATENCY_SETTINGS | {"mqtt.user": "test", "mqtt.password": "hunter2"}, broker=broker, camera=camera
    )
    stored_events = [OUTBOX_FORMAT_1_SAMPLE["events"][0] | {"seq": seq} for seq in range(1, MAX_EVENTS + 1)]
    assert "no broker" in sensor.wait_for_fault("broker")
    sensor.stop()
    assert list(sensor.state_directory.iterdir()) == []
    (sensor.state_directory / "outbox.json").write_text(
        json.dumps(OUTBOX_FORMAT_1_SAMPLE | {"dropped": 0, "events": stored_events})
    )
    sensor.start()
    simulate_visit(sensor, camera)
    assert "being dropped" in sensor.wait_for_fault("outbox")
    subscriber = broker.start("max_queued_messages 0", users=users).subscribe(login=("reader", "r"))
    sensor.wait_until(lambda: "refused the login" in sensor.wait_for_fault("broker"))
    sensor.stop()
    assert "hunter2" not in sensor.log

    sensor.settings["mqtt.password"] = "right"
    sensor.start()
    sensor.wait_until(
        lambda: sum(message.topic.endswith("/event") for message in subscriber.messages) == MAX_EVENTS
    )
    *restored, arrival, departure = subscriber.get_payloads("/event")
    assert restored == [event | {"late": True} for event in stored_events[2:]]
    assert [(event["seq"], event["emotion"]) for event in (arrival, departure)] == [
        (1, "happy"),
        (2, "absent"),
    ]
    assert subscriber.get_payloads("/trigger") == []
    assert subscriber.get_last_payload("/diagnostics")["dropped"] == 2
    sensor.wait_until(lambda: read_outbox_database(sensor.state_directory / "outbox.db")[0] == [])


def test_broker_restart_or_stall_loses_no_event_and_publishes_no_late_trigger(start_daemon, broker, camera):
    subscriber = broker.subscribe()
    sensor = start_daemon(LOW_LATENCY_SETTINGS, broker=broker, camera=camera)
    subscriber.wait_for_payload("/state", status="ok")
    broker.stop()
    simulate_visit(sensor, camera)
    broker.start()
    subscriber.wait_for_payload("/event", seq=2)
    sensor.wait_until(lambda: "broker" not in sensor.get_state()["faults"])

    broker.process.send_signal(signal.SIGSTOP)
    simulate_visit(sensor, camera)
    assert "does not answer" in sensor.wait_for_fault("broker")
    sensor.wait_for_frames(45)
    broker.process.send_signal(signal.SIGCONT)
    subscriber.wait_for_payload("/event", seq=4, late=True)
    camera.show_portraits("happy")
    subscriber.wait_for_payload("/trigger", seq=5)
    assert list(dict.fromkeys(event["seq"] for event in subscriber.get_payloads("/event"))) == [1, 2, 3, 4, 5]
    assert not {3, 4} & {trigger["seq"] for trigger in subscriber.get_payloads("/trigger")}
    assert subscriber.get_last_payload("/availability") == "online"


def test_wall_clock_jump_affects_only_event_times(start_daemon, broker, camera, tmp_path):
    marker_path = tmp_path / "fired"
    rule = f'{{expression="happy", hold=0, cooldown=600, command=["sh", "-c", "echo >> {marker_path}"]}}'
    long_hold_rule = f'{{expression="happy", hold=600, command=["rm", "{marker_path}"]}}'
    subscriber = broker.subscribe()
    camera.show_portraits("happy")
    sensor = start_daemon(
        LOW_LATENCY_SETTINGS | {"actions": f"[{rule}, {long_hold_rule}]"}, broker=broker, camera=camera
    )
    sensor.wait_until(marker_path.exists)
    subscriber.wait_for_payload("/event")
    for shift_seconds in (86_400, -3 * 86_400):
        sensor.inject_fault(f"jump {shift_seconds}")
        sensor.wait_for_frames(5)
        simulate_visit(sensor, camera)
    subscriber.wait_for_payload("/trigger", seq=4)
    events, now = subscriber.get_payloads("/event"), datetime.now(UTC)
    days = [round((datetime.fromisoformat(event["time"]) - now).total_seconds() / 86_400) for event in events]
    assert days == [0, 1, -2, -2]
    assert not any("late" in event for event in events)
    assert marker_path.read_text() == "\n"
    sensor.inject_fault("unsynchronise")
    assert "not synchronised" in sensor.wait_for_fault("clock")


def test_full_disk_keeps_the_old_file_and_the_save_is_retried(start_daemon):
    sensor = start_daemon()
    sensor.get_state()
    sensor.post("/api/zones", {"zones": [[0, 0, 0.1, 0.1]]})
    zones_path = sensor.state_directory / "zones.json"
    original_contents, original_limits = zones_path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.prlimit(sensor.process.pid, resource.RLIMIT_FSIZE, (10, original_limits[1]))
    for route, body in [("/api/zones", {"zones": []}), ("/api/pause", {"paused": True})]:
        with pytest.raises(urllib.error.HTTPError, match="409"):
            sensor.post(route, body)
    assert "zones.json: cannot be saved" in sensor.wait_for_fault("storage")
    assert (zones_path.read_bytes(), sensor.get_state()["status"]) == (original_contents, "paused")
    assert (sensor.state_directory / "paused").exists()
    resource.prlimit(sensor.process.pid, resource.RLIMIT_FSIZE, original_limits)
    sensor.wait_until(lambda: "storage" not in sensor.get_state()["faults"])
    assert json.loads(zones_path.read_bytes())["zones"] == []

    sensor.kill()
    zones_path.write_bytes(original_contents[:20])
    assert "zones.json.damaged-1" in sensor.start().wait_for_fault("storage")
    assert sensor.get_state()["status"] == "paused"


def test_camera_is_reopened_while_the_disk_is_full(start_daemon, camera):
    sensor = start_daemon(camera=camera)
    sensor.wait_for_state(status="ok")
    _, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.prlimit(sensor.process.pid, resource.RLIMIT_FSIZE, (1, hard_limit))
    camera.set_failure_mode("crashing")
    sensor.wait_for_state(status="camera_down")
    camera.set_failure_mode("none")
    sensor.wait_for_state(status="ok")


def test_gpio_fault_does_not_stop_other_outputs(start_daemon, broker):
    sensor = start_daemon({"button.pin": 5}, broker=broker, env={"GPIOZERO_PIN_FACTORY": "nosuch"})
    assert "GPIO 17 cannot be used" in sensor.wait_for_fault("leds")
    assert "GPIO 5 cannot be used" in sensor.wait_for_fault("button")
    broker.subscribe().wait_for_payload("/event")


def test_leds_off_option_clears_leds_after_a_crash(start_daemon, camera):
    camera.show_portraits("happy")
    sensor = start_daemon(camera=camera, pins=True)
    sensor.wait_until(lambda: GREEN_PIN in sensor.get_lit_pins())
    sensor.kill()
    assert GREEN_PIN in sensor.get_lit_pins()
    subprocess.run(
        [*sensor.build_command("run"), "--leds-off"], env=sensor.env, stdin=subprocess.DEVNULL, check=True
    )
    assert sensor.get_lit_pins() == set()


def test_hung_action_and_failed_threads_are_reported_and_recover(start_daemon, broker, camera, tmp_path):
    hang_once_script = f"[ -e {tmp_path}/hung ] || {{ touch {tmp_path}/hung; sleep 600; }}"
    rule = (
        f'[{{expression="happy", hold=0, cooldown=0, timeout=3, command=["sh", "-c", "{hang_once_script}"]}}]'
    )
    subscriber = broker.subscribe()
    sensor = start_daemon(LOW_LATENCY_SETTINGS | {"actions": rule}, broker=broker, camera=camera, pins=True)
    simulate_visit(sensor, camera)
    assert "stopped at its limit of 3 s" in sensor.wait_for_fault("action 1")
    for component in ("broker", "leds", "web", "action 1"):
        sensor.inject_fault(f"break {component}")
        sensor.wait_until(lambda component=component: f"{component}: failed unexpectedly" in sensor.log)
    camera.show_portraits("happy")
    subscriber.wait_for_payload("/event", seq=3)
    sensor.wait_until(
        lambda: sensor.get_state()["faults"].keys() <= {"clock"} and GREEN_PIN in sensor.get_lit_pins()
    )


def test_injected_thread_failure_leaves_no_event_lock_held():
    event = threading.Event()

    def clear_until_interrupted():
        with pytest.raises(RuntimeError):
            while True:
                event.clear()
                event.wait(0.01)

    output = threading.Thread(target=clear_until_interrupted, name="output", daemon=True)
    injector = threading.Thread(target=raise_in_thread, args=[output.name], daemon=True)
    with event._cond:  # as the frame loop holds it in `Event.set`
        output.start()
        wait_until(lambda: sys._current_frames()[output.ident].f_code.co_qualname == "Condition.__enter__")
        injector.start()
        injector.join(0.1)
    wait_until(lambda: not output.is_alive())
    assert event._cond.acquire(blocking=False)


def test_every_face_gets_an_absent_event_after_crowds_darkness_noise_and_edge_exits(
    start_daemon, broker, camera
):
    portrait, size = load_portraits()["happy"], (1280, 960)
    camera.show_image(make_crowd_scene())
    subscriber = broker.subscribe()
    sensor = start_daemon(LOW_LATENCY_SETTINGS | {"camera.size": "1280x960"}, broker=broker, camera=camera)
    sensor.wait_until(lambda: (sensor.get_state()["faces"] or 0) >= 45)
    for image in (np.zeros(size[::-1]), np.random.default_rng(1).integers(0, 256, size[::-1])):
        camera.show_image(image.astype(np.uint8))
        sensor.wait_for_frames(15)
        sensor.wait_for_state(status="ok", faces=0)
    for x, y, dx, dy in [(0, 200, -1, 0), (1040, 200, 1, 0), (500, 0, 0, -1), (500, 720, 0, 1)]:
        for offset in range(0, 241, 30):
            camera.show_image(compose_frame([(portrait, x + dx * offset, y + dy * offset)], *size))
            if offset:
                sensor.wait_for_frames(2)
            else:
                sensor.wait_for_state(faces=1, emotion="happy")
        sensor.wait_for_state(faces=0)
    sensor.stop()
    wait_until(lambda: subscriber.get_last_payload("/availability") == "offline")
    last_labels = {event["face"]: event["emotion"] for event in subscriber.get_payloads("/event")}
    assert set(last_labels.values()) == {"absent"}
    assert "Traceback" not in sensor.log


def test_overdue_events_survive_a_crash(start_daemon, broker, tmp_path):
    expected_ids, lost_ids = inject_crashes(start_daemon, broker, tmp_path, crash_count=3)
    assert expected_ids and not lost_ids
