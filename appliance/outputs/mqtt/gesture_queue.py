"""Passes gesture events from the frame loop to the MQTT thread, which discards the expired ones."""

import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from emosense.appliance.service.events import GestureEvent

MAX_AGE_SECONDS = 2.0  # a later gesture could answer a prompt that the user has not seen
MAX_QUEUED_GESTURES = 50


class QueuedGesture(NamedTuple):
    event: GestureEvent
    queued_at: float  # monotonic

    @property
    def is_expired(self) -> bool:
        return time.monotonic() - self.queued_at > MAX_AGE_SECONDS


class GestureQueue:
    """Thread-safe for one producer and one consumer. `on_added` runs on the producer's thread."""

    def __init__(self, on_added: Callable[[], None]) -> None:
        self._on_added = on_added
        self._queue: deque[QueuedGesture] = deque(maxlen=MAX_QUEUED_GESTURES)

    def add_event(self, event: GestureEvent) -> None:
        self._queue.append(QueuedGesture(event, time.monotonic()))
        self._on_added()

    def pop_all(self) -> list[QueuedGesture]:
        return [self._queue.popleft() for _ in range(len(self._queue))]
