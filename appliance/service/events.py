"""Turns label transitions and gestures into events, with a device id and a time."""

import os
import time
from datetime import UTC, datetime
from itertools import count

from msgspec import Struct

from emosense.appliance.pipeline.results import LabelTransition
from emosense.appliance.storage.event import Event
from emosense.models.classification.labels import get_emoticon


class GestureEvent(Struct, frozen=True, omit_defaults=True):
    """The JSON of the `gesture` topic. It is never stored or resent, so it has no sequence number."""

    device: str
    boot: str
    time: str
    face: int
    gesture: str
    demo: bool = False


def format_time(unix_time: float) -> str:
    """Return `unix_time` as UTC in ISO 8601, with milliseconds and the suffix Z."""
    return datetime.fromtimestamp(unix_time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def format_current_time() -> str:
    return format_time(time.time())


class EventFactory:
    """Numbers the events of one run of the daemon, which `boot_id` identifies."""

    def __init__(self, device_id: str) -> None:
        self.boot_id = os.urandom(4).hex()
        self._device_id = device_id
        self._sequence_numbers = count(1)

    def create_event(self, transition: LabelTransition, *, demo: bool = False) -> Event:
        return Event(
            device=self._device_id,
            boot=self.boot_id,
            seq=next(self._sequence_numbers),
            time=format_current_time(),
            face=transition.track_id,
            emotion=transition.emotion,
            previous=transition.previous,
            confidence=round(transition.confidence, 3),
            emoticon=get_emoticon(transition.emotion),
            demo=demo,
        )

    def create_gesture_event(self, track_id: int, gesture: str, *, demo: bool = False) -> GestureEvent:
        return GestureEvent(self._device_id, self.boot_id, format_current_time(), track_id, gesture, demo)
