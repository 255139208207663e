"""Hourly totals, recorded only if `history.days` is above 0. No individual visit is stored.

Durations come from the monotonic clock. The wall clock only selects the hour that they count towards.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from math import inf
from typing import Any

from emosense.appliance.pipeline.results import FrameResult
from emosense.appliance.service.command_queue import CommandQueue
from emosense.appliance.service.durations import Durations
from emosense.appliance.service.worker import Worker
from emosense.appliance.storage.totals_store import MINUTE_SECONDS, Sums, TotalsStore, add_sums
from emosense.models.classification.labels import HAPPY, UNSURE

FLUSH_INTERVAL_SECONDS = 300
COUNT_COLUMNS = ("visits", "smiling_visits")
FIXED_COLUMNS = (*COUNT_COLUMNS, "stayed_seconds", "watched_seconds")
FACING_COLUMN = "facing_seconds"  # the last column, because users' scripts may address columns by index
PERIODS = {"hour": None, "day": 10, "month": 7}  # the length of the ISO 8601 prefix that names each period


class TotalsRecorder:
    """Accumulates sums by minute, and transfers them to the store on the worker. Frame loop only."""

    def __init__(self, store: TotalsStore, worker: Worker, retention_days: int) -> None:
        self._store, self._worker, self._retention_days = store, worker, retention_days
        self._sums_by_minute = _create_sums_by_minute()
        # By track id; None once the visit has been counted as smiling.
        self._arrival_minutes: dict[int, int | None] = {}
        self._clock_offset_seconds = time.time() - time.monotonic()
        self._was_clock_synchronized: bool | None = None
        self._next_flush_at = time.monotonic() + FLUSH_INTERVAL_SECONDS

    def handle_frame(self, result: FrameResult, now: float, durations: Durations) -> None:
        """Count `result` at the monotonic time `now`. A visit begins with a face's first event."""
        if not self._retention_days:
            return
        minute = int((now + self._clock_offset_seconds) // MINUTE_SECONDS)
        sums, arrival_minutes = self._sums_by_minute[minute], {}
        sums["watched_seconds"] += durations.watched_seconds
        if durations.facing_seconds is not None:
            sums[FACING_COLUMN] += durations.facing_seconds
        for label, duration_seconds in durations.face_seconds.items():
            sums["stayed_seconds"] += duration_seconds
            sums[f"seconds_{label}"] += duration_seconds
        for face in result.tracked_faces:
            if face.id not in self._arrival_minutes:
                if not face.last_event_label:
                    continue
                sums["visits"] += 1
            arrival_minute = self._arrival_minutes.get(face.id, minute)
            if arrival_minute is not None and face.emotion == HAPPY:
                self._sums_by_minute[arrival_minute]["smiling_visits"] += 1
                arrival_minute = None
            arrival_minutes[face.id] = arrival_minute
        self._arrival_minutes = arrival_minutes

    def set_retention_days(self, retention_days: int) -> None:
        """A lower value deletes the rows beyond it."""
        previous_days, self._retention_days = self._retention_days, retention_days
        if retention_days < previous_days:
            self.transfer_sums()
            self._worker.post(self._store.apply_shorter_retention, time.time(), retention_days)

    def flush_if_due(self, is_clock_synchronized: bool | None) -> None:
        """Track the wall clock's offset, and flush once every FLUSH_INTERVAL_SECONDS."""
        now = time.monotonic()
        offset_seconds = time.time() - now
        # A Pi boots with the time of its last shutdown. Move what was counted since to the corrected time.
        if is_clock_synchronized and self._was_clock_synchronized is False:
            self._shift_minutes(round((offset_seconds - self._clock_offset_seconds) / MINUTE_SECONDS))
        self._clock_offset_seconds, self._was_clock_synchronized = offset_seconds, is_clock_synchronized
        if now >= self._next_flush_at:
            self._next_flush_at = now + FLUSH_INTERVAL_SECONDS
            self.request_flush()

    def request_flush(self) -> None:
        if self._retention_days:
            self.transfer_sums()
            self._worker.post(self._store.flush, time.time(), self._retention_days)

    def transfer_sums(self) -> int:
        """Move the sums to the store's buffer, where later jobs see them. Return the retention in days."""
        self._worker.post(self._store.add_pending, self._sums_by_minute)
        self._sums_by_minute = _create_sums_by_minute()
        return self._retention_days

    def prepare_erase(self) -> None:
        """Transfer the sums, and stop the current visits from adding a smile to an erased hour."""
        self.transfer_sums()
        self._arrival_minutes = dict.fromkeys(self._arrival_minutes)

    def _shift_minutes(self, minute_count: int) -> None:
        self.transfer_sums()
        self._worker.post(self._store.shift_pending, minute_count)
        self._arrival_minutes = {
            track_id: minute and minute + minute_count for track_id, minute in self._arrival_minutes.items()
        }


class Totals:
    """Queries and erases the totals from other threads."""

    def __init__(
        self, recorder: TotalsRecorder, store: TotalsStore, commands: CommandQueue, worker: Worker
    ) -> None:
        self._recorder, self._store, self._commands, self._worker = recorder, store, commands, worker

    @property
    def is_persisted(self) -> bool:
        return self._store.is_persisted

    def get_columns(self, labels: Sequence[str]) -> list[str]:
        return [*FIXED_COLUMNS, *(f"seconds_{label}" for label in (*labels, UNSURE)), FACING_COLUMN]

    def get_rows(
        self, labels: Sequence[str], period: str = "hour", since: float = -inf, until: float = inf
    ) -> list[dict[str, Any]]:
        """Return a row for each `period` between the Unix times `since` and `until`, oldest first. Blocks.

        The current hour is included. All rows have the same columns, including earlier models' labels.
        """
        retention_days = self._commands.call(self._recorder.transfer_sums)
        if not retention_days:
            return []
        now = time.time()
        midnight = datetime.fromtimestamp(now).replace(hour=0, minute=0, second=0, microsecond=0)
        since = max(since, (midnight - timedelta(retention_days)).timestamp())
        sums_by_period: dict[str, Sums] = {}
        columns = dict.fromkeys(self.get_columns(labels))
        for local_start, sums in self._worker.call(self._store.query_hours, since, until, now):
            start = local_start[: PERIODS[period]]
            sums_by_period[start] = add_sums(sums_by_period.get(start, {}), sums)
            columns |= dict.fromkeys(sums)
        columns[FACING_COLUMN] = columns.pop(FACING_COLUMN)  # moves it after earlier models' labels
        return [
            {"start": start} | {column: _get_cell(sums, column) for column in columns}
            for start, sums in sums_by_period.items()
        ]

    def erase_all(self) -> None:
        """Delete all totals, in memory and on disk. Blocks; raises StorageError."""
        self._commands.call(self._recorder.prepare_erase)
        self._worker.call_and_publish(self._store.erase_all)

    def flush_if_due(self, is_clock_synchronized: bool | None) -> None:
        """Queue `TotalsRecorder.flush_if_due`."""
        self._commands.post(self._recorder.flush_if_due, is_clock_synchronized)


def _get_cell(sums: Sums, column: str) -> float | None:
    """Return None for the facing time of a period that had faces, but no head pose for any of them."""
    if column == FACING_COLUMN and column not in sums and sums.get("stayed_seconds"):
        return None
    return round(sums.get(column, 0), None if column in COUNT_COLUMNS else 1)


def _create_sums_by_minute() -> defaultdict[int, Sums]:
    return defaultdict(lambda: defaultdict(float))
