"""Kills a daemon at random times while its broker is down."""

import http.client
import json
import random
import threading
import time
import urllib.request
from contextlib import suppress
from datetime import datetime

from tests.support.daemon import OPENER
from tests.support.fake_camera import make_scene, write_clip
from tests.support.polling import wait_until

DURABILITY_DEADLINE_SECONDS = 2


def inject_crashes(daemon, broker, directory, crash_count):
    """Return the (boot, seq) of the events that had to survive a crash, and of those that were lost.

    An event has to survive if it is older than DURABILITY_DEADLINE_SECONDS at the time of the crash.
    """
    size = {"width": 320, "height": 240}
    clip = write_clip(directory / "visits.avi", (make_scene("happy", **size), 0.6), (make_scene(**size), 0.3))
    subscriber, rng, expected_ids = broker.subscribe(), random.Random(1), set()
    sensor = daemon({"camera.source": clip, "tracking.gap": 0.1}, broker=broker)
    subscriber.wait_for_payload("/event")
    wait_until((sensor.state_directory / "outbox.db").exists)
    broker.stop()
    for crash_index in range(crash_count):
        sensor.get_state()
        events = []
        threading.Thread(target=_collect_events, args=[sensor, events], daemon=True).start()
        if crash_index == 0:  # guarantees one overdue event, however slow the machine is
            sensor.wait_until(lambda events=events: _get_overdue_ids(events, time.time()))
        time.sleep(rng.uniform(0.1, 4.5))
        killed_at = time.time()
        sensor.kill()
        expected_ids |= _get_overdue_ids(events, killed_at)
        sensor.start()
    broker.start("max_queued_messages 0")
    subscriber.wait_for_payload("/event", boot=sensor.get_state()["boot"])
    delivered_ids = {(event["boot"], event["seq"]) for event in subscriber.get_payloads("/event")}
    return expected_ids, expected_ids - delivered_ids


def _get_overdue_ids(events, now):
    return {
        (event["boot"], event["seq"])
        for event in events
        if now - datetime.fromisoformat(event["time"]).timestamp() > DURABILITY_DEADLINE_SECONDS
    }


def _collect_events(sensor, events):
    # An unknown id makes the server replay all of its buffered events.
    request = urllib.request.Request(f"{sensor.url}/api/events", headers={"Last-Event-ID": "unknown"})
    with suppress(OSError, http.client.HTTPException), OPENER.open(request) as stream:
        for line in stream:
            if line.startswith(b"data: "):
                events.append(json.loads(line.removeprefix(b"data: ")))
