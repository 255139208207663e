"""The events that the broker has not yet acknowledged."""

import logging
import threading
import time
from collections import deque
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import NamedTuple

import msgspec

from emosense.appliance.config import Settings
from emosense.appliance.storage.event import Event
from emosense.appliance.storage.outbox_store import OutboxMetadata, OutboxStore

MAX_EVENTS = 10_000
LATE_THRESHOLD_SECONDS = 5.0
UNANSWERED_RETENTION_SECONDS = 3600.0  # until a broker has answered: time to set one up, and no archive
WRITE_DELAY_SECONDS = 1.0  # a healthy broker acknowledges within milliseconds
log = logging.getLogger(__name__)


class QueuedEvent(NamedTuple):
    event: Event
    queued_at: float  # monotonic, so that setting the wall clock makes no event late
    is_restored: bool = False  # loaded after a restart, so the broker may already have it

    @property
    def is_late(self) -> bool:
        return time.monotonic() - self.queued_at > LATE_THRESHOLD_SECONDS

    def encode_payload(self) -> bytes:
        return msgspec.json.encode(msgspec.structs.replace(self.event, late=self.is_late))


class Outbox:
    """A thread-safe FIFO queue from the frame loop to the MQTT thread. When full, it drops the oldest event.

    It has a lock instead of commands, so that draining a backlog is not limited by the frame rate.
    Until a broker has answered, there is probably none, so events expire and are never saved.
    """

    def __init__(self, restored_events: Sequence[Event], metadata: OutboxMetadata) -> None:
        self._lock = threading.Lock()
        now = time.monotonic()
        self._queue = deque(
            QueuedEvent(event, now - _compute_age_seconds(event), is_restored=True)
            for event in restored_events[-MAX_EVENTS:]
        )
        self.dropped_count = metadata.dropped + len(restored_events) - len(self._queue)
        self.broker_has_answered = metadata.broker_has_answered
        self.revision = 0  # incremented by each change
        self.is_enabled = True
        self.drop_expired_events()

    def __len__(self) -> int:
        return len(self._queue)

    def apply_settings(self, settings: Settings) -> None:
        """Erase everything if MQTT is off, and the demo's events unless the demo is the camera source."""
        with self._lock:
            self.revision += 1
            self.is_enabled = bool(settings.mqtt.host)
            if not self.is_enabled:
                self._queue.clear()
                self.broker_has_answered = False
            elif settings.camera.parsed_source.kind != "demo":
                self._queue = deque(queued for queued in self._queue if not queued.event.demo)

    def drop_expired_events(self) -> None:
        with self._lock:
            expired_before = time.monotonic() - UNANSWERED_RETENTION_SECONDS
            while not self.broker_has_answered and self._queue and self._queue[0].queued_at < expired_before:
                self._queue.popleft()
                self.dropped_count += 1

    def add(self, event: Event) -> None:
        if not self.is_enabled:
            return
        with self._lock:
            self.revision += 1
            self._queue.append(QueuedEvent(event, time.monotonic()))
            if len(self._queue) > MAX_EVENTS:
                self._queue.popleft()
                self.dropped_count += 1

    def peek_oldest(self, count: int) -> list[QueuedEvent]:
        with self._lock:
            return list(islice(self._queue, count))

    def acknowledge(self, queued: QueuedEvent) -> None:
        with self._lock:
            self.revision += 1
            if queued in self._queue:
                self._queue.remove(queued)
            elif self.dropped_count:
                self.dropped_count -= 1  # evicted while in flight, but delivered

    def mark_broker_answered(self) -> None:
        self.drop_expired_events()
        with self._lock:
            if self.is_enabled and not self.broker_has_answered:
                self.broker_has_answered = True
                self.revision += 1

    def copy_contents(self) -> tuple[list[QueuedEvent], OutboxMetadata, int]:
        """Return a consistent copy of the queue, its metadata and its revision."""
        with self._lock:
            return (
                list(self._queue),
                OutboxMetadata(self.dropped_count, self.broker_has_answered),
                self.revision,
            )


class OutboxWriter:
    """Decides when the outbox is saved. Worker only.

    To limit SD card wear, events are written only once one of them has waited WRITE_DELAY_SECONDS.
    """

    def __init__(self, outbox: Outbox, store: OutboxStore) -> None:
        self._outbox, self._store = outbox, store
        self._saved_revision: int | None = None

    def flush_pending(self) -> None:
        """Write overdue events and delete delivered ones. A failure is retried by the next call."""
        if not self._outbox.broker_has_answered:
            self._outbox.drop_expired_events()
        if self._outbox.revision == self._saved_revision and not self._store.needs_retry:
            return
        queue, metadata, revision = self._outbox.copy_contents()
        if not metadata.broker_has_answered:
            self._saved_revision = revision
            self._erase_store()
            return
        events = [queued.event for queued in queue]
        oldest_unsaved = next((each for each in queue if not self._store.contains_event(each.event)), None)
        if oldest_unsaved and time.monotonic() - oldest_unsaved.queued_at < WRITE_DELAY_SECONDS:
            events = list(filter(self._store.contains_event, events))
        else:
            self._saved_revision = revision
        self._store.save(events, metadata)

    def flush_all(self) -> None:
        """Write every queued event, at shutdown."""
        queue, metadata, _ = self._outbox.copy_contents()
        if not metadata.broker_has_answered:
            self._erase_store()
        elif error := self._store.save([queued.event for queued in queue], metadata):
            log.error("%d undelivered events are lost: %s", len(queue), error)

    def _erase_store(self) -> None:
        if not self._outbox.is_enabled or self._store.has_contents:
            self._store.erase_all()


def _compute_age_seconds(event: Event) -> float:
    """Only the wall clock spans a restart. If it has moved backwards, the event is treated as late."""
    age_seconds = (datetime.now(UTC) - datetime.fromisoformat(event.time)).total_seconds()
    return age_seconds if age_seconds >= 0 else 2 * LATE_THRESHOLD_SECONDS
