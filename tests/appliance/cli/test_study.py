import shutil
import sys

import cv2
import pytest
from click.testing import CliRunner
from PIL import Image

from emosense.appliance.batch.datasets.directory_layouts import CK_CODES, FILENAME_CODES
from emosense.appliance.cli.cli import main
from emosense.appliance.experiments import fisher, image_methods, video_methods
from emosense.appliance.experiments.datasets import BASIC_EXPRESSIONS, BASIC_LABELS
from tests.support.cartoon_faces import write_dataset
from tests.support.fake_camera import make_scene, write_clip

CROP_OPTIONS = ("--cropped", "--set", "detector.landmarks=cascade")


def run_study(*arguments):
    return CliRunner().invoke(main, ["study", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture(scope="module")
def dataset_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sets")
    train_path = write_dataset(directory / "train", range(8))
    return train_path, write_dataset(directory / "test", range(20, 24), ("neutral", "happy", "surprise"))


def test_pairs_cover_labels_common_to_both_datasets(dataset_paths):
    rows = [line.split() for line in run_study("pairs", *dataset_paths, *CROP_OPTIONS).stdout.splitlines()]
    assert [rows[0], rows[1][0], rows[2][0]] == [["happy", "surprise"], "neutral", "happy"]
    assert all(float(cell) >= 75 for cell in rows[1][1::2] + rows[2][1::2])


def test_size_sweep_prints_and_plots_f_measures(dataset_paths, tmp_path, monkeypatch):
    monkeypatch.setattr(fisher, "SWEEP_SIZES", (6, 13, 100))
    result = run_study(
        "sizes", *dataset_paths, *CROP_OPTIONS, "-o", "classifier=nearest", "--plot", tmp_path / "f.png"
    )
    assert [line.split()[0] for line in result.stdout.splitlines()] == ["size", "6", "13", "100"]
    assert Image.open(tmp_path / "f.png").size == (700, 400)


def test_integer_and_float_classifiers_agree(dataset_paths):
    assert "agree on 100.0 % of 12 faces" in run_study("agreement", *dataset_paths, *CROP_OPTIONS).stdout


def test_ica_montages_are_written(tmp_path):
    assert run_study("pictures", "ica", tmp_path).exit_code == 0
    assert Image.open(tmp_path / "prototypes.png").size == (8 * 62, 72)
    assert Image.open(tmp_path / "basis.png").width == 15 * 62
    rejected = run_study("pictures", "vlad", tmp_path)
    assert rejected.exit_code == 2
    assert "only an ica model" in rejected.stderr


@pytest.fixture
def data_directory(tmp_path):
    """A directory with the layout of the research datasets, filled with two portraits."""
    happy_image, neutral_image = (make_scene(name, width=320, height=240) for name in ("happy", "neutral"))

    def write_image(path, pixels):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(tmp_path / path), pixels)

    for label in BASIC_LABELS:
        for person in range(5):
            name, frame = f"S{person:03}_001", happy_image if label == "happy" else neutral_image
            write_image(f"ckplus/{label}/{name}_00000001.png", frame[50:170, 100:220])
            for index, pixels in enumerate((neutral_image, frame) if label in BASIC_EXPRESSIONS else ()):
                write_image(f"ckplus_pairs/{label}/{name}/{name}_0000000{index}.png", pixels)
    shutil.copytree(tmp_path / "ckplus", tmp_path / "kdef")
    shutil.copytree(tmp_path / "ckplus_pairs", tmp_path / "ckplus_series")
    write_image("bioid/a.png", happy_image)
    (tmp_path / "bioid/eyes.csv").write_text("file,left_x,left_y,right_x,right_y\na.png,143,101,186,103\n")
    (tmp_path / "clips").mkdir()
    write_clip(tmp_path / "clips/00.avi", (neutral_image, 1))
    return tmp_path


def test_into_replaces_tables_in_markdown_file(data_directory, monkeypatch):
    monkeypatch.setattr(
        image_methods, "VARIANTS", [("fisherface", {"size": "8"}, "51 %"), ("default", {}, "")]
    )
    monkeypatch.setattr(image_methods, "LEAKAGE_VARIANTS", [("bow", {"words": "4"}, "")])
    monkeypatch.setattr(video_methods, "VARIANTS", [({"regions": "template"}, "75 %")])
    markdown_path = data_directory / "tables.md"
    names = ("shipped", "stills", "leaky", "motion", "detectors")
    markdown_path.write_text("".join(f"Kept.\n\n<!-- table: {name} -->\n| old |\n\n" for name in names))
    result = run_study("table", data_directory, "--into", markdown_path)
    assert result.exit_code == 0, result.stderr
    text = markdown_path.read_text()
    assert "| old |" not in text
    assert text.count("Kept.") == 5
    assert all(line in text for line in result.stdout.splitlines())
    # Only `happy` has a distinct image. The other six labels get one prediction, so 2 of 7 are correct.
    assert "| `fisherface` size=8 | 28.6 % (28.6 %) | 28.6 % | 28.6 % |" in text
    assert "| `default` | `network` | 100.0 % | 100.0 % | 0 in 1 |" in text
    markdown_path.write_text(
        text.replace("51 %", "kept").replace("| `default` | 28.6 %", "| `default` | stale")
    )
    assert run_study("table", data_directory, "--method", "default", "--into", markdown_path).exit_code == 0
    assert "kept" in markdown_path.read_text()
    assert "stale" not in markdown_path.read_text()
    assert markdown_path.read_text().count("\n") == text.count("\n")


def test_into_is_usage_error_without_source_checkout(data_directory, monkeypatch):
    for module in "doc_tools", "doc_tools.markdown_tables":
        monkeypatch.setitem(sys.modules, f"emosense.appliance.experiments.{module}", None)
    result = run_study("table", data_directory, "--into", data_directory / "tables.md")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "needs a source checkout" in result.stderr


def test_datasets_in_published_layouts_are_accepted(data_directory, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(image_methods, "VARIANTS", [("fisherface", {"size": "8"}, "")])
    monkeypatch.setattr(video_methods, "VARIANTS", [({"regions": "template"}, "")])
    published_directory, codes = (
        tmp_path_factory.mktemp("published"),
        {label: code for code, label in FILENAME_CODES.items() if code != "FE"},
    )

    def copy_file(source, name):
        (published_directory / name).parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(source, published_directory / name)

    for frame in data_directory.glob("ckplus_pairs/*/*/*.png"):
        label, person, is_peak = frame.parts[-3], frame.name[:4], frame.stem.endswith("1")
        sequence = f"00{CK_CODES.index(label)}"
        name = f"{person}/{sequence}/{person}_{sequence}{frame.stem[8:]}"
        copy_file(frame, f"ckplus/cohn-kanade-images/{name}.png")
        copy_file(frame, f"kdef/AF{person[2:]}/AF{person[2:]}{codes[label] if is_peak else 'NE'}S.JPG")
        if is_peak:
            copy_file(frame, f"ckplus/Emotion/{name}_emotion.txt").write_text(
                f"   {sequence[-1]}.0000000e+00\n"
            )
    copy_file(data_directory / "clips/00.avi", "clips/00.avi")
    copy_file(data_directory / "bioid/a.png", "bioid/BioID_0000.pgm").with_suffix(".eye").write_text(
        "#LX\tLY\tRX\tRY\n186\t103\t143\t101\n"
    )
    result = run_study("table", published_directory, "--only=stills", "--only=motion", "--only=detectors")
    assert result.exit_code == 0, result.stderr
    assert "| `fisherface` size=8 |" in result.stdout and "| `motion` regions=template |" in result.stdout
    assert "| `default` | `network` | 100.0 % | 100.0 % | 0 in 1 |" in result.stdout


def test_missing_dataset_is_reported(tmp_path):
    (tmp_path / "kdef").mkdir()
    result = run_study("table", tmp_path)
    assert result.exit_code == 1
    assert "lacks ckplus/, clips/" in result.stderr
