"""A million frames through the daemon, with changing faces and each fault injected in turn.

The fake camera delivers 320x240 frames as fast as the daemon requests them. Each new capture worker
imports the source files again, so do not edit the work tree during a run: use a separate checkout.
"""

import os
import resource
import signal
import statistics
import threading
import time
import urllib.error
from contextlib import suppress
from itertools import cycle

import numpy as np
import pytest

from emosense.appliance.web.sse import REPLAY_BUFFER_EVENTS
from tests.support.fake_camera import make_scene
from tests.support.processes import ResourceUsage, get_process_tree, measure_usage

FRAME_COUNT = int(os.environ.get("SOAK_FRAMES", 1_000_000))
FRAMES_PER_FAULT = FRAME_COUNT // 100
STALL_TIMEOUT_SECONDS = 60
BASELINE_ROUND_COUNT = 3
MAX_MEMORY_GROWTH_MIB = 0.5
HANGING_ACTIONS = '[{expression="happy", hold=0, cooldown=0, timeout=0.5, command=["sleep", "60"]}]'


def cycle_scenes(camera, stop):
    noise = np.random.default_rng(1).integers(0, 256, (480, 640), np.uint8)
    label_sets = [("happy",), ("neutral",), ("neutral", "happy"), ("happy", "happy"), (), ("neutral",), ()]
    for image in cycle([*(make_scene(*labels) for labels in label_sets), noise * 0, noise]):
        camera.show_image(image[::2, ::2])
        if stop.wait(0.1 if image is noise else 0.5):
            return


def create_faults(daemon, broker, camera):
    """Return one generator for each fault. It injects the fault, yields once, and then reverts it."""

    def fail_camera(failure_mode):
        camera.set_failure_mode(failure_mode)
        daemon.wait_for_state(status="camera_down")
        camera.set_failure_mode("none")
        daemon.wait_for_state(status="ok")
        yield

    def stop_broker():
        broker.stop()
        yield
        broker.start("max_queued_messages 0")

    def suspend_broker():
        broker.process.send_signal(signal.SIGSTOP)
        daemon.wait_for_fault("broker")
        yield
        broker.process.send_signal(signal.SIGCONT)

    def shift_clock():
        daemon.inject_fault("jump -86400")
        yield
        daemon.inject_fault("jump 86400")

    def simulate_full_disk():
        original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (1, original_limits[1]))
        with suppress(urllib.error.HTTPError):
            daemon.post("/api/zones", {"zones": [[0, 0, 0.01, time.monotonic() % 0.01]]})
        yield
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, original_limits)

    def crash_threads():
        for component in ("broker", "leds", "web", "action 1"):
            message = f"{component}: failed unexpectedly"
            crash_count = daemon.log.count(message)
            daemon.inject_fault(f"break {component}")
            daemon.wait_until(lambda message=message, before=crash_count: daemon.log.count(message) > before)
        yield

    def pause_and_resume():
        daemon.post("/api/pause", {"paused": True})
        daemon.wait_until(lambda: camera.get_owner_pid() is None)
        daemon.post("/api/pause", {"paused": False})
        yield

    return [
        *map(fail_camera, ("unplugged", "blocking", "frozen", "crashing")),
        stop_broker(),
        suspend_broker(),
        shift_clock(),
        simulate_full_disk(),
        crash_threads(),
        pause_and_resume(),
    ]


def wait_for_frames_during(fault_name, daemon):
    """Wait for FRAMES_PER_FAULT frames. Fail if none arrives for STALL_TIMEOUT_SECONDS."""
    frame_count, progressed_at = daemon.get_frame_count(), time.monotonic()
    target_frame_count = frame_count + FRAMES_PER_FAULT
    while frame_count < target_frame_count:
        time.sleep(0.5)
        previous_count, frame_count = frame_count, daemon.get_frame_count()
        if frame_count > previous_count:
            progressed_at = time.monotonic()
        elif time.monotonic() - progressed_at > STALL_TIMEOUT_SECONDS:
            state = daemon.get_state()
            daemon.process.send_signal(signal.SIGABRT)  # faulthandler logs each thread's stack
            daemon.wait_until(lambda: "Extension modules" in daemon.log)  # faulthandler's last line
            pytest.fail(f"no frame during {fault_name}; state: {state}\n{daemon.log[-20_000:]}")


def count_events(daemon):
    lines = daemon.get("/metrics").splitlines()
    return round(sum(float(line.split()[-1]) for line in lines if line.startswith("emosense_events_total")))


def measure_steady_usage(daemon):
    """Return each field's minimum over ten samples, since requests and actions briefly hold descriptors."""
    samples = []
    for _ in range(10):
        daemon.wait_for_frames(100)
        samples.append(measure_usage(daemon.process.pid))
    return ResourceUsage(*map(min, zip(*samples, strict=True)))


@pytest.mark.timeout(6 * 3600)
def test_soak_loses_no_event_and_leaks_no_resource(start_daemon, idle_broker, camera):
    broker = idle_broker.start("max_queued_messages 0")
    subscriber = broker.subscribe("+/+/event", "+/+/availability")
    settings = {
        "tracking.gap": 0.2,
        "tracking.hold": 0.2,
        "camera.frozen_after": 0.3,
        "camera.size": "320x240",
        "actions": HANGING_ACTIONS,
    }
    daemon = start_daemon(
        settings, broker=broker, camera=camera, pins=True, env={"FAKE_CAMERA_PERIOD_SECONDS": "0.0002"}
    )
    stop, started_at = threading.Event(), time.monotonic()
    threading.Thread(target=cycle_scenes, args=[camera, stop], daemon=True).start()
    round_count = fault_count = 0
    warm_usages = []
    while daemon.get_frame_count() < FRAME_COUNT or len(warm_usages) <= BASELINE_ROUND_COUNT:
        for fault in create_faults(daemon, broker, camera):
            for _ in fault:
                fault_count += 1
                wait_for_frames_during(fault.__name__, daemon)
            daemon.wait_until(lambda: daemon.get_state()["faults"].keys() <= {"clock", "action 1"})
        round_count += 1
        # Memory grows without a leak during warm-up: the first round imports the fault-handling code,
        # and the replay buffer of the event stream grows until it is full.
        is_warm = round_count > 1 and count_events(daemon) >= REPLAY_BUFFER_EVENTS
        usage = measure_steady_usage(daemon)
        if is_warm:
            warm_usages.append(usage)
        elapsed_seconds, phase = time.monotonic() - started_at, "measured" if is_warm else "warm-up"
        print(
            f"{daemon.get_frame_count():9.0f} frames, {elapsed_seconds:5.0f} s, {phase}: {usage}", flush=True
        )
        # The daemon, the capture worker and one action. An action's process lives for its full 60 s
        # if its thread crashed just after starting it.
        daemon.wait_until(lambda: len(get_process_tree(daemon.process.pid)) <= 3, 70)
    stop.set()
    daemon.post("/api/pause", {"paused": True})
    frame_count, event_count = daemon.get_frame_count(), count_events(daemon)
    subscriber.wait_for_payload("/event", seq=event_count)
    daemon.stop()

    sequence_numbers = [event["seq"] for event in subscriber.get_payloads("/event")]
    duplicate_count = len(sequence_numbers) - event_count
    print(
        f"{frame_count:.0f} frames, {fault_count} faults, {event_count} events, {duplicate_count} duplicates"
    )
    assert list(dict.fromkeys(sequence_numbers)) == list(range(1, event_count + 1))
    first_usage, last_usage = warm_usages[0], warm_usages[-1]
    baseline_mib = statistics.median(usage.anonymous_mib for usage in warm_usages[:BASELINE_ROUND_COUNT])
    assert last_usage.anonymous_mib - baseline_mib < MAX_MEMORY_GROWTH_MIB
    assert last_usage.thread_count <= first_usage.thread_count
    assert last_usage.descriptor_count <= first_usage.descriptor_count
