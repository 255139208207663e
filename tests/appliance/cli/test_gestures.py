"""Gestures and attention in `analyze` and the Python API."""

import csv
from math import radians, tan

import numpy as np
import pytest

import emosense
from emosense.appliance.batch.analysis.drawing import GestureRetainer, draw_faces, list_details
from emosense.appliance.batch.picklable_pipeline import PicklablePipeline
from emosense.appliance.pipeline.public_types import FrameRecord
from tests.support.files import (
    invoke_cli,
    make_blank_image,
    make_portrait,
    parse_json_lines,
    save_image,
    write_video,
)
from tests.support.result_factory import make_attentive_face, make_frame_result

GESTURES_BY_FRAME = [[], ["blink"], ["blink", "double_blink"], ["nod"]]


@pytest.fixture
def video_path(tmp_path, monkeypatch):
    """A video at 10 fps, for which the pipeline reports GESTURES_BY_FRAME."""

    def process_frame(_pipeline, _pixels, timestamp):
        face = make_attentive_face(gestures=GESTURES_BY_FRAME[round(timestamp * 10)])
        return make_frame_result(timestamp, face)

    monkeypatch.setattr(PicklablePipeline, "process_frame", process_frame)
    write_video(tmp_path / "clip.avi", [make_blank_image()] * len(GESTURES_BY_FRAME))
    return tmp_path / "clip.avi"


def test_gesture_events_are_listed_apart_from_label_events(video_path, tmp_path):
    csv_path = tmp_path / "gestures.csv"
    for _ in range(2):  # the second run replaces the first one's table
        events = parse_json_lines(invoke_cli("analyze", video_path, "--gestures", "--csv", csv_path))
    assert events == [
        {"source": str(video_path), "frame": 2, "seconds": 0.2, "face": 1, "gesture": "double_blink"},
        {"source": str(video_path), "frame": 3, "seconds": 0.3, "face": 1, "gesture": "nod"},
    ]
    assert [row["gesture"] for row in csv.DictReader(csv_path.read_text().splitlines())] == [
        "double_blink",
        "nod",
    ]
    assert invoke_cli("analyze", video_path, "--events").stdout == ""
    assert "use one" in invoke_cli("analyze", video_path, "--events", "--gestures", expected_status=2).stderr


def test_rows_end_with_gestures_and_attention(video_path):
    assert list(list(emosense.rows(video_path))[2].items())[-4:] == [
        ("gestures", "blink double_blink"),
        ("distance_m", 0.81),
        ("present_seconds", 12.44),
        ("facing_seconds", 9.1),
    ]


def test_annotation_shows_a_gesture_event_for_one_second_and_skips_null_cues():
    retainer, images = GestureRetainer(), []
    for timestamp, gestures in [(0, ["blink"]), (0.1, ["nod"]), (1, []), (1.2, [])]:
        face = make_attentive_face(gestures=gestures, cues=[0.5, 0, 0, 0, None, None, None])
        faces = retainer.get_faces(FrameRecord.from_result(None, 0, make_frame_result(timestamp, face)))
        images.append(np.zeros((240, 320, 3), np.uint8))
        draw_faces(images[-1], faces)
    assert [np.array_equal(image, images[0]) for image in images] == [True, False, False, True]
    assert list_details(faces[0])[2:] == ["smile 0.50"]


def test_field_of_view_scales_the_distance(tmp_path):
    path = save_image(tmp_path / "face.png", make_portrait("happy"))
    default_distance = next(emosense.analyze(path)).faces[0].distance_m
    (frame,) = parse_json_lines(invoke_cli("analyze", path, "--set", "camera.field_of_view=33"))
    expected_distance = default_distance * tan(radians(33)) / tan(radians(16.5))
    assert frame["faces"][0]["distance_m"] == pytest.approx(expected_distance, abs=0.02)
    with pytest.raises(emosense.UsageError, match="at least 4 degrees"):
        emosense.Tracker(settings={"camera.field_of_view": 1.2})
