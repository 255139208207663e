import math
import re

import cv2
import numpy as np
import pytest

from emosense.appliance.config import Settings
from emosense.appliance.config.loader import load_config
from emosense.appliance.config.pipeline_settings import DEFAULT_RANGE_DESCRIPTION
from emosense.appliance.pipeline.pipeline import Pipeline
from emosense.appliance.pipeline.quality import get_camera_hint
from emosense.firmware.capture.demo import compose_frame, load_portraits
from emosense.firmware.kernels import ImagePyramid
from emosense.models.detection import verifier
from emosense.models.detection.litert_network import Int8Model
from emosense.models.loader import load_model
from tests.support.fake_camera import make_scene
from tests.support.synthetic_faces import make_neutral_face

HAPPY, NEUTRAL = load_portraits()["happy"], load_portraits()["neutral"]


def make_pipeline(*overrides, **options):
    return Pipeline(load_config(None, overrides, None).settings, **options)


def process_clip(pipeline, *segments, fps=15):
    """Return the result of each frame. A segment is (pixels, duration in seconds)."""
    frames = [pixels for pixels, duration_seconds in segments for _ in range(round(duration_seconds * fps))]
    return [pipeline.process_frame(pixels, index / fps) for index, pixels in enumerate(frames)]


def list_transitions(results):
    return [
        (transition.track_id, transition.previous, transition.emotion)
        for result in results
        for transition in result.transitions
    ]


def sort_left_to_right(faces):
    return sorted(faces, key=lambda face: face.detection.box)


def blur_portrait(pixels):
    downscaled = ImagePyramid(pixels).crop_box((120, 120, 240, 0), 18)
    return ImagePyramid(downscaled).crop_box((9, 9, 18, 0), 240)


@pytest.mark.parametrize("overrides", [(), ("detector.method=haar",)])
def test_process_image_labels_faces_without_hold_time(overrides):
    pixels = compose_frame([(HAPPY, 10, 100), (make_neutral_face(8), 380, 140)])
    faces = sort_left_to_right(make_pipeline(*overrides).process_image(pixels).faces)
    assert [face.emotion for face in faces] == ["happy", "neutral"]
    assert [sum(face.scores.values()) for face in faces] == pytest.approx([1, 1])


@pytest.mark.parametrize("fps", [5, 15, 60])
def test_arrival_and_departure_emit_two_transitions_at_any_frame_rate(fps):
    segments = (make_scene(), 1), (make_scene("happy"), 2), (make_scene(), 2.5)
    results = process_clip(make_pipeline(), *segments, fps=fps)
    assert list_transitions(results) == [(1, "absent", "happy"), (1, "happy", "absent")]
    arrived_at, departed_at = (result.timestamp for result in results if result.transitions)
    assert 1 < arrived_at <= 2
    assert 4.3 <= departed_at <= 4.8


def test_track_id_persists_across_short_dropout():
    segments = (make_scene("happy"), 1), (make_scene(), 1), (make_scene("happy"), 1)
    results = process_clip(make_pipeline(), *segments)
    assert list_transitions(results) == [(1, "absent", "happy")]
    assert all(len(result.tracked_faces) == 1 for result in results)
    assert results[-1].faces[0].id == 1


@pytest.mark.parametrize(("dx", "dy"), [(0, 0), (1, 0), (-2, 1), (3, -2)])
def test_translating_face_is_tracked_accurately_with_few_verifier_calls(monkeypatch, dx, dy):
    calls, run_on_patch = [], Int8Model.run_on_patch

    def record_call(network, *args):
        calls.append(network.output_size)
        return run_on_patch(network, *args)

    monkeypatch.setattr(Int8Model, "run_on_patch", record_call)
    segments = [
        (compose_frame([(NEUTRAL, 200 + dx * index, 120 + dy * index)]), 1 / 30) for index in range(60)
    ]
    results = process_clip(make_pipeline(), *segments, fps=30)
    boxes = [result.faces[0].detection.rotated_box for result in results]
    start_positions = np.array([(box.x - dx * index, box.y - dy * index) for index, box in enumerate(boxes)])
    assert np.ptp(start_positions, axis=0).max() < 0.04 * boxes[0].size
    assert 0 < calls.count(verifier.OUTPUT_COUNT) < len(segments) * 0.75


def test_face_is_not_reported_after_it_disappears():
    results = process_clip(make_pipeline(), (make_scene("happy"), 1), (make_scene(), 1))
    assert [len(result.faces) for result in results] == [1] * 15 + [0] * 15


@pytest.mark.parametrize("pixels_per_frame", [4, 12])
def test_track_ids_persist_when_faces_cross(pixels_per_frame):
    pipeline, heads = make_pipeline(), [pixels[30:200, 55:185] for pixels in (NEUTRAL, HAPPY)]
    results = [
        pipeline.process_frame(compose_frame([(heads[0], 480 - x, 150), (heads[1], x, 150)]), index / 15)
        for index, x in enumerate(range(40, 440, pixels_per_frame))
    ]
    ids_before, ids_after = (
        [face.id for face in sort_left_to_right(results[index].faces)] for index in (2, -1)
    )
    assert len(ids_before) == 2
    assert ids_after == ids_before[::-1]


@pytest.mark.parametrize(("dx", "dy"), [(1, 0), (-1, 0), (0, 1), (0, -1)])
def test_track_ends_when_face_exits_any_edge(dx, dy):
    segments = [
        (compose_frame([(HAPPY, 200 + dx * offset, 120 + dy * offset)]), 1 / 15)
        for offset in range(0, 900, 10)
    ]
    results = process_clip(make_pipeline(), *segments)
    assert list_transitions(results) == [(1, "absent", "happy"), (1, "happy", "absent")]


@pytest.mark.parametrize("setting", ["detector.ignore=[[0.5, 0, 0.5, 1]]", "detector.max_face=150"])
def test_zone_and_size_filters_exclude_faces(setting):
    large_face = ImagePyramid(NEUTRAL).crop_box((120, 120, 140, 0), 300)
    pixels = compose_frame([(HAPPY, 10, 100), (large_face, 330, 90)])
    assert len(make_pipeline().process_image(pixels).faces) == 2
    image_result = make_pipeline(setting).process_image(pixels)
    video_result = process_clip(make_pipeline(setting), (pixels, 1))[-1]
    for result in image_result, video_result:
        assert [face.emotion for face in result.faces] == ["happy"]


@pytest.mark.parametrize(
    ("pixels", "expected_reason"),
    [
        (HAPPY // 100, "too dark"),
        (blur_portrait(HAPPY), "blurred"),
        (HAPPY[60:180:6, 60:180:6].copy(), "too small"),
    ],
)
def test_low_quality_face_is_unsure_with_reason(pixels, expected_reason):
    (face,) = make_pipeline(cropped=True).process_image(pixels).faces
    assert (face.emotion, face.reason) == ("unsure", expected_reason)
    assert sum(face.scores.values()) == pytest.approx(1)
    assert list_transitions(process_clip(make_pipeline(cropped=True), (pixels, 1))) == []


@pytest.mark.parametrize("shape", [(1, 1), (5, 300), (48, 48)])
def test_cropped_mode_always_returns_one_face(shape):
    assert len(make_pipeline(cropped=True).process_image(np.zeros(shape, np.uint8)).faces) == 1


def test_camera_hint_reports_darkness_and_distance():
    distant_scene = compose_frame([(ImagePyramid(HAPPY).crop_box((120, 120, 240, 0), 105), 9, 9)])
    images = make_scene() // 30, distant_scene, make_scene("happy")
    hints = [get_camera_hint(make_pipeline().process_image(pixels)) for pixels in images]
    assert hints == ["too dark", "too far", None]


def test_track_persists_when_model_and_frame_size_change():
    pipeline = make_pipeline()
    process_clip(pipeline, (make_scene("happy"), 1))
    pipeline.model = load_model("fisherface")
    (face,) = pipeline.process_frame(make_scene("happy", width=500), 1.0).faces
    assert (face.id, tuple(face.scores)) == (1, pipeline.model.labels)


@pytest.mark.parametrize(("lens", "field_of_view_degrees"), [("wide", 102), ("standard", 66)])
def test_face_is_detected_at_documented_range(lens, field_of_view_degrees):
    distance_metres = float(re.search(rf"([\d.]+) m of a {lens}", DEFAULT_RANGE_DESCRIPTION)[1])
    face_size_pixels = 0.15 / distance_metres * 320 / math.tan(math.radians(field_of_view_degrees / 2))
    pipeline = Pipeline(Settings())
    scale = face_size_pixels / pipeline.process_image(HAPPY).faces[0].detection.rotated_box.size
    distant_face = cv2.resize(HAPPY, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    assert len(pipeline.process_image(compose_frame([(distant_face, 200, 200)])).faces) == 1
