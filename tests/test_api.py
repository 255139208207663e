"""The public Python API."""

import csv
import io
import re
import subprocess
import sys
from importlib.metadata import distribution
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np
import pytest

import emosense
from tests.support.files import (
    invoke_cli,
    make_blank_image,
    make_portrait,
    parse_json_lines,
    save_image,
    write_video,
)

PROJECT_ROOT = Path(__file__).parents[1]
HAPPY_IMAGE = make_portrait("happy")


@pytest.fixture
def media_directory(tmp_path, monkeypatch):
    """The working directory, with the files that the examples in docs/python.md use."""
    monkeypatch.chdir(tmp_path)
    save_image(tmp_path / "photo.jpg", HAPPY_IMAGE)
    (tmp_path / "videos").mkdir()
    for name in ("clip.avi", "videos/one.avi"):
        write_video(
            tmp_path / name,
            [make_portrait("happy", index % 3) for index in range(15)] + [make_blank_image()] * 20,
        )
    (tmp_path / "clip.avi").rename("clip.mp4")
    return tmp_path


def detect_faces(source, **options):
    return [frame.faces for frame in emosense.analyze(source, **options)]


def test_documented_examples_run(media_directory, capsys):
    examples = re.findall(r"```python\n(.*?)```", (PROJECT_ROOT / "docs/python.md").read_text(), re.S)
    namespace = {}
    for example in examples:
        exec(example, namespace)
        assert "happy" in capsys.readouterr().out
    assert len(examples) == 6


def test_results_equal_command_line_output(media_directory):
    lines = parse_json_lines(invoke_cli("analyze", media_directory))
    assert [line["faces"] for line in lines] == msgspec.json.decode(
        msgspec.json.encode(detect_faces(media_directory))
    )
    table = csv.DictReader(io.StringIO(invoke_cli("analyze", media_directory, "--csv", "-").stdout))
    string_rows = [
        {key: "" if value is None else str(value) for key, value in row.items()}
        for row in emosense.rows(media_directory)
    ]
    assert list(table) == string_rows


def make_read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "array",
    [
        make_read_only(HAPPY_IMAGE.copy()),
        HAPPY_IMAGE[..., None],
        np.dstack([HAPPY_IMAGE] * 3),
        np.dstack([HAPPY_IMAGE] * 4),
        make_read_only(np.dstack([HAPPY_IMAGE] * 3))[..., ::-1],
        np.asfortranarray(HAPPY_IMAGE),
        np.pad(HAPPY_IMAGE, 9)[9:-9, 9:-9],
        HAPPY_IMAGE.repeat(2, 1)[:, ::2],
    ],
)
def test_every_array_layout_yields_same_faces(array):
    assert detect_faces(array) == detect_faces(HAPPY_IMAGE) != [[]]
    assert emosense.Tracker().update(array, 0).faces == emosense.Tracker().update(HAPPY_IMAGE, 0).faces


def test_channel_order_is_bgr():
    red, blue = np.zeros((2, *HAPPY_IMAGE.shape, 3), np.uint8)
    red[..., 2] = blue[..., 0] = HAPPY_IMAGE // 10
    assert [face.reason == "too dark" for (face,) in detect_faces([red, blue], cropped=True)] == [False, True]


@pytest.mark.parametrize(
    ("invalid_array", "expected_pattern"),
    [
        (HAPPY_IMAGE / 255, r"shape \(240, 320\) and dtype float64"),
        (np.zeros((3, 240, 320), np.uint8), r"shape \(3, 240, 320\) and dtype uint8"),
        (np.zeros((0, 5), np.uint8), r"shape \(0, 5\)"),
        (np.zeros(9, np.uint8), r"shape \(9,\)"),
        (None, "array must be a NumPy array, got NoneType"),
        (b"\xff\xd8", "array must be a NumPy array, got bytes"),
    ],
)
def test_invalid_array_is_rejected_eagerly(invalid_array, expected_pattern):
    for function in (emosense.analyze, emosense.rows, lambda array: emosense.Tracker().update(array, 0)):
        with pytest.raises(emosense.UsageError, match=expected_pattern):
            function(invalid_array)


def test_errors_name_invalid_argument():
    with pytest.raises(emosense.UsageError, match="unknown option everyframe"):
        emosense.analyze(HAPPY_IMAGE, everyframe=True)
    with pytest.raises(emosense.UsageError, match=r"did you mean detector\.min_face"):
        emosense.Tracker(settings={"detector.minface": 3})
    with pytest.raises(emosense.UsageError, match="finite"):
        emosense.Tracker().update(HAPPY_IMAGE, float("nan"))
    with pytest.raises(emosense.EmosenseError, match=r"missing\.png"):
        emosense.analyze("missing.png")


def test_empty_path_is_rejected(media_directory):
    for function, source, options in [
        (emosense.analyze, "", {}),
        (emosense.rows, ["photo.jpg", ""], {}),
        (emosense.analyze, "photo.jpg", {"annotate": ""}),
        (emosense.summarize, "photo.jpg", {"report": ""}),
    ]:
        with pytest.raises(emosense.UsageError, match="empty string"):
            function(source, **options)


def test_tracker_restarts_when_timestamp_decreases():
    def track_clip(tracker, name):
        frames = [tracker.update(make_portrait(name), index / 10) for index in range(15)]
        return [(frame.frame, frame.faces, frame.events) for frame in frames]

    track_clip(tracker := emosense.Tracker(), "neutral")
    second_clip = track_clip(tracker, "happy")
    assert second_clip == track_clip(emosense.Tracker(), "happy")
    assert [event.emotion for _, _, events in second_clip for event in events] == ["happy"]


def test_fresh_marks_newly_classified_faces(media_directory):
    default_faces = [face for frame_faces in detect_faces("clip.mp4") for face in frame_faces]
    assert {face.fresh for face in default_faces} == {True, False}
    assert all(
        current.scores == previous.scores
        for previous, current in pairwise(default_faces)
        if not current.fresh
    )
    every_frame_faces = [
        face
        for line in parse_json_lines(invoke_cli("analyze", "clip.mp4", "--every-frame"))
        for face in line["faces"]
    ]
    assert [face["fresh"] for face in every_frame_faces] == [True] * len(default_faces)


def test_api_ignores_user_modules_and_preserves_process_state(media_directory):
    for name in ("models", "firmware", "appliance"):
        (media_directory / f"{name}.py").write_text("raise SystemExit('this is the user\\'s module')")
    program = """
import gc, logging, os, random, signal, sys, threading, warnings
import cv2, numpy, PIL.Image

def get_process_state():
    return (
        dict(os.environ), list(warnings.filters), PIL.Image.MAX_IMAGE_PIXELS, cv2.getNumThreads(),
        cv2.utils.logging.getLogLevel(), numpy.geterr(), list(logging.root.handlers), list(sys.path),
        signal.getsignal(signal.SIGINT), threading.active_count(), random.getstate(), gc.isenabled(),
    )

initial_state = get_process_state()
import emosense
assert len(list(emosense.rows("."))) == 71
assert get_process_state() == initial_state
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert (process.returncode, process.stderr) == (0, "")


def test_distribution_adds_one_top_level_name():
    assert distribution("emosense").read_text("top_level.txt").split() == ["emosense"]


def test_architecture_doc_lists_every_package_and_only_existing_paths():
    documented_paths = set(
        re.findall(
            r"`((?:appliance|emosense|models|firmware)/[\w/.]*)`",
            (PROJECT_ROOT / "docs/architecture.md").read_text(),
        )
    )
    assert [name for name in documented_paths if not (PROJECT_ROOT / name).exists()] == []
    assert {
        f"appliance/{path.parent.name}/" for path in PROJECT_ROOT.glob("appliance/*/__init__.py")
    } <= documented_paths
