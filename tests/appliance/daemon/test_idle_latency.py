"""The real frame loop, on a simulated camera with a simulated clock."""

from collections import deque

import pytest

from emosense.appliance.daemon.assembly import build_service
from emosense.appliance.daemon.frame_loop import FrameLoop
from emosense.firmware.capture.frame import Frame
from emosense.firmware.capture.frame_source import FrameSource
from tests.support.config_factory import make_config_layers
from tests.support.fake_camera import make_scene

IDLE_AFTER_SECONDS = 0.5


def measure_first_event(directory, monkeypatch, scenes, appears_at, idle_after, lag_frame_count):
    """Return the capture time of the first event's frame, and whether the face appeared while idle.

    `scenes` are the images before and after `appears_at`. A new rate applies `lag_frame_count` frames late.
    """
    service, loop = build_service(make_config_layers(camera={"idle_after": idle_after}), directory)
    events, frames = [], []
    service.bus.subscribe_events(lambda _: events.append(frames[-1][0]))

    def generate_frames(source):
        timestamp, pending_rates = 0.0, deque([source.rate.fps] * lag_frame_count)
        while True:
            frames.append((timestamp, source.rate.is_idle))
            yield Frame(scenes[timestamp >= appears_at], timestamp)
            pending_rates.append(source.rate.fps)
            timestamp += 1 / pending_rates.popleft()

    monkeypatch.setattr(FrameSource, "open", generate_frames)

    def should_continue():
        return not events and not (frames and frames[-1][0] > appears_at + 5)

    FrameLoop(loop, service.get_snapshot, should_continue, demo_allowed=False).run()
    return events[0], next(is_idle for timestamp, is_idle in frames if timestamp >= appears_at)


@pytest.mark.parametrize("lag_frame_count", [0, 6])
@pytest.mark.parametrize(("label", "appears_at"), [("happy", 2.01), ("neutral", 2.08), ("happy", 2.15)])
def test_idle_rate_delays_the_first_event_by_at_most_200_ms(
    state_directory, monkeypatch, label, appears_at, lag_frame_count
):
    arguments = state_directory, monkeypatch, (make_scene(), make_scene(label)), appears_at
    active_event_at, _ = measure_first_event(*arguments, 0, 0)
    idle_event_at, was_idle = measure_first_event(*arguments, IDLE_AFTER_SECONDS, lag_frame_count)
    assert was_idle and idle_event_at - active_event_at <= 0.2
