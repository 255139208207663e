"""The daemon's memory use and latency. Run it on an otherwise idle machine."""

import statistics
import sys
import time
from contextlib import closing

import pytest

from tests.support.daemon import DaemonProcess
from tests.support.fake_camera import make_crowd_scene, make_scene, write_clip
from tests.support.processes import get_process_tree, measure_usage

RUN_COUNT = 5


class UninstrumentedDaemon(DaemonProcess):
    """Runs without the fault-injection wrapper, which would add to the measurements."""

    def build_command(self, subcommand):
        return [sys.executable, "-m", "emosense", *super().build_command(subcommand)[3:]]


@pytest.mark.parametrize("source", ["demo", "320x240", "640x480", "fake camera"])
def test_memory_and_startup_time_are_within_limits(source, broker, camera, tmp_path):
    settings = {}
    if "x" in source:
        width, height = map(int, source.split("x"))
        settings["camera.source"] = write_clip(
            tmp_path / "clip.avi", (make_scene("happy", width=width, height=height), 3)
        )
    camera.show_portraits("happy")
    subscriber, startup_seconds = broker.subscribe("+/+/event"), []
    with closing(
        UninstrumentedDaemon(tmp_path, settings, broker=broker, camera=camera if "camera" in source else None)
    ) as daemon:
        for run_index in range(RUN_COUNT):
            subscriber.messages.clear()
            started_at = time.monotonic()
            daemon.start().wait_until(lambda: subscriber.messages)
            startup_seconds.append(subscriber.messages[0].timestamp - started_at)
            if run_index == 0:
                daemon.wait_for_frames(100)
                memory = measure_usage(*get_process_tree(daemon.process.pid))
            daemon.stop()
            broker.subscribe("none")  # a round trip, after which this run's last event has been delivered
    median_seconds = statistics.median(startup_seconds)
    print(f"\n{source}: {memory.pss_mib:.0f} MiB PSS, {memory.rss_mib:.0f} RSS")
    print(f"first event after {median_seconds:.2f} s")
    assert memory.pss_mib < 120
    assert median_seconds < 2


@pytest.mark.parametrize("failure_mode", ["unplugged", "blocking", "frozen", "crashing"])
def test_camera_fault_is_published_within_five_seconds(failure_mode, start_daemon, broker, camera):
    camera.show_portraits("happy")
    subscriber = broker.subscribe()
    start_daemon(broker=broker, camera=camera)
    subscriber.wait_for_payload("/state", status="ok")
    started_at = time.monotonic()
    camera.set_failure_mode(failure_mode)
    subscriber.wait_for_payload("/state", status="camera_down")
    print(f"\n{failure_mode}: reported after {(latency_seconds := time.monotonic() - started_at):.1f} s")
    assert latency_seconds < 5


def test_latency_with_fifty_faces_is_under_500_ms(start_daemon, camera):
    camera.show_image(make_crowd_scene())
    daemon = start_daemon({"camera.size": "1280x960"}, camera=camera)
    daemon.wait_for_frames(100)
    state = daemon.get_state()
    print(f"\n{state['faces']} faces: {state['live']}")
    assert state["faces"] >= 45
    assert state["live"]["delay_ms"] < 500
