import csv
import io
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import emosense
from emosense.appliance.batch.analysis.rows import LANDMARK_NAMES
from emosense.appliance.benchmark import scenes
from emosense.firmware.capture.demo import load_portraits
from emosense.media.image_reader import read_colour_image, read_image
from emosense.media.video_reader import read_video
from emosense.models.classification.labels import LABELS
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
def happy_image(tmp_path):
    return save_image(tmp_path / "smile.png", make_portrait("happy"))


@pytest.fixture
def happy_video(tmp_path):
    """A happy face for 2 s, then an empty scene for 3 s."""
    return write_video(tmp_path / "visit.avi", [make_portrait("happy")] * 20 + [make_blank_image()] * 30)


def test_image_yields_one_json_line(happy_image):
    (frame,) = parse_json_lines(invoke_cli("analyze", happy_image))
    assert (frame["source"], frame["frame"], frame["seconds"]) == (str(happy_image), 0, 0)
    assert 0 < frame["ms"]["detect"] < frame["ms"]["total"]
    (face,) = frame["faces"]
    assert face.keys() == set(emosense.Face.__struct_fields__)
    assert (face["id"], face["emotion"], face["confidence"]) == (1, "happy", face["scores"]["happy"])
    assert tuple(face["scores"]) == LABELS and sum(face["scores"].values()) == pytest.approx(1)
    (x, y, width, height), (left, right) = face["box"], face["eyes"]
    assert x < left[0] < right[0] < x + width and y < left[1] < y + height / 2


def test_exif_orientation_is_applied(happy_image, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    rotated = save_image(tmp_path / "IMG.PNG", np.rot90(make_portrait("happy")), exif=exif)
    first, second = parse_json_lines(invoke_cli("analyze", happy_image, rotated))
    assert first["faces"] == second["faces"]


def test_cropped_always_yields_one_face_with_unsure_reason(tmp_path):
    dark_image = save_image(tmp_path / "dark.png", np.zeros((48, 48), np.uint8))
    assert parse_json_lines(invoke_cli("analyze", dark_image))[0]["faces"] == []
    (face,) = parse_json_lines(invoke_cli("analyze", "--cropped", dark_image))[0]["faces"]
    assert (face["emotion"], face["reason"]) == ("unsure", "too dark")
    assert sum(face["scores"].values()) == pytest.approx(1)


def test_parallel_output_equals_serial_output(tmp_path, happy_video):
    write_labelled_dataset(tmp_path, 6)
    (tmp_path / "notes.txt").write_text("not an image")
    (tmp_path / ".hidden.png").touch()
    serial_frames, parallel_frames = (
        [frame | {"ms": 0} for frame in parse_json_lines(invoke_cli("analyze", tmp_path, "--jobs", jobs))]
        for jobs in (1, 3)
    )
    assert serial_frames == parallel_frames and len(serial_frames) == 12 + 50


def test_each_video_starts_with_no_tracks(happy_video):
    frames = parse_json_lines(invoke_cli("analyze", happy_video, happy_video))
    assert [(frame["frame"], frame["seconds"]) for frame in frames] == [
        (index, index / 10) for index in range(50)
    ] * 2
    assert [frame["faces"] for frame in frames[:50]] == [frame["faces"] for frame in frames[50:]]
    assert {face["id"] for frame in frames for face in frame["faces"]} == {1}


def test_events_are_numbered_across_inputs(happy_video, happy_image):
    events = parse_json_lines(invoke_cli("analyze", "--events", happy_video, happy_image))
    transitions = [(event["seq"], event["face"], event["previous"], event["emotion"]) for event in events]
    assert transitions == [(1, 1, "absent", "happy"), (2, 1, "happy", "absent"), (3, 1, "absent", "happy")]
    fields = "source frame seconds seq face emotion previous confidence emoticon"
    assert list(events[0]) == fields.split() and events[0]["emoticon"] == ":)"


def test_failed_inputs_are_reported_and_others_processed(happy_image, tmp_path):
    (tmp_path / "bad").mkdir()
    (tmp_path / "empty").mkdir()
    (tmp_path / "bad/empty.jpg").touch()
    (tmp_path / "bad/truncated.png").write_bytes(happy_image.read_bytes()[:500])
    (tmp_path / "text.txt").write_text("text")
    os.mkfifo(tmp_path / "pipe")
    names = ["bad", "empty", "text.txt", "missing.png", "pipe"]
    result = invoke_cli("analyze", *(tmp_path / name for name in names), happy_image, expected_status=1)
    assert [frame["source"] for frame in parse_json_lines(result)] == [str(happy_image)]
    assert all(name in result.stderr for name in [*names, "empty.jpg", "truncated.png", "6 inputs failed"])


def test_non_utf8_file_name_is_escaped(tmp_path):
    save_image(tmp_path / os.fsdecode(b"caf\xe9.png"), make_blank_image())
    assert parse_json_lines(invoke_cli("analyze", tmp_path))[0]["source"].endswith("caf\\xe9.png")


def test_csv_has_one_row_per_face_and_escapes_formulas(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [
        save_image(tmp_path / name, pixels).name
        for name, pixels in (("=1+1.png", make_portrait("happy")), ("b.png", make_blank_image()))
    ]
    frames = parse_json_lines(invoke_cli("analyze", *paths, "--csv", "out/faces.csv"))
    text = (tmp_path / "out/faces.csv").read_text()
    face, absent_row = csv.DictReader(io.StringIO(text))
    assert (face["source"], face["emotion"], absent_row["emotion"]) == ("'=1+1.png", "happy", "absent")
    assert float(face["score_happy"]) == frames[0]["faces"][0]["confidence"]
    landmarks = [[float(face[f"{name}_{axis}"]) for axis in "xy"] for name in LANDMARK_NAMES]
    assert landmarks == frames[0]["faces"][0]["landmarks"]
    assert landmarks[0][0] < landmarks[1][0] and landmarks[3][0] < landmarks[4][0]
    for name in ("valence", "arousal", "speaking"):
        assert face[name] == str(frames[0]["faces"][0][name]).replace("None", "")
    assert invoke_cli("analyze", *paths, "--csv", "-").stdout == text
    (event,) = csv.DictReader(io.StringIO(invoke_cli("analyze", *paths, "--events", "--csv", "-").stdout))
    assert (event["seq"], event["previous"], event["emotion"]) == ("1", "absent", "happy")


def has_annotations(pixels):
    return bool((np.ptp(pixels, axis=2) > 60).any())


def test_annotated_copies_keep_input_names(tmp_path, tmp_path_factory, happy_image, happy_video):
    save_image(tmp_path / "more/smile.bmp", make_blank_image())
    output_directory = tmp_path_factory.mktemp("out")
    invoke_cli("analyze", tmp_path, "--annotate", output_directory)
    assert has_annotations(read_colour_image(output_directory / "smile.png"))
    assert not has_annotations(read_colour_image(output_directory / "more/smile.bmp.jpg"))
    is_annotated = [
        has_annotations(pixels) for _, pixels in read_video(output_directory / "visit.avi.mp4", colour=True)
    ]
    assert len(is_annotated) == 50 and is_annotated[15] and not is_annotated[-1]
    invoke_cli("analyze", happy_image, "--annotate", output_directory / "one.jpg")
    assert has_annotations(read_colour_image(output_directory / "one.jpg"))


@pytest.mark.parametrize("option", ["--csv", "--annotate"])
def test_output_never_overwrites_input(happy_image, option):
    original_bytes = happy_image.read_bytes()
    invoke_cli("analyze", option, happy_image, happy_image, expected_status=2)
    invoke_cli("analyze", option, happy_image.parent, happy_image.parent, expected_status=2)
    assert happy_image.read_bytes() == original_bytes


def test_full_disk_is_reported(happy_image):
    assert (
        "No space left" in invoke_cli("analyze", happy_image, "--csv", "/dev/full", expected_status=1).stderr
    )


def test_closed_stdout_pipe_causes_no_traceback(tmp_path):
    write_labelled_dataset(tmp_path, 6)
    command = [sys.executable, "-m", "emosense", "analyze", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert b"Error" not in process.stderr.read()


def test_rotation_applies_from_set_option_but_not_from_config_file(happy_image, tmp_path):
    sideways_image, config_path = (
        save_image(tmp_path / "side.png", np.rot90(make_portrait("happy"))),
        tmp_path / "sensor.toml",
    )
    config_path.write_text("[camera]\nrotation = 180\n")
    (upright,) = parse_json_lines(invoke_cli("analyze", happy_image, "--config", config_path))
    rotated = invoke_cli(
        "analyze", sideways_image, "--set", "camera.rotation=90", "--annotate", tmp_path / "copy.png"
    )
    assert parse_json_lines(rotated)[0]["faces"] == upright["faces"] != []
    assert read_image(tmp_path / "copy.png").shape == (240, 320)
    assert (
        "--set mqtt.port has no effect on this command"
        in invoke_cli("analyze", happy_image, "--set=mqtt.port=9").stderr
    )


def test_large_cluttered_image_has_no_false_positives(tmp_path):
    (_, background), *_ = scenes.generate_scene("empty", 640, 480)
    large_image = np.tile(background, (5, 5))
    large_image[1000:1120, 1000:1120] = load_portraits()["happy"][::2, ::2]
    (frame,) = parse_json_lines(invoke_cli("analyze", save_image(tmp_path / "large.bmp", large_image)))
    assert [face["box"][0] // 100 for face in frame["faces"]] == [10]
