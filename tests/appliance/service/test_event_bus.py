import threading

import pytest

from tests.support.fake_camera import make_scene


@pytest.fixture
def harness(start_service):
    return start_service()


def process_scene(harness, *labels, frame_count=1):
    for _ in range(frame_count):
        harness.process_image(make_scene(*labels), harness.snapshot.frame_count / 10)


def test_blocked_listener_does_not_block_readers_or_posters_and_loses_no_event(harness):
    service, entered, release, events = harness.service, threading.Event(), threading.Event(), []
    process_scene(harness, "happy", frame_count=10)
    service.bus.subscribe_changes(lambda: entered.set() or release.wait(60))
    assert entered.wait(60)
    service.bus.subscribe_events(lambda event: events.append((event.seq, event.emotion)))
    service.indicators.set_preview_open(True)
    service.health.report_ok("leds")
    assert (service.get_snapshot().state.emotion, service.get_snapshot().is_preview_open) == ("happy", False)
    release.set()
    process_scene(harness, frame_count=20)
    assert events == [(1, "happy"), (2, "absent")]
    assert harness.snapshot.is_preview_open and harness.snapshot.health["leds"].ok


def test_listener_may_post_commands(harness):
    harness.service.bus.subscribe_events(lambda _: harness.service.indicators.set_preview_open(True))
    process_scene(harness, "happy", frame_count=10)
    assert harness.snapshot.is_preview_open


@pytest.mark.parametrize(
    "blocking_call",
    [
        lambda service: service.pause_control.set_paused(True),
        lambda service: service.settings_manager.change_settings({"device": {"name": "Hall"}}),
    ],
)
def test_blocking_call_from_a_listener_is_a_fault_instead_of_a_deadlock(harness, blocking_call):
    harness.service.bus.subscribe_frames(lambda *_: blocking_call(harness.service))
    process_scene(harness)
    assert "cannot wait" in harness.snapshot.state.faults["listeners"]
    assert (harness.snapshot.state.status, harness.snapshot.config.revision) == ("ok", 0)


def test_listener_fault_lasts_until_it_next_succeeds(harness):
    divisors = [0, 0, 1]
    harness.service.bus.subscribe_frames(lambda *_: 1 / divisors.pop(0))
    harness.service.bus.subscribe_frames(lambda *_: None)
    process_scene(harness, frame_count=2)
    assert "ZeroDivisionError" in harness.snapshot.state.faults["listeners"]
    process_scene(harness)
    assert harness.snapshot.state.faults == {}
