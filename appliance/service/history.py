"""The timeline of the last hour and the counters of the current day. In memory only."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from emosense.appliance.service.command_queue import CommandQueue
from emosense.appliance.service.durations import Durations

BUCKET_SECONDS = 5
COLUMN_COUNT = 60
TIMELINE_SPANS_MINUTES = (5, 60)  # in each, a column is a whole number of buckets
BUCKET_COUNT = max(TIMELINE_SPANS_MINUTES) * 60 // BUCKET_SECONDS


@dataclass(slots=True)
class DurationCounters:
    watched_seconds: float = 0
    occupied_seconds: float = 0
    face_seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))  # by label

    def add(self, durations: Durations) -> None:
        self.watched_seconds += durations.watched_seconds
        self.occupied_seconds += durations.occupied_seconds
        for label, duration_seconds in durations.face_seconds.items():
            self.face_seconds[label] += duration_seconds


class History:
    """Frame loop only. `now` is monotonic, so a wall clock jump affects only the date."""

    def __init__(self, get_local_time: Callable[[], datetime] = datetime.now) -> None:
        self._get_local_time = get_local_time
        self._buckets: deque[tuple[int, DurationCounters]] = deque(maxlen=BUCKET_COUNT)  # with their index
        self._start_day(get_local_time())
        # By label, since start-up. Replaced rather than mutated, because snapshots share it.
        self.total_face_seconds: dict[str, float] = {}

    def add_durations(self, now: float, durations: Durations) -> None:
        """Count `durations`, which end at `now`. Every bucket that they span counts as watched."""
        index = int(now // BUCKET_SECONDS)
        if not self._buckets or self._buckets[-1][0] != index:
            first_index = index - int(durations.watched_seconds // BUCKET_SECONDS)
            if self._buckets:
                first_index = max(first_index, self._buckets[-1][0] + 1)
            self._buckets.extend((each, DurationCounters()) for each in range(first_index, index + 1))
            self._roll_over_day()
        self._buckets[-1][1].add(durations)
        self._day_counters.add(durations)
        for label, duration_seconds in durations.face_seconds.items():
            totals = self.total_face_seconds = self.total_face_seconds.copy()
            totals[label] = totals.get(label, 0) + duration_seconds

    def add_event(self, label: str) -> None:
        self._roll_over_day()
        self._day_event_counts[label] += 1

    def summarize_day(self) -> dict[str, Any]:
        """Return `today` of /api/history."""
        self._roll_over_day()
        counters = self._day_counters
        return {
            "since": self._day_started_at.astimezone().isoformat(timespec="seconds"),
            "watched": round(counters.watched_seconds, 1),
            "occupied": round(counters.occupied_seconds, 1),
            "seconds": {label: round(total, 1) for label, total in counters.face_seconds.items()},
            "events": dict(self._day_event_counts),
        }

    def build_timeline(self, now: float, span_minutes: int, labels: Sequence[str]) -> dict[str, Any]:
        """Return `timeline` of /api/history: columns of `step` seconds, oldest first.

        Each has the face-seconds by label, and the seconds without frames. `labels` are always included.
        """
        step_seconds = span_minutes * 60 // COLUMN_COUNT
        first_column = int(now // step_seconds) - COLUMN_COUNT + 1
        series: defaultdict[str, list[float]] = defaultdict(lambda: [0] * COLUMN_COUNT)
        series.update({label: [0] * COLUMN_COUNT for label in labels})
        unwatched_seconds = [0.0] * COLUMN_COUNT
        buckets, current_index = dict(self._buckets), int(now // BUCKET_SECONDS)
        for index in range(first_column * step_seconds // BUCKET_SECONDS, current_index + 1):
            column = index * BUCKET_SECONDS // step_seconds - first_column
            if counters := buckets.get(index):
                for label, total in counters.face_seconds.items():
                    series[label][column] += total
            elif index != current_index:
                unwatched_seconds[column] += BUCKET_SECONDS
        rounded = {label: [round(total, 1) for total in totals] for label, totals in series.items()}
        return {"step": step_seconds, "labels": rounded, "unwatched": unwatched_seconds}

    def _start_day(self, started_at: datetime) -> None:
        self._day_started_at, self._day_counters = started_at, DurationCounters()
        self._day_event_counts: defaultdict[str, int] = defaultdict(int)

    def _roll_over_day(self) -> None:
        if (local_time := self._get_local_time()).date() != self._day_started_at.date():
            self._start_day(local_time)


class HistoryReader:
    """Queries the history from other threads. It is too large to copy into every snapshot."""

    def __init__(
        self,
        get_history: Callable[[], History],
        commands: CommandQueue,
        get_labels: Callable[[], Sequence[str]],
    ) -> None:
        self._get_history, self._commands, self._get_labels = get_history, commands, get_labels

    def get_history(self, span_minutes: int) -> dict[str, Any]:
        """Return the JSON of /api/history. Blocks until the frame loop has built it."""
        return self._commands.call(self._build_response, span_minutes)

    def _build_response(self, span_minutes: int) -> dict[str, Any]:
        history = self._get_history()
        timeline = history.build_timeline(time.monotonic(), span_minutes, self._get_labels())
        return {"minutes": span_minutes, "timeline": timeline, "today": history.summarize_day()}
