"""Output options never overwrite an input, and overwrite other files only if that is safe or forced."""

import shutil

import pytest

from emosense.models import WEIGHTS_DIRECTORY
from tests.support.files import invoke_cli, make_portrait, save_image, write_labelled_dataset, write_video

RELEASED_CSV_HEADER = (
    "source,frame,seconds,face,emotion,reason,confidence,x,y,width,height,score_neutral,score_happy,fresh,"
    "yaw,pitch,roll,facing,cue_smile,cue_brow_raise,cue_brow_lower,cue_mouth_open,cue_eyes_closed"
)
DATASET_CSV = "file,label\nset/happy/1.png,happy\nset/neutral/1.png,neutral\n"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_labelled_dataset(tmp_path / "set", 2)
    for name in ("a.jpg", "b.jpg", "y2023/1.jpg", "y2024/1.jpg"):
        save_image(tmp_path / name, make_portrait("happy", len(name)))
    write_video(tmp_path / "clip.avi", [make_portrait("happy")] * 3)
    shutil.copy(WEIGHTS_DIRECTORY / "default.npz", "model.npz")
    text_files = {
        "list.csv": DATASET_CSV,
        "config.toml": "[tracking]\nhold = 1\n",
        "notes.txt": "notes",
        "faces.csv": RELEASED_CSV_HEADER + "\r\n",
        "y2023/labels.csv": "file,label\n1.jpg,happy\n",
        "extended.csv": RELEASED_CSV_HEADER + ",my_label\r\n",
        "similar.csv": "source,frame,seconds\n",
        "index.html": "<!doctype html><title>My page</title>",
    }
    for name, text in text_files.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "link.csv").symlink_to("list.csv")
    (tmp_path / "hardlink.jpg").hardlink_to(tmp_path / "a.jpg")
    return tmp_path


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command_line",
    [
        "train list.csv --out list.csv",
        "train list.csv --out link.csv",
        "train list.csv --out set/happy/1.png",
        "train set --out new.npz --folds 2 --report new.npz",
        "evaluate list.csv --report list.csv",
        "evaluate set --model model.npz --report model.npz",
        "evaluate set --config config.toml --report config.toml",
        "teach --from list.csv --out list.csv",
        "teach --from set --model model.npz --out model.npz",
        "analyze a.jpg --model model.npz --csv model.npz",
        "analyze a.jpg --config config.toml --csv config.toml",
        "analyze a.jpg --annotate hardlink.jpg",
        "analyze y2023 --csv y2023/1.jpg",
        "analyze a.jpg --csv new.jpg --annotate new.jpg",
        "study sizes set set --plot set/happy/2.png",
    ],
)
def test_input_is_never_overwritten_even_with_force(working_directory, command_line):
    original_files = read_files(working_directory)
    invoke_cli(*command_line.split(), "--force", expected_status=2)
    assert read_files(working_directory) == original_files


@pytest.mark.parametrize(
    ("command_line", "overwritten_name"),
    [
        ("analyze --annotate a.jpg b.jpg", "a.jpg"),
        ("analyze --annotate y2023 y2024", "y2023/1.jpg"),
        ("analyze a.jpg --csv clip.avi", "clip.avi"),
        ("analyze a.jpg --csv notes.txt", "notes.txt"),
        ("analyze a.jpg --csv model.npz", "model.npz"),
        ("analyze y2023 --csv y2023/labels.csv", "y2023/labels.csv"),
        ("analyze a.jpg --csv extended.csv", "extended.csv"),
        ("analyze a.jpg --episodes similar.csv", "similar.csv"),
        ("analyze a.jpg --summary similar.csv", "similar.csv"),
        ("analyze a.jpg --report index.html", "index.html"),
        ("evaluate set --report index.html", "index.html"),
        ("train set --out faces.csv", "faces.csv"),
        ("evaluate set --report faces.csv", "faces.csv"),
    ],
)
def test_media_or_foreign_file_is_overwritten_only_with_force(
    working_directory, command_line, overwritten_name
):
    original_files = read_files(working_directory)
    assert "--force" in invoke_cli(*command_line.split(), expected_status=2).stderr
    assert read_files(working_directory) == original_files
    invoke_cli(*command_line.split(), "--force")
    changed = [path for path, data in read_files(working_directory).items() if data != original_files[path]]
    assert changed == [working_directory / overwritten_name]


@pytest.mark.parametrize(
    "command_line",
    [
        "analyze a.jpg --csv out",
        "analyze a.jpg --events --csv out",
        "analyze a.jpg --episodes out --summary out2 --report out3",
        "train set --out out",
        "evaluate set --report out",
    ],
)
def test_output_overwrites_own_earlier_output(command_line):
    invoke_cli(*command_line.split())
    invoke_cli(*command_line.split())


@pytest.mark.parametrize(
    "command_line", ["analyze", "analyze a.jpg --annotate", "analyze a.jpg --summary", "evaluate"]
)
def test_empty_path_is_rejected(command_line):
    result = invoke_cli(*command_line.split(), "", expected_status=2)
    assert "the path is empty" in result.stderr and not result.stdout


@pytest.mark.parametrize("inputs", [["missing.jpg"], ["notes.txt"], ["--events", "missing.jpg"]])
def test_existing_csv_is_preserved_until_a_frame_is_processed(working_directory, inputs):
    original_files = read_files(working_directory)
    invoke_cli("analyze", *inputs, "--csv", "faces.csv", expected_status=1)
    assert read_files(working_directory) == original_files
    invoke_cli("analyze", *inputs, "a.jpg", "--csv", "faces.csv", expected_status=1)
    assert "a.jpg" in (working_directory / "faces.csv").read_text()
