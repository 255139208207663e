"""Gestures and attention on a real broker, from an in-process service."""

import json
import signal
from math import inf
from pathlib import Path

import jsonschema
import pytest

from emosense.appliance.outputs.mqtt import gesture_queue, session
from emosense.appliance.web.server import SCHEMA_DIRECTORY
from tests.support.polling import wait_until
from tests.support.result_factory import make_attentive_face, make_frame_result
from tests.support.service_harness import run_mqtt_service


def validate_payload(payload, schema_name):
    jsonschema.validate(payload, json.loads(Path(SCHEMA_DIRECTORY, f"{schema_name}.json").read_text()))


@pytest.fixture
def subscriber(broker):
    return broker.subscribe()


@pytest.fixture
def harness(broker, subscriber, state_directory, monkeypatch):
    monkeypatch.setattr(gesture_queue, "MAX_AGE_SECONDS", inf)
    monkeypatch.setattr(session, "MEASUREMENT_INTERVAL_SECONDS", inf)
    with run_mqtt_service(broker, "hall") as harness:
        wait_until(lambda: subscriber.get_payloads("/availability"))
        yield harness


def test_gesture_is_published_once_without_retention_and_blink_is_not(harness, subscriber, broker):
    faces = make_attentive_face(1, gestures=["blink"]), make_attentive_face(2, gestures=["blink", "nod"])
    harness.handle_frame(make_frame_result(0, *faces))
    payload = subscriber.wait_for_payload("/gesture", device="hall", face=2, gesture="nod")
    assert list(payload) == ["device", "boot", "time", "face", "gesture"]
    validate_payload(payload, "gesture")

    late_subscriber = broker.subscribe()
    harness.handle_frame(make_frame_result(1, make_attentive_face(gestures=["shake"])))
    for client, expected_gestures in [(subscriber, ["nod", "shake"]), (late_subscriber, ["shake"])]:
        client.wait_for_payload("/gesture", gesture="shake")
        assert [payload["gesture"] for payload in client.get_payloads("/gesture")] == expected_gestures
    assert not subscriber.get_payloads("/event")


def test_gesture_that_expires_while_the_broker_is_stalled_is_discarded(
    harness, subscriber, broker, monkeypatch
):
    expiry_checks = []

    def is_expired(gesture):
        expiry_checks.append(gesture.event.gesture)
        return gesture.event.gesture == "nod"

    monkeypatch.setattr(gesture_queue.QueuedGesture, "is_expired", property(is_expired))
    broker.process.send_signal(signal.SIGSTOP)
    for gesture in "nod", "shake":
        harness.handle_frame(make_frame_result(0, make_attentive_face(gestures=[gesture])))
    checks_during_stall = expiry_checks.copy()
    broker.process.send_signal(signal.SIGCONT)
    subscriber.wait_for_payload("/gesture", gesture="shake")
    assert (checks_during_stall, len(subscriber.get_payloads("/gesture"))) == ([], 1)


def test_gesture_expires_after_the_maximum_age():
    queue = gesture_queue.GestureQueue(lambda: None)
    queue.add_event(None)
    (gesture,) = queue.pop_all()
    assert gesture._replace(queued_at=gesture.queued_at - gesture_queue.MAX_AGE_SECONDS - 1).is_expired
    assert not gesture._replace(queued_at=inf).is_expired


def test_changing_measurements_and_brief_speech_publish_no_state(harness, subscriber):
    small_face_cues = [0, 0, 0, 0, None, None, None]
    harness.handle_frame(make_frame_result(0, make_attentive_face(cues=small_face_cues)))
    state = subscriber.wait_for_payload("/state", faces=1)
    validate_payload(state, "state")
    expected = {"speaking": False, "valence": 0.62, "distance_m": 0.81, "present_seconds": 12.4}
    assert expected.items() <= state.items() and state["cues"]["left_eye_closed"] is None
    state_count = len(subscriber.get_payloads("/state"))
    for index in range(1, 60):
        measurements = dict.fromkeys(
            ("valence", "arousal", "distance_m", "present_seconds", "facing_seconds"), index / 100
        )
        face = make_attentive_face(speaking=index % 3 == 0 or index > 50, **measurements)
        harness.handle_frame(make_frame_result(index / 10, face))
    subscriber.wait_for_payload("/state", speaking=True)
    assert len(subscriber.get_payloads("/state")) == state_count + 1
