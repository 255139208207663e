"""The outbox, the zones and the pause state in the state directory."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from emosense.appliance.config.loader import build_settings
from emosense.appliance.pipeline.results import LabelTransition
from emosense.appliance.service import outbox as outbox_module
from emosense.appliance.service.events import EventFactory
from emosense.appliance.service.outbox import MAX_EVENTS, Outbox, OutboxWriter
from emosense.appliance.storage.health import StorageHealth
from emosense.appliance.storage.outbox_store import OutboxStore
from emosense.common.errors import UsageError
from emosense.models.classification.labels import get_emoticon
from tests.support.health_recorder import HealthRecorder

SAMPLES_DIRECTORY = Path(__file__).parent / "samples"
HAPPY_TRANSITION = LabelTransition(1, "happy", "absent", 0.9)
ZONES = ((0.5, 0, 0.5, 1),)
CORRUPTIONS = [
    lambda text: "",
    lambda text: text[:30],
    lambda text: "\0" * len(text),
    lambda text: text.replace('"format":1', '"format":99'),
    lambda text: text.replace("00.123Z", "00").replace("1.0", "7"),
]


def open_outbox(directory, storage_health=None):
    """Load the outbox as a start-up does, and return it with its writer."""
    store = OutboxStore(directory, storage_health or StorageHealth(HealthRecorder()))
    outbox = Outbox(*store.load())
    return outbox, OutboxWriter(outbox, store)


def read_directory(directory):
    return {path.name: (path.stat().st_mtime_ns, path.read_bytes()) for path in directory.iterdir()}


def get_sequence_numbers(outbox):
    return [queued.event.seq for queued in outbox.peek_oldest(MAX_EVENTS)]


@pytest.mark.parametrize("sample_name", ["outbox-1.json", "outbox-2.db"])
def test_each_outbox_format_loads_and_is_converted_at_startup(tmp_path, sample_name):
    shutil.copy(SAMPLES_DIRECTORY / sample_name, tmp_path / f"outbox{Path(sample_name).suffix}")
    if sample_name == "outbox-2.db":  # the sample is from a sensor that no broker has answered
        with closing(sqlite3.connect(tmp_path / "outbox.db")) as database, database:
            database.execute("UPDATE facts SET value = 1 WHERE name = 'broker_has_answered'")
    (event,) = json.loads((SAMPLES_DIRECTORY / "outbox-1.json").read_text())["events"]
    for _ in range(2):
        outbox, _ = open_outbox(tmp_path)
        payloads = [json.loads(queued.encode_payload()) for queued in outbox.peek_oldest(9)]
        assert payloads == [event | {"late": True}]
        assert outbox.dropped_count == 3
        assert read_directory(tmp_path).keys() == {"outbox.db"}


def test_failed_outbox_conversion_keeps_the_format_1_file_and_is_retried(tmp_path):
    shutil.copy(SAMPLES_DIRECTORY / "outbox-1.json", tmp_path / "outbox.json")
    (tmp_path / "outbox.db").mkdir()
    health = HealthRecorder()
    outbox, writer = open_outbox(tmp_path, StorageHealth(health))
    assert (
        len(outbox) == 1 and (tmp_path / "outbox.json").exists() and "outbox.db" in health.faults["storage"]
    )
    (tmp_path / "outbox.db").rmdir()
    writer.flush_pending()
    assert read_directory(tmp_path).keys() == {"outbox.db"}
    assert len(open_outbox(tmp_path)[0]) == 1


def test_events_are_written_only_if_overdue_and_a_broker_has_answered(tmp_path, monkeypatch):
    (outbox, writer), factory = open_outbox(tmp_path), EventFactory("test")
    monkeypatch.setattr(outbox_module, "WRITE_DELAY_SECONDS", 0)
    outbox.add(factory.create_event(HAPPY_TRANSITION))
    writer.flush_pending()
    writer.flush_all()
    assert read_directory(tmp_path) == {}

    outbox.mark_broker_answered()
    writer.flush_pending()
    outbox, writer = open_outbox(tmp_path)
    assert get_sequence_numbers(outbox) == [1]
    outbox.add(factory.create_event(HAPPY_TRANSITION))
    outbox.acknowledge(outbox.peek_oldest(1)[0])
    writer.flush_pending()
    outbox, writer = open_outbox(tmp_path)
    assert get_sequence_numbers(outbox) == [2]

    outbox.acknowledge(outbox.peek_oldest(1)[0])
    writer.flush_pending()
    monkeypatch.setattr(outbox_module, "WRITE_DELAY_SECONDS", 600)
    expected_files = read_directory(tmp_path)
    outbox.mark_broker_answered()
    for _ in range(9):
        outbox.add(factory.create_event(HAPPY_TRANSITION))
        writer.flush_pending()
        outbox.acknowledge(outbox.peek_oldest(1)[0])
    writer.flush_all()
    assert read_directory(tmp_path) == expected_files


@pytest.mark.parametrize("corrupt_text", CORRUPTIONS)
def test_corrupt_format_1_outbox_is_a_fault_until_it_is_deleted(tmp_path, corrupt_text):
    text, health = corrupt_text((SAMPLES_DIRECTORY / "outbox-1.json").read_text()), HealthRecorder()
    (tmp_path / "outbox.json").write_text(text)
    storage_health = StorageHealth(health)
    _, writer = open_outbox(tmp_path, storage_health)
    writer.flush_all()
    assert "outbox.json is corrupt" in health.faults["storage"]
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"outbox.json.damaged-1": text}
    (tmp_path / "outbox.json.damaged-1").unlink()
    storage_health.recheck_corruption()
    assert health.faults == {}


@pytest.mark.parametrize("corruption", ["noise", "PRAGMA user_version = 9", "UPDATE events SET json = '{'"])
def test_corrupt_outbox_database_is_quarantined_and_recreated(tmp_path, corruption):
    path, health = shutil.copy(SAMPLES_DIRECTORY / "outbox-2.db", tmp_path / "outbox.db"), HealthRecorder()
    if corruption == "noise":
        path.write_bytes(b"noise" * 999)
    else:
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(corruption)
    outbox, writer = open_outbox(tmp_path, StorageHealth(health))
    outbox.mark_broker_answered()
    outbox.add(EventFactory("test").create_event(HAPPY_TRANSITION))
    writer.flush_all()
    assert "outbox.db.damaged-1" in health.faults["storage"]
    assert get_sequence_numbers(open_outbox(tmp_path)[0]) == [1]


def test_events_expire_after_an_hour_only_until_a_broker_has_answered(tmp_path, monkeypatch):
    shutil.copy(SAMPLES_DIRECTORY / "outbox-2.db", tmp_path / "outbox.db")  # its event is days old
    monkeypatch.setattr(outbox_module, "_compute_age_seconds", lambda _event: 3601)
    (outbox, writer), factory = open_outbox(tmp_path), EventFactory("test")
    outbox.add(factory.create_event(HAPPY_TRANSITION))
    writer.flush_pending()
    assert (get_sequence_numbers(outbox), read_directory(tmp_path)) == ([1], {})
    monkeypatch.setattr(outbox_module, "UNANSWERED_RETENTION_SECONDS", -1)
    writer.flush_pending()
    assert (len(outbox), outbox.dropped_count) == (0, 5)
    outbox.mark_broker_answered()
    outbox.add(factory.create_event(HAPPY_TRANSITION))
    writer.flush_all()
    assert get_sequence_numbers(open_outbox(tmp_path)[0]) == [2]


@pytest.mark.parametrize("is_runtime_change", [False, True])
def test_turning_mqtt_off_erases_the_outbox(start_service, state_directory, is_runtime_change):
    state_directory.mkdir()
    shutil.copy(SAMPLES_DIRECTORY / "outbox-1.json", state_directory / "outbox.json")
    (state_directory / "outbox.db.damaged-1").write_text("events")
    service = start_service(mqtt={"host": "localhost" if is_runtime_change else ""}).service
    if is_runtime_change:
        assert len(service.outbox) == 1
        service.settings_manager.change_settings({"mqtt": {"host": ""}})
        service.store_flusher.flush_stores()
    service.outbox.add(EventFactory("test").create_event(HAPPY_TRANSITION))
    assert (len(service.outbox), list(state_directory.glob("outbox*"))) == (0, [])


def test_waiting_demo_events_are_dropped_when_a_camera_is_set(tmp_path):
    (outbox, _), factory = open_outbox(tmp_path), EventFactory("test")
    outbox.add(replace(factory.create_event(HAPPY_TRANSITION), demo=True))
    outbox.add(factory.create_event(HAPPY_TRANSITION))
    for source, expected in [("demo", [1, 2]), ("usb:0", [2])]:
        outbox.apply_settings(build_settings({"camera.source": source}))
        assert get_sequence_numbers(outbox) == expected


def test_new_and_existing_state_files_are_private(start_service, state_directory):
    old_paths = [state_directory / "totals.db.damaged-1", state_directory / "taught/other/000001.npz"]
    for path in [*old_paths, unrelated_path := state_directory / "notes.txt"]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        path.chmod(0o644)
    service = start_service().service
    service.outbox.mark_broker_answered()
    service.pause_control.set_paused(True)
    service.zone_control.set_zones(ZONES)
    service.settings_manager.change_settings({"device": {"name": "Hall"}})
    service.store_flusher.flush_stores()
    modes = {path.name: path.stat().st_mode & 0o777 for path in state_directory.rglob("*") if path.is_file()}
    assert modes.pop(unrelated_path.name) == 0o644
    assert set(modes.values()) == {0o600} and {"outbox.db", "paused", "zones.json"} <= modes.keys()


def test_full_outbox_drops_and_counts_the_oldest_events(tmp_path):
    (outbox, writer), factory = open_outbox(tmp_path), EventFactory("test")
    outbox.mark_broker_answered()
    outbox.add(factory.create_event(HAPPY_TRANSITION))
    (in_flight,) = outbox.peek_oldest(1)
    for _ in range(MAX_EVENTS + 2):
        outbox.add(factory.create_event(HAPPY_TRANSITION))
    outbox.acknowledge(in_flight)
    writer.flush_all()
    for each in (outbox, open_outbox(tmp_path)[0]):
        assert (len(each), each.dropped_count, get_sequence_numbers(each)[0]) == (MAX_EVENTS, 2, 4)


@pytest.mark.parametrize("corrupt_text", CORRUPTIONS)
def test_corrupt_zones_load_from_the_backup_and_the_fault_persists(
    state_directory, start_service, corrupt_text
):
    state_directory.mkdir()
    path = shutil.copy(SAMPLES_DIRECTORY / "zones-1.json", state_directory / "zones.json")
    text = path.read_text()
    assert start_service().snapshot.zones == ZONES
    path.write_text(corrupt_text(text))
    for _ in range(2):
        harness = start_service()
        assert (harness.loop.pipeline.ignore_zones, harness.snapshot.pause.is_paused) == (ZONES, False)
        assert "zones.json is corrupt" in harness.snapshot.state.faults["storage"]
    harness.service.zone_control.set_zones(ZONES)
    assert harness.snapshot.state.faults == start_service().snapshot.state.faults == {}


def test_lost_zones_pause_the_sensor_and_are_a_fault_until_the_file_is_deleted(
    state_directory, start_service
):
    state_directory.mkdir()
    (state_directory / "zones.json").write_text("{")
    first, second = start_service(), start_service()
    assert first.snapshot.state.status == second.snapshot.state.status == "paused"
    second.service.pause_control.set_paused(False)
    third = start_service()
    assert not third.snapshot.pause.is_paused
    assert "zones.json.damaged-1" in third.snapshot.state.faults["storage"]
    (state_directory / "zones.json.damaged-1").unlink()
    third.flush_stores()
    assert third.snapshot.state.faults == {}


def test_deleting_the_zones_file_deletes_the_zones(state_directory, start_service):
    start_service().service.zone_control.set_zones(ZONES)
    (state_directory / "zones.json").unlink()
    assert (start_service().snapshot.zones, start_service().snapshot.pause.is_paused) == ((), False)


def test_pause_persists_when_state_files_are_corrupt(state_directory, start_service):
    start_service().service.pause_control.set_paused(True)
    for path in state_directory.iterdir():
        path.write_bytes(b"\xff\0")
    assert start_service().snapshot.pause.is_paused


def test_only_the_current_pause_can_be_marked_published(start_service):
    harness = start_service()
    for is_paused in (True, False, True):
        harness.service.pause_control.set_paused(is_paused)
    for revision, expected in [(1, False), (3, True)]:
        harness.service.pause_control.mark_published(revision)
        assert harness.snapshot.pause.is_published is expected
        harness.flush_stores()
        assert start_service().snapshot.pause.is_published is expected


@pytest.mark.parametrize(
    "zones", [[[0, 0, 1]], [[0, 0, 2, 1]], [[0, 0, float("nan"), 1]], [[0, 0, 1, 1]] * 101]
)
def test_invalid_zones_are_rejected(start_service, zones):
    with pytest.raises(UsageError, match="each from 0 to 1"):
        start_service().service.zone_control.set_zones(zones)


def test_every_label_has_an_emoticon():
    assert [get_emoticon(label) for label in ("happy", "absent", "yawn")] == [":)", "", ":yawn:"]
