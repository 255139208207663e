"""The real frame loop and worker in this process, with scripted frame streams instead of a camera."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import count, pairwise
from math import inf

import pytest

from emosense.appliance.daemon.assembly import build_service, stop_service
from emosense.appliance.daemon.frame_loop import FrameLoop
from emosense.common.errors import CameraError
from emosense.firmware.capture.frame import Frame
from emosense.firmware.capture.frame_source import FrameSource
from tests.support.calibration_harness import FPS, make_expression_frames
from tests.support.config_factory import make_config_layers
from tests.support.fake_camera import make_scene
from tests.support.polling import wait_until
from tests.support.service_harness import ServiceHarness

TIMEOUT_SECONDS = 120
PAUSE_COUNT_PER_THREAD = 10
MIN_UPDATE_COUNT_PER_THREAD = 20


@pytest.fixture
def components(state_directory):
    """A `Service` and its `LoopComponents`, not yet running."""
    return build_service(make_config_layers(camera={"source": "picamera"}), state_directory)


@pytest.fixture
def set_frame_stream(monkeypatch):
    """A function that makes each opening of the camera call its argument, a generator function."""
    return lambda generate_frames: monkeypatch.setattr(FrameSource, "open", lambda _: generate_frames())


@contextmanager
def run_in_background(service, loop):
    """Run the frame loop and the worker, and yield the loop's thread."""
    stop = threading.Event()

    def run_until_stopped():
        try:
            FrameLoop(loop, service.get_snapshot, lambda: not stop.is_set(), demo_allowed=False).run()
        finally:
            stop_service(service, loop)

    thread = threading.Thread(target=run_until_stopped, daemon=True)
    loop.start_workers()
    thread.start()
    try:
        yield thread
    finally:
        stop.set()
        thread.join(TIMEOUT_SECONDS)
    assert not thread.is_alive()


def test_model_error_is_not_reported_as_a_camera_fault(components, set_frame_stream, monkeypatch):
    (service, loop), states, pixels = components, [], make_scene("happy")
    set_frame_stream(lambda: (Frame(pixels, index / FPS) for index in count()))
    with monkeypatch.context() as patch:

        def should_continue():
            states.append(service.get_snapshot().state)
            if states[-1].status == "model_down":
                patch.undo()
            return states[-1].emotion != "happy"

        patch.setattr(loop.pipeline.model, "predict", lambda *_: 1 / 0)
        FrameLoop(loop, service.get_snapshot, should_continue, demo_allowed=False).run()
    (faulty,) = (state for state in states if state.faults)
    assert (faulty.status, list(faulty.faults), faulty.faces) == ("model_down", ["model"], None)
    assert service.get_snapshot().fault_counts["camera"] == 0


def test_pause_takes_effect_while_a_failed_camera_blocks(components, set_frame_stream, state_directory):
    (service, loop), is_blocked, release = components, threading.Event(), threading.Event()

    def fail_then_block():
        yield CameraError("no frames")
        is_blocked.set()
        release.wait(TIMEOUT_SECONDS)
        yield Frame(make_scene("happy"), 0)

    set_frame_stream(fail_then_block)
    with run_in_background(service, loop):
        assert is_blocked.wait(TIMEOUT_SECONDS)
        service.pause_control.set_paused(True)
        assert service.get_snapshot().state.status == "paused" and (state_directory / "paused").exists()
        release.set()
        wait_until(lambda: service.get_snapshot().health["camera"].detail == "closed while paused")
    assert service.get_snapshot().frame_count == 0


def test_commands_run_while_a_silent_camera_blocks_in_close(components, set_frame_stream):
    (service, loop), is_open, is_closing, release = components, *(threading.Event() for _ in range(3))

    def block_in_close():
        try:
            while True:
                is_open.set()
                time.sleep(0.01)
                yield None
        finally:
            is_closing.set()
            release.wait(TIMEOUT_SECONDS)
            is_open.clear()

    set_frame_stream(block_in_close)
    with run_in_background(service, loop):
        assert is_open.wait(TIMEOUT_SECONDS)
        service.pause_control.set_paused(True)
        assert is_closing.wait(TIMEOUT_SECONDS)
        service.zone_control.set_zones([[0, 0, 0.5, 1]])
        snapshot = service.get_snapshot()
        assert (snapshot.state.status, snapshot.zones) == ("paused", ((0, 0, 0.5, 1),)) and is_open.is_set()
        release.set()


def test_pause_and_settings_are_saved_during_a_fit(state_directory):
    with closing(ServiceHarness()) as harness, ThreadPoolExecutor(1) as executor:
        service, fit_done = harness.service, threading.Event()
        harness.loop.calibration_worker.post(fit_done.wait, TIMEOUT_SECONDS)
        removal = executor.submit(service.calibration.remove_calibration, remove_all=True)
        service.pause_control.set_paused(True)
        service.settings_manager.change_settings({"device": {"name": "hall"}})
        service.store_flusher.flush_stores()
        assert (state_directory / "paused").exists() and not removal.done()
        fit_done.set()


def test_camera_recovers_only_once_a_new_source_sends_frames(components, set_frame_stream):
    (service, loop), is_working = components, threading.Event()

    def generate_frames():
        while True:
            time.sleep(0.01)
            yield Frame(make_scene(), time.monotonic()) if is_working.is_set() else CameraError("wrong URL")

    def get_entry_kinds():
        return [entry.kind for entry in service.get_snapshot().status_log]

    set_frame_stream(generate_frames)
    with run_in_background(service, loop):
        wait_until(get_entry_kinds)
        service.settings_manager.change_settings({"camera": {"source": "usb:1"}})
        wait_until(lambda: len(get_entry_kinds()) > 1)
        is_working.set()
        wait_until(lambda: service.get_snapshot().state.status == "ok")
    assert get_entry_kinds() == ["fault", "fault", "recovered"]


def test_prediction_interval_is_the_minimum_of_concurrent_requests(components):
    service, loop = components
    with ThreadPoolExecutor(8) as executor:
        for requester in range(1, 101):
            executor.submit(service.prediction_rate.request_interval, requester / 10, requester)
    loop.commands.run_pending()
    assert loop.pipeline.max_prediction_interval_seconds == 0.1
    service.prediction_rate.request_interval(inf, 1)
    loop.commands.run_pending()
    assert loop.pipeline.max_prediction_interval_seconds == 0.2


def test_concurrent_settings_pauses_and_calibrations_neither_deadlock_nor_lose_updates(
    components, set_frame_stream
):
    service, loop = components
    get_snapshot, calibration_done = service.get_snapshot, threading.Event()
    frames_by_label = {label: make_expression_frames(label) for label in ("neutral", "gasp", "happy")}
    frame_indices, events, snapshots, listener_threads = count(), [], [], set()

    def generate_frames():
        """Show the expression that is being recorded."""
        for index in frame_indices:
            label = (get_snapshot().calibration["recording"] or {"label": "neutral"})["label"]
            time.sleep(0.002)  # yields the GIL, as a camera's read does
            yield Frame(frames_by_label[label][index % FPS], index / FPS)

    def record_snapshot():
        listener_threads.add(threading.current_thread())
        snapshots.append(get_snapshot())

    def repeat_update(apply_update, read_value, make_value):
        """Update a value that no other thread sets. Return the update count and the last value."""
        update_count = 0
        while update_count < MIN_UPDATE_COUNT_PER_THREAD or not calibration_done.is_set():
            update_count += 1
            apply_update(value := make_value(update_count))
            assert read_value(get_snapshot()) == value
        return update_count, value

    def repeat_setting_change(section, key, make_value):
        return repeat_update(
            lambda value: service.settings_manager.change_settings({section: {key: value}}),
            lambda snapshot: getattr(getattr(snapshot.settings, section), key),
            make_value,
        )

    def pause_and_resume():
        for _ in range(PAUSE_COUNT_PER_THREAD):
            service.pause_control.toggle_paused()
            service.pause_control.toggle_paused()
            target = get_snapshot().frame_count + 5
            wait_until(lambda target=target: get_snapshot().frame_count >= target)

    def run_calibrations():
        try:
            for expression in ("gasp", "happy"):
                for label in ("neutral", expression):
                    while label not in get_snapshot().calibration["recorded"]:  # a pause cancels a recording
                        service.calibration.start_recording(label, 1)
                        wait_until(lambda: not get_snapshot().calibration["recording"])
                assert service.calibration.finish_session()["report"]["accepted"]
        finally:
            calibration_done.set()

    set_frame_stream(generate_frames)
    service.bus.subscribe_events(events.append)
    service.bus.subscribe_changes(record_snapshot)
    # The service stops before the executor is joined, which releases any blocked caller.
    with ThreadPoolExecutor(7) as executor, run_in_background(service, loop) as loop_thread:
        futures = [
            executor.submit(repeat_setting_change, "device", "name", lambda index: f"name {index}"),
            executor.submit(repeat_setting_change, "tracking", "gap", lambda index: 1 + index % 50 / 100),
            executor.submit(repeat_setting_change, "history", "days", lambda index: 1 + index % 7),
            executor.submit(
                repeat_update,
                service.zone_control.set_zones,
                lambda snapshot: snapshot.zones,
                lambda index: ((0, 0, 1 / 64, (1 + index % 2) / 64),),
            ),
            executor.submit(pause_and_resume),
            executor.submit(pause_and_resume),
            executor.submit(run_calibrations),
        ]
        *setting_results, (_, last_zones), _, _, _ = (future.result(TIMEOUT_SECONDS) for future in futures)

    final, (update_counts, last_values) = get_snapshot(), zip(*setting_results, strict=True)
    assert final.config.revision == sum(update_counts)
    assert final.pause.revision == 2 * 2 * PAUSE_COUNT_PER_THREAD
    assert events and [event.seq for event in events] == list(range(1, len(events) + 1))
    assert listener_threads == {loop_thread} and not final.fault_counts
    assert all(snapshot.pause.is_paused == (snapshot.state.status == "paused") for snapshot in snapshots)
    assert all(earlier.config.revision <= later.config.revision for earlier, later in pairwise(snapshots))
    with closing(ServiceHarness(make_config_layers(camera={"source": "picamera"}))) as restarted:
        for snapshot in (final, restarted.snapshot):
            settings = snapshot.settings
            assert (settings.device.name, settings.tracking.gap, settings.history.days) == last_values
            assert (snapshot.zones, snapshot.pause.is_paused) == (last_zones, False)
            assert snapshot.calibration["lessons"] == 2 and "gasp" in snapshot.model.labels
