import shutil
import sqlite3
import time
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest

from emosense.appliance.service import totals
from emosense.appliance.service.durations import DurationMeter
from emosense.appliance.service.totals import Totals, TotalsRecorder
from emosense.appliance.storage.health import StorageHealth
from emosense.appliance.storage.totals_store import TotalsStore
from tests.support.health_recorder import HealthRecorder
from tests.support.result_factory import make_attentive_face, make_face_result, make_frame_result

LABELS = ("neutral", "happy")
DAY_SECONDS = 86_400
FRAME_SECONDS = 30


class FakeClock:
    """Replaces the module `time`."""

    elapsed_seconds = offset_seconds = 0.0
    is_synchronized = True

    def monotonic(self):
        return self.elapsed_seconds

    def time(self):
        return self.elapsed_seconds + self.offset_seconds


class InlineQueue:
    """Replaces both the command queue and the worker, by running each call at once."""

    def run_inline(self, function, *args):
        return function(*args)

    post = call = call_and_publish = run_inline


class TotalsHarness:
    def __init__(self, directory, clock):
        self.directory, self.clock, self.health = directory, clock, HealthRecorder()
        self._track_id = 0

    def start(self, local_time=None, retention_days=30):
        """Start, or restart without flushing, with the wall clock at any `local_time`."""
        if local_time:
            self.clock.offset_seconds += datetime.fromisoformat(local_time).timestamp() - self.clock.time()
        store = TotalsStore(self.directory, StorageHealth(self.health))
        self.recorder = TotalsRecorder(store, InlineQueue(), retention_days)
        self.totals = Totals(self.recorder, store, InlineQueue(), InlineQueue())
        return self

    def simulate_visit(self, *segments, make_face=make_face_result):
        """Each segment is a duration in minutes and a label, or None for an empty scene."""
        self._track_id += 1
        for minutes, label in segments:
            result = make_frame_result(0, *([make_face(self._track_id, label)] if label else []))
            durations = DurationMeter().measure_frame(result, FRAME_SECONDS)
            for _ in range(minutes * 60 // FRAME_SECONDS):
                self.totals.flush_if_due(self.clock.is_synchronized)
                self.recorder.handle_frame(result, self.clock.monotonic(), durations)
                self.clock.elapsed_seconds += FRAME_SECONDS

    def get_rows(self, *columns, period="hour"):
        return [tuple(row[column] for column in columns) for row in self.totals.get_rows(LABELS, period)]


@pytest.fixture
def harness(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        patch.setattr(totals, "time", clock := FakeClock())
        yield TotalsHarness(tmp_path, clock)
    time.tzset()


def test_visit_counts_in_its_arrival_hour_and_its_duration_in_each_hour(harness):
    harness.start("2027-01-04T09:50")
    harness.simulate_visit((20, "neutral"), (5, "happy"), (1, "neutral"), (1, "happy"), (3, None))
    columns = "visits", "smiling_visits", "stayed_seconds", "seconds_happy", "watched_seconds"
    assert harness.get_rows("start", *columns) == [
        ("2027-01-04T09:00:00+01:00", 1, 1, 600, 0, 600),
        ("2027-01-04T10:00:00+01:00", 0, 0, 1020, 360, 1200),
    ]
    assert harness.get_rows("start", *columns, period="month") == [("2027-01", 1, 1, 1620, 360, 1800)]


def test_crash_loses_under_five_minutes_and_shutdown_loses_nothing(harness):
    harness.start("2027-01-04T09:00").simulate_visit((19, "happy"))
    assert harness.start().get_rows("watched_seconds") == [(900,)]
    harness.simulate_visit((1, "happy"))
    harness.recorder.request_flush()
    assert harness.start().get_rows("watched_seconds", "visits") == [(960, 2)]


@pytest.mark.parametrize(("date", "hour_count"), [("2027-03-28", 23), ("2027-10-31", 25)])
def test_daylight_saving_transition_changes_the_day_length(harness, date, hour_count):
    harness.start(f"{date}T00:00").simulate_visit((26 * 60, None))
    assert harness.get_rows("start", "watched_seconds", period="day")[0] == (date, hour_count * 3600)
    assert set(harness.get_rows("watched_seconds")[:26]) == {(3600,)}


def test_hours_are_local_in_a_time_zone_with_a_half_hour_offset(harness, monkeypatch):
    monkeypatch.setenv("TZ", "IST-5:30")
    time.tzset()
    harness.start("2027-01-04T23:45").simulate_visit((20, "happy"))
    rows = harness.get_rows("start", "watched_seconds", period="day")
    assert rows == [("2027-01-04", 900), ("2027-01-05", 300)]
    monkeypatch.undo()


def test_clock_jump_of_years_adds_no_time_and_deletes_nothing(harness):
    harness.start("2027-01-04T09:00", retention_days=3)
    for jump_days in (0, 1, 1, 3650, -3650):
        harness.clock.offset_seconds += jump_days * DAY_SECONDS
        harness.simulate_visit((10, "happy"))
    rows = harness.get_rows("visits", "watched_seconds", period="day")
    assert rows == [(1, 600), (1, 600), (2, 1200), (1, 600)]


def test_sums_from_before_clock_synchronization_move_to_the_corrected_hour(harness):
    harness.clock.is_synchronized = False
    harness.start("2027-01-01T18:00").simulate_visit((2, "happy"))
    assert harness.get_rows("start", period="day") == [("2027-01-01",)]
    harness.clock.offset_seconds += 3 * DAY_SECONDS
    harness.clock.is_synchronized = True
    harness.simulate_visit((1, None))
    assert harness.get_rows("start", "visits", "watched_seconds", period="day") == [("2027-01-04", 1, 180)]


def test_expired_days_are_deleted_and_zero_retention_leaves_no_file(harness):
    harness.start("2027-01-01T09:00", retention_days=2)
    for _ in range(6):
        harness.clock.offset_seconds += DAY_SECONDS
        harness.simulate_visit((10, "happy"))
    harness.recorder.request_flush()
    assert harness.start().get_rows("start", period="day") == [(f"2027-01-0{day}",) for day in (5, 6, 7)]
    harness.recorder.set_retention_days(0)
    harness.simulate_visit((10, "happy"))
    assert (harness.get_rows(), list(harness.directory.iterdir())) == ([], [])


@pytest.mark.parametrize(("initial_days", "interval_days"), [(365, 7), (30, 7), (3650, 400)])
def test_rows_expire_by_date_on_a_sensor_that_rarely_runs(harness, initial_days, interval_days):
    harness.start("2027-01-01T09:00", retention_days=initial_days)
    for _ in range(9):
        harness.clock.offset_seconds += interval_days * DAY_SECONDS
        harness.simulate_visit((6, "happy"))
    harness.recorder.request_flush()
    harness.recorder.set_retention_days(30)
    stored_rows = harness.start(retention_days=3650).get_rows("visits", period="day")
    assert stored_rows == [(1,)] * (30 // interval_days + 1)


def test_format_1_loads_and_a_corrupt_file_is_a_fault_until_erased(harness):
    path = shutil.copy(Path(__file__).with_name("samples") / "totals-1.db", harness.directory / "totals.db")
    assert harness.start("2027-01-04T09:30").get_rows("visits", "seconds_wink") == [(3, 12.5)]
    path.write_bytes(b"corrupt" * 999)
    harness.simulate_visit((11, "happy"))
    assert "totals.db.damaged-1" in harness.health.faults["storage"]
    assert harness.get_rows("watched_seconds") == [(660,)]
    harness.totals.erase_all()
    assert not harness.health.faults


@pytest.mark.parametrize(("version", "expected_facing_seconds"), [(1, None), (2, 20.5)])
def test_each_format_keeps_its_rows_and_gains_facing_time(harness, version, expected_facing_seconds):
    sample_path = Path(__file__).with_name("samples") / f"totals-{version}.db"
    path = shutil.copy(sample_path, harness.directory / "totals.db")
    (saved_row,) = harness.start("2027-01-04T09:30").totals.get_rows(LABELS)
    assert list(saved_row.items())[-2:] == [
        ("seconds_wink", 12.5),
        ("facing_seconds", expected_facing_seconds),
    ]

    harness.start("2027-01-04T11:00").simulate_visit(
        (2, "neutral"), make_face=lambda track_id, _: make_attentive_face(track_id)
    )
    harness.recorder.request_flush()
    first_row, last_row = harness.start().totals.get_rows(LABELS)
    assert (first_row, last_row["facing_seconds"], harness.health.faults) == (saved_row, 120, {})
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (2,)
