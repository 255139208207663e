import shutil
from pathlib import Path

import pytest

from emosense.appliance.storage import calibration_store
from emosense.appliance.storage.calibration_store import CalibrationStore
from emosense.common.errors import EmosenseError, UsageError
from emosense.models import WEIGHTS_DIRECTORY
from emosense.models.classification.model_file import read_model_file, write_model_file
from emosense.models.loader import build_model, load_model
from emosense.models.personalization.adapter_training import apply_calibrations
from emosense.models.personalization.multi_network_model import split_networks
from emosense.models.personalization.personalized_model import PersonalizedModel, get_calibration_features
from tests.support.calibration_harness import make_expression_frames

FORMAT_1_SAMPLE_PATH = Path(__file__).with_name("lesson-1.npz")  # its base model is a small one
LEGACY_SAMPLE_PATH = Path(__file__).parents[2] / "models/teaching/taught-default-1.npz"
# Written by commit 34a42e9, with its network: `neutral`, `happy`, and synthetic disgust as `scowl`.
PREVIOUS_RELEASE_SAMPLE_PATH = Path(__file__).with_name("samples") / "lesson-34a42e9.npz"


@pytest.fixture
def calibration_directory(state_directory):
    (state_directory / "taught/default").mkdir(parents=True)
    return state_directory / "taught/default"


def count_features(file):
    return {label: len(rows) for label, rows in get_calibration_features(file).items()}


def test_calibration_survives_a_restart_and_its_file_has_no_image(start_calibration_harness, state_directory):
    entries = start_calibration_harness().run_calibration("neutral", "gasp")["list"]
    (path,) = (state_directory / "taught").rglob("*.*")
    assert path.stat().st_mode & 0o777 == 0o600
    added_arrays = read_model_file(path).arrays.keys() - load_model("default").file.arrays.keys()
    assert {name.split(".")[0] for name in added_arrays} == {"lesson", "correction"}
    harness = start_calibration_harness()
    assert harness.classify_expression("gasp") == "gasp" and harness.snapshot.calibration["list"] == entries
    assert entries[0]["labels"] == ["neutral", "gasp"] and entries[0]["before"] < entries[0]["after"]


def test_removing_any_calibration_keeps_the_others(start_calibration_harness, state_directory):
    store = CalibrationStore("default", state_directory)
    exemplars = store.configured_model.head.refit_data.exemplars
    for index in range(12):
        store.add({f"own {index + 1}": exemplars[index : index + 1]}, store.configured_model, 0, 1)
    store.save()
    manager = start_calibration_harness().calibration
    manager.remove_calibration(2)
    for _ in range(9):
        manager.remove_calibration()
    status = start_calibration_harness().snapshot.calibration
    assert [entry["number"] for entry in status["list"]] == [1, 3]
    assert status["labels"][8:] == ["own 1", "own 3"]


def test_calibration_count_is_limited(start_calibration_harness, monkeypatch):
    monkeypatch.setattr(calibration_store, "MAX_CALIBRATIONS", 1)
    harness = start_calibration_harness()
    harness.run_calibration("neutral")
    with pytest.raises(UsageError, match="remove one"):
        harness.calibration.plan_session()


def test_corrupt_calibration_is_a_fault_until_a_reset_deletes_every_file(
    start_calibration_harness, calibration_directory
):
    start_calibration_harness().run_calibration("neutral", "gasp")
    (calibration_directory / "000002.npz").write_bytes(b"truncated")
    for harness in (start_calibration_harness(), start_calibration_harness()):
        assert "gasp" in harness.snapshot.model.labels
        assert "000002.npz" in harness.snapshot.state.faults["storage"]
    assert (calibration_directory / "000002.npz.damaged-1").read_bytes() == b"truncated"
    assert harness.calibration.remove_calibration(remove_all=True)["lessons"] == 0
    assert not calibration_directory.parent.exists() and not harness.snapshot.state.faults


def test_calibration_that_cannot_be_saved_is_applied_and_retried(start_calibration_harness, state_directory):
    harness = start_calibration_harness()
    state_directory.mkdir(exist_ok=True)
    (state_directory / "taught").touch()
    assert "gasp" in harness.run_calibration("neutral", "gasp")["labels"]
    assert "cannot be saved" in harness.snapshot.state.faults["storage"]
    (state_directory / "taught").unlink()
    harness.flush_stores()
    assert not harness.snapshot.state.faults and "gasp" in start_calibration_harness().snapshot.model.labels


def test_calibrations_apply_only_to_the_model_that_recorded_them(start_calibration_harness, tmp_path):
    model_path = shutil.copy(WEIGHTS_DIRECTORY / "default.npz", tmp_path / "custom.npz")
    start_calibration_harness(model_path).run_calibration("neutral")
    statuses = [start_calibration_harness(name).snapshot.calibration for name in (model_path, "default")]
    assert [status["lessons"] for status in statuses] == [1, 0]
    shutil.copy(WEIGHTS_DIRECTORY / "fisherface.npz", model_path)
    status = start_calibration_harness(model_path).snapshot.calibration
    assert (status["lessons"], status["teachable"]) == (0, False)


def test_format_1_record_loads(state_directory, calibration_directory):
    shutil.copy(FORMAT_1_SAMPLE_PATH, calibration_directory / "000007.npz")
    (calibration,) = CalibrationStore("default", state_directory).calibrations
    record = calibration.record
    assert (calibration.number, record.date.year, record.accuracy_after) == (7, 2027, 1)
    assert list(calibration.features) == ["neutral", "wink"]


def test_cumulative_legacy_files_are_split_without_loss(start_calibration_harness, calibration_directory):
    first = load_model(LEGACY_SAMPLE_PATH)
    second = apply_calibrations(first, [{"sad": first.head.refit_data.means[3:4].astype("int8")}])
    shutil.copy(LEGACY_SAMPLE_PATH, calibration_directory / "000001.npz")
    write_model_file(second.file, calibration_directory / "000002.npz")
    for _ in range(2):  # the second start-up loads the files that the first one split
        harness = start_calibration_harness()
        entries = harness.snapshot.calibration["list"]
        assert [entry["labels"] for entry in entries] == [["neutral", "gasp"], ["sad"]]
        _, older_file = split_networks(harness.snapshot.model.file)
        assert count_features(older_file) == count_features(second.file)
        assert harness.classify_expression("gasp") == "gasp"
    assert "gasp" not in harness.calibration.remove_calibration(1)["labels"]


@pytest.fixture
def upgraded_harness(start_calibration_harness, calibration_directory):
    """A service with calibration 1 (`gasp`) and calibration 2 (`scowl`), from two earlier releases."""
    shutil.copy(LEGACY_SAMPLE_PATH, calibration_directory / "000001.npz")
    shutil.copy(PREVIOUS_RELEASE_SAMPLE_PATH, calibration_directory / "000002.npz")
    return start_calibration_harness()


def test_calibrations_of_all_networks_stay_in_use_after_one_is_redone(
    upgraded_harness, start_calibration_harness
):
    def classify_expressions(harness):
        return [harness.classify_expression(name) for name in ("gasp", "disgust", "neutral")]

    assert classify_expressions(upgraded_harness) == ["gasp", "scowl", "neutral"]
    assert upgraded_harness.calibration.plan_session(redo=2)["steps"] == ["neutral", "happy", "scowl"]
    status = upgraded_harness.run_calibration("neutral", "happy", scowl="disgust")
    flags = [(entry["number"], entry["older_network"], entry["in_use"]) for entry in status["list"]]
    assert flags == [(1, True, True), (3, False, True)]
    for harness in (upgraded_harness, start_calibration_harness()):
        assert classify_expressions(harness) == ["gasp", "scowl", "neutral"]
    upgraded_harness.calibration.remove_calibration(1)
    assert isinstance(upgraded_harness.snapshot.model, PersonalizedModel)  # it runs one network again


def test_newer_calibration_overrides_one_of_an_older_network(upgraded_harness):
    assert upgraded_harness.run_calibration("neutral", yawn="gasp")["report"]["accepted"]
    assert upgraded_harness.classify_expression("gasp") == "yawn"


def test_older_networks_change_no_attributes_and_round_trip_through_a_file(upgraded_harness, tmp_path):
    model, result = (
        upgraded_harness.snapshot.model,
        upgraded_harness.process_frames(make_expression_frames("gasp")),
    )
    write_model_file(model.file, tmp_path / "combined.npz")
    prediction, reloaded_prediction, default_prediction = (
        each.predict(result.image, result.faces[0].detection, 0, {})
        for each in (model, load_model(tmp_path / "combined.npz"), load_model("default"))
    )
    assert prediction == reloaded_prediction and prediction.attributes == default_prediction.attributes
    with pytest.raises(EmosenseError, match="not a usable"):
        build_model(model.file._replace(meta={"networks": [{}]}))


def test_incomplete_redo_keeps_the_old_calibration(upgraded_harness, calibration_directory):
    harness = upgraded_harness
    harness.calibration.plan_session(redo=2)
    with pytest.raises(EmosenseError, match=r"lesson 2 is kept .* record scowl"):
        harness.run_calibration("neutral", "happy")
    assert harness.calibration.plan_session(["sad"])["steps"] == ["sad", "scowl"]
    status = harness.run_calibration(scowl="neutral", confirmed=True)
    assert not status["report"]["accepted"] and "scowl" in status["labels"]
    assert (calibration_directory / "000002.npz").read_bytes() == PREVIOUS_RELEASE_SAMPLE_PATH.read_bytes()
