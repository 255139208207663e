"""Undelivered events on disk: `outbox.db` (format 2), and the migration from `outbox.json` (format 1)."""

import logging
from collections.abc import Collection, Sequence
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from emosense.appliance.storage.event import Event
from emosense.appliance.storage.health import StorageHealth
from emosense.appliance.storage.sqlite import is_initialized, open_transaction
from emosense.common import files
from emosense.common.errors import CorruptFileError, StorageError

FORMAT_VERSION = 2
SCHEMA = (
    "CREATE TABLE IF NOT EXISTS events (boot TEXT, seq INTEGER, json BLOB, UNIQUE (boot, seq))",
    "CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value INTEGER)",
)
CORRUPTION_REMEDY = "delete the quarantined file to clear this fault"
log = logging.getLogger(__name__)


class OutboxMetadata(NamedTuple):
    """The rows of the table `facts`. Field names and order are stored."""

    dropped: int = 0
    broker_has_answered: bool = False


class OutboxFormat1(msgspec.Struct):
    format: Literal[1]
    dropped: int
    events: list[Event]

    def __post_init__(self) -> None:
        _validate_event_times(self.events)


class OutboxStore:
    def __init__(self, state_directory: Path, health: StorageHealth) -> None:
        self._path, self._health = state_directory / "outbox.db", health
        self._format_1_path = state_directory / "outbox.json"
        self._obsolete_file: Path | None = None  # deleted once the database holds its events
        self._saved_events: set[Event] = set()
        self._saved_metadata = OutboxMetadata()
        self.needs_retry = False  # whether the last `save` or `erase_all` failed

    def load(self) -> tuple[list[Event], OutboxMetadata]:
        """Return the events, oldest first, and the metadata. Convert a format 1 file, if there is one.

        Errors are reported as faults, not raised.
        """
        events: list[Event] = []
        try:
            events, self._saved_metadata = read_outbox_database(self._path)
        except StorageError as error:
            self._report_load_error(self._path, error)
        self._saved_events = set(events)
        return self._migrate_format_1(events, self._saved_metadata)

    @property
    def has_contents(self) -> bool:
        """Whether the database is known to hold anything."""
        return bool(self._saved_events) or self._saved_metadata != OutboxMetadata()

    def erase_all(self) -> None:
        """Delete the files of every format, with journals and quarantined copies. A failure is reported."""
        try:
            for path in (self._path, self._format_1_path):
                for each in path.parent.glob(f"{path.name}*"):
                    files.remove_file(each)
        except StorageError as error:
            self.needs_retry = True
            self._health.report_fault(self, error)
            return
        self._saved_events, self._saved_metadata, self.needs_retry = set(), OutboxMetadata(), False
        self._health.report_ok(self)

    def contains_event(self, event: Event) -> bool:
        return event in self._saved_events

    def save(self, events: Sequence[Event], metadata: OutboxMetadata) -> StorageError | None:
        """Make the database hold exactly `events` and `metadata`, writing only the difference.

        Return the error, which has been reported as a fault, or None on success.
        """
        added = [event for event in events if event not in self._saved_events]
        removed = self._saved_events.difference(events)
        try:
            if added or removed or metadata != self._saved_metadata:
                self._write_changes(added, removed, metadata)
                self._saved_events, self._saved_metadata = set(events), metadata
            if self._obsolete_file:
                files.remove_file(self._obsolete_file)
                self._obsolete_file = None
        except StorageError as error:
            if isinstance(error, CorruptFileError):  # quarantined, so the retry creates a new database
                self._saved_events, self._saved_metadata = set(), OutboxMetadata()
            self.needs_retry = True
            self._health.report_fault(self, error)
            return error
        self.needs_retry = False
        self._health.report_ok(self)
        return None

    def _migrate_format_1(
        self, events: list[Event], metadata: OutboxMetadata
    ) -> tuple[list[Event], OutboxMetadata]:
        """Merge `outbox.json` into `events` and `metadata`, save the result, and return it."""
        try:
            legacy = files.load_json(self._format_1_path, OutboxFormat1)
        except StorageError as error:
            self._report_load_error(self._format_1_path, error)
            legacy = None
        if legacy:
            events = list(dict.fromkeys(events + legacy.events))
            # Format 1 did not record whether a broker had answered. Assume so, rather than lose its events.
            has_answered = metadata.broker_has_answered or bool(legacy.events)
            metadata = OutboxMetadata(max(metadata.dropped, legacy.dropped), has_answered)
            self._obsolete_file = self._format_1_path
            self.save(events, metadata)
        return events, metadata

    def _report_load_error(self, path: Path, error: StorageError) -> None:
        if isinstance(error, CorruptFileError):
            log.error("%s", error)
            self._health.check_corruption(path, "its events are lost", CORRUPTION_REMEDY)
        else:
            self._health.report_fault(path, error)

    def _write_changes(
        self, added: Sequence[Event], removed: Collection[Event], metadata: OutboxMetadata
    ) -> None:
        with open_transaction(self._path) as database:
            for statement in (*SCHEMA, f"PRAGMA user_version = {FORMAT_VERSION}", "DELETE FROM facts"):
                database.execute(statement)
            database.executemany("INSERT INTO facts VALUES (?, ?)", metadata._asdict().items())
            removed_keys = [(event.boot, event.seq) for event in removed]
            database.executemany("DELETE FROM events WHERE boot = ? AND seq = ?", removed_keys)
            added_rows = [(event.boot, event.seq, msgspec.json.encode(event)) for event in added]
            database.executemany("INSERT OR IGNORE INTO events VALUES (?, ?, ?)", added_rows)


def read_outbox_database(path: Path) -> tuple[list[Event], OutboxMetadata]:
    """Return the events, oldest first, and the metadata. Writes only to quarantine a corrupt file."""
    if not path.exists():
        return [], OutboxMetadata()
    with open_transaction(path) as database:
        if not is_initialized(database, FORMAT_VERSION):
            return [], OutboxMetadata()
        rows = database.execute("SELECT json FROM events ORDER BY rowid")
        events = [msgspec.json.decode(encoded, type=Event) for (encoded,) in rows]
        _validate_event_times(events)
        values = [value for _, value in database.execute("SELECT * FROM facts ORDER BY rowid")]
        return events, msgspec.convert(values, OutboxMetadata, strict=False)


def _validate_event_times(events: Sequence[Event]) -> None:
    for event in events:
        if not datetime.fromisoformat(event.time).tzinfo:
            raise ValueError(f"event time {event.time!r} has no UTC offset")
