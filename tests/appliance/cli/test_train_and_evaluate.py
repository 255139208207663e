import numpy as np
import pytest

from emosense.appliance.batch.console import FailureLog
from emosense.appliance.batch.datasets.face_extraction import load_examples
from emosense.appliance.batch.datasets.loader import find_items
from emosense.appliance.batch.evaluation import cross_validate
from emosense.appliance.config.pipeline_settings import DetectorSettings
from emosense.appliance.pipeline.face_detector import FaceDetector
from emosense.models.classification.base import ModelRequirements
from emosense.models.classification.registry import get_model_requirements
from emosense.models.loader import load_model
from tests.support.files import (
    invoke_cli,
    make_blank_image,
    make_portrait,
    parse_json_lines,
    save_image,
    write_labelled_dataset,
    write_video,
)


@pytest.fixture
def dataset(tmp_path):
    return write_labelled_dataset(tmp_path / "data", 6, Happiness="happy", Stern="neutral")


@pytest.mark.parametrize(
    "options", [(), ("--method", "fisherface", "-o", "size=20")], ids=["head", "fisherface"]
)
def test_training_is_deterministic_and_model_classifies_new_images(dataset, tmp_path, options):
    result = invoke_cli("train", dataset, "--out", tmp_path / "a.npz", *options)
    assert result.stdout == "" and "6 happy, 6 Stern" in result.stderr
    invoke_cli("train", dataset, "--out", tmp_path / "b.npz", "--jobs", 1, *options)
    assert (tmp_path / "a.npz").read_bytes() == (tmp_path / "b.npz").read_bytes()
    test_dataset = write_labelled_dataset(
        tmp_path / "test", 3, first_index=20, happy="happy", stern="neutral"
    )
    (report,) = parse_json_lines(
        invoke_cli("evaluate", test_dataset, "--model", tmp_path / "a.npz", "--json")
    )
    assert report["confusion"] == {"happy": {"happy": 3, "Stern": 0}, "Stern": {"happy": 0, "Stern": 3}}
    assert (report["accuracy"], report["mean_recall"], report["per_class"]["Stern"]["recall"]) == (1, 1, 1)


def test_undetected_face_counts_as_error_and_corrupt_file_is_reported(tmp_path):
    dataset = write_labelled_dataset(tmp_path / "data", 3, happy="happy")
    save_image(dataset / "happy/blank.png", make_blank_image())
    (dataset / "happy/corrupt.jpg").touch()
    result = invoke_cli(
        "evaluate", dataset, "--json", "--report", tmp_path / "report.html", expected_status=1
    )
    (report,) = parse_json_lines(result)
    assert (report["count"], report["accuracy"], report["no_face"]) == (4, 0.75, 1)
    assert "corrupt.jpg" in result.stderr and "--cropped" in result.stderr
    assert "75.0 %" in (tmp_path / "report.html").read_text()


def test_label_unknown_to_model_counts_as_error_unless_excluded(dataset):
    result = invoke_cli("evaluate", dataset)
    assert "50.0 %" in result.stdout and "has no label Stern" in result.stderr
    assert (
        parse_json_lines(invoke_cli("evaluate", dataset, "--json", "--labels", "happy"))[0]["accuracy"] == 1
    )
    invoke_cli("evaluate", dataset, "--labels", "stern", expected_status=1)


def test_cross_validation_reports_every_image(dataset, tmp_path):
    (report,) = parse_json_lines(
        invoke_cli("train", dataset, "--out", tmp_path / "a.npz", "--folds", 3, "--json")
    )
    assert (report["count"], report["accuracy"]) == (12, 1)


def test_folds_are_grouped_by_person(dataset):
    examples = load_examples(
        find_items(dataset, FailureLog()), FailureLog(), DetectorSettings(), ModelRequirements()
    ).examples
    examples = [example._replace(person=f"p{index % 4}") for index, example in enumerate(examples)]
    model, held_out_people = load_model("default"), []

    def fit_model(training_examples):
        assert len(training_examples) == 9
        held_out_people.extend({"p0", "p1", "p2", "p3"} - {example.person for example in training_examples})
        return model

    assert len(cross_validate(examples, fit_model, 4, seed=0)) == 12
    assert sorted(held_out_people) == ["p0", "p1", "p2", "p3"]


@pytest.mark.parametrize("method", ["default", "vlad"])
def test_example_stores_only_face_region_and_yields_same_crop(tmp_path, method):
    large_image = np.kron(make_portrait("happy"), np.ones((7, 7), np.uint8))
    save_image(tmp_path / "happy/large.bmp", large_image)
    (example,) = load_examples(
        find_items(tmp_path, FailureLog()), FailureLog(), DetectorSettings(), get_model_requirements(method)
    ).examples
    image, faces = FaceDetector(DetectorSettings()).detect_faces(large_image)
    assert example.image.pixels.size < large_image.size / 4
    difference = example.image.crop_box(example.face.rotated_box, 48).astype(int) - image.crop_box(
        faces[0].rotated_box, 48
    )
    assert np.abs(difference).max() <= 1


def test_motion_trains_on_videos_and_frame_directories(tmp_path):
    def make_mouth_opening_frames(index):
        frames = [make_portrait("neutral", index) for _ in range(5)]
        for frame_index, frame in enumerate(frames):
            frame[135:] = np.roll(frame[135:], frame_index, axis=0)
        return frames

    (tmp_path / "data/neutral").mkdir(parents=True)
    for index in range(1, 5):
        write_video(tmp_path / f"data/neutral/{index}.avi", [make_portrait("neutral", index)] * 5, fps=4)
        for frame_index, frame in enumerate(make_mouth_opening_frames(index)):
            save_image(tmp_path / f"data/surprise/{index}/{frame_index}.png", frame)
    invoke_cli("train", tmp_path / "data", "--method", "motion", "--out", tmp_path / "m.npz")
    (report,) = parse_json_lines(
        invoke_cli("evaluate", tmp_path / "data", "--model", tmp_path / "m.npz", "--json")
    )
    assert report["count"] == 8 and report["accuracy"] > 0.8


@pytest.mark.parametrize(
    ("arguments", "expected_status", "expected_text"),
    [
        (("--method", "magic"), 2, "fisherface"),
        (("-o", "size"), 2, "KEY=VALUE"),
        (("--json",), 2, "--folds"),
        (("--labels", "happy"), 1, "labels"),
    ],
)
def test_invalid_arguments_write_no_model(dataset, tmp_path, arguments, expected_status, expected_text):
    result = invoke_cli(
        "train", dataset, "--out", tmp_path / "a.npz", *arguments, expected_status=expected_status
    )
    assert expected_text in result.stderr
    assert not (tmp_path / "a.npz").exists()
