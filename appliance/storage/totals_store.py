"""Hourly totals on disk: an SQLite database with one row for each hour."""

import sqlite3
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime
from math import inf
from pathlib import Path
from typing import NamedTuple

import msgspec

from emosense.appliance.storage.health import StorageHealth
from emosense.appliance.storage.sqlite import is_initialized, open_transaction
from emosense.common.errors import CorruptFileError, StorageError
from emosense.common.files import remove_file

# Version 2 adds the sum `facing_seconds`, and its absence means not measured. So the rows of version 1 are
# valid unchanged, and the first write migrates the database by setting its version.
FORMAT_VERSION = 2
SUPPORTED_VERSIONS = 1, FORMAT_VERSION
MINUTE_SECONDS, HOUR_SECONDS = 60, 3600
# `hour` is the start in Unix time, and `start` is the same in the time zone in which it was recorded.
SCHEMA = "CREATE TABLE IF NOT EXISTS hours (hour INTEGER PRIMARY KEY, start TEXT, sums BLOB)"
# A longer gap between consecutive rows is taken for a wrong clock, and ages the earlier rows by one day only.
MAX_TRUSTED_GAP_DAYS = 300
CORRUPTION_REMEDY = "erase the totals on the page, or delete that file, to clear this fault"

Sums = dict[str, float]  # by column name
_decode_sums = msgspec.json.Decoder(Sums).decode


class HourlyTotals(NamedTuple):
    local_start: str  # ISO 8601
    sums: Sums


def add_sums(first: Mapping[str, float], second: Mapping[str, float]) -> Sums:
    return {**first, **{column: first.get(column, 0) + value for column, value in second.items()}}


class TotalsStore:
    """Buffers sums in memory until a `flush` succeeds. Every time parameter is Unix time."""

    def __init__(self, state_directory: Path, health: StorageHealth) -> None:
        self._path, self._health = state_directory / "totals.db", health
        self._pending_by_minute: dict[int, Sums] = {}
        self._check_corruption()

    @property
    def is_persisted(self) -> bool:
        """Whether the database exists. Any thread may read this."""
        return self._path.exists()

    def add_pending(self, sums_by_minute: Mapping[int, Sums]) -> None:
        for minute, sums in sums_by_minute.items():
            self._pending_by_minute[minute] = add_sums(self._pending_by_minute.get(minute, {}), sums)

    def shift_pending(self, minute_count: int) -> None:
        """Move the buffered sums forward in time by `minute_count`, which may be negative."""
        pending = self._pending_by_minute
        self._pending_by_minute = {minute + minute_count: sums for minute, sums in pending.items()}

    def flush(self, now: float, retention_days: int, max_gap_days: float = MAX_TRUSTED_GAP_DAYS) -> None:
        """Write the buffered sums and delete expired rows. A failure is reported, and keeps the buffer."""
        sums_by_hour = self._group_pending_by_hour(now)
        try:
            self._write_hours(sums_by_hour, now, retention_days, max_gap_days)
        except StorageError as error:
            # One entry for each hour limits the buffer's growth during a long fault.
            self._pending_by_minute = {hour // MINUTE_SECONDS: sums for hour, sums in sums_by_hour.items()}
            if not isinstance(error, CorruptFileError):
                self._health.report_fault(self, error)
        else:
            self._pending_by_minute = {}
            self._health.report_ok(self)
        self._check_corruption()

    def apply_shorter_retention(self, now: float, retention_days: int) -> None:
        """Delete the rows older than `retention_days`, or everything if it is 0. A failure is reported."""
        if retention_days:
            self.flush(now, retention_days, max_gap_days=inf)
            return
        try:
            self.erase_all()
        except StorageError as error:
            self._health.report_fault(self, error)

    def erase_all(self) -> None:
        """Delete the database, its journal, its quarantined copies and the buffer. Raises StorageError."""
        for path in self._path.parent.glob(f"{self._path.name}*"):
            remove_file(path)
        self._pending_by_minute = {}
        self._health.report_ok(self)
        self._check_corruption()

    def query_hours(self, since: float, until: float, now: float) -> list[HourlyTotals]:
        """Return the saved and buffered totals of the hours that start in [since, until), oldest first."""
        hours: dict[int, HourlyTotals] = {}
        with suppress(CorruptFileError):
            hours = self._read_hours(since, until)
        self._check_corruption()
        for hour, pending in self._group_pending_by_hour(now).items():
            if since <= hour < until:
                local_start, saved = hours.get(hour) or (_format_local_time(hour), {})
                hours[hour] = HourlyTotals(local_start, add_sums(saved, pending))
        return [hours[hour] for hour in sorted(hours)]

    def _group_pending_by_hour(self, now: float) -> dict[int, Sums]:
        """Always includes the hour of `now`, so that a day spent paused counts towards retention."""
        sums_by_hour: dict[int, Sums] = {_floor_to_local_hour(now): {}}
        for minute, sums in self._pending_by_minute.items():
            hour = _floor_to_local_hour(minute * MINUTE_SECONDS)
            sums_by_hour[hour] = add_sums(sums_by_hour.get(hour, {}), sums)
        return sums_by_hour

    def _read_hours(self, since: float, until: float) -> dict[int, HourlyTotals]:
        if not self._path.exists():
            return {}
        with open_transaction(self._path) as database:
            if not is_initialized(database, *SUPPORTED_VERSIONS):
                return {}
            rows = database.execute("SELECT * FROM hours WHERE hour >= ? AND hour < ?", (since, until))
            return {hour: HourlyTotals(local_start, _decode_sums(sums)) for hour, local_start, sums in rows}

    def _write_hours(
        self, sums_by_hour: Mapping[int, Sums], now: float, retention_days: int, max_gap_days: float
    ) -> None:
        with open_transaction(self._path) as database:
            if not is_initialized(database, *SUPPORTED_VERSIONS):
                database.execute(SCHEMA)
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            for hour, sums in sums_by_hour.items():
                saved = database.execute("SELECT sums FROM hours WHERE hour = ?", (hour,)).fetchone()
                encoded = msgspec.json.encode(add_sums(_decode_sums(saved[0]) if saved else {}, sums))
                row = hour, _format_local_time(hour), encoded
                database.execute("INSERT OR REPLACE INTO hours VALUES (?, ?, ?)", row)
            _delete_expired_days(database, now, retention_days, max_gap_days)

    def _check_corruption(self) -> None:
        self._health.check_corruption(self._path, "its totals are lost", CORRUPTION_REMEDY)


def _delete_expired_days(
    database: sqlite3.Connection, now: float, retention_days: int, max_gap_days: float
) -> None:
    """Delete the days that are over `retention_days` old. A gap over `max_gap_days` counts as one day."""
    query = "SELECT DISTINCT substr(start, 1, 10) AS day FROM hours WHERE hour <= ? ORDER BY day DESC"
    later_day, age_days = date.fromtimestamp(now), 0
    for (day_text,) in database.execute(query, (now,)).fetchall():
        day = date.fromisoformat(day_text)
        gap_days, later_day = (later_day - day).days, day
        age_days += gap_days if gap_days <= max_gap_days else 1
        if age_days > retention_days:
            database.execute("DELETE FROM hours WHERE substr(start, 1, 10) <= ?", (day_text,))
            return


def _floor_to_local_hour(unix_time: float) -> int:
    """Return the start of the local hour, which in some time zones is not the start of a UTC hour."""
    seconds = int(unix_time)
    return seconds - (seconds + time.localtime(seconds).tm_gmtoff) % HOUR_SECONDS


def _format_local_time(unix_time: int) -> str:
    return datetime.fromtimestamp(unix_time).astimezone().isoformat()
