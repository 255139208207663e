"""Conditions of real cameras and real people, none of which may need a setting."""

from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import pytest

from emosense.appliance.config import Settings
from emosense.appliance.pipeline.pipeline import Pipeline
from emosense.appliance.pipeline.rotation_detector import RotationDetector
from emosense.firmware.capture.demo import compose_frame, load_portraits
from emosense.models.classification.methods.default import AspectEstimate
from emosense.models.loader import load_model
from tests.support.synthetic_faces import (
    BASIC_EXPRESSIONS,
    make_deformed_face,
    make_expression_face,
    make_neutral_face,
)
from tests.support.synthetic_video import FPS, synthesize_clip

HAPPY = load_portraits()["happy"]


def process_frames(frames):
    pipeline = Pipeline(Settings())
    return [pipeline.process_frame(frame, index / FPS) for index, frame in enumerate(frames)]


def classify_image(pixels, model=None, **options):
    (face,) = Pipeline(Settings(), model, **options).process_image(np.ascontiguousarray(pixels)).faces
    return face


def list_events(results):
    return [(result.timestamp, transition.emotion) for result in results for transition in result.transitions]


@pytest.mark.parametrize("width_factor", [0.69, 0.75, 1.33])
def test_smile_survives_a_wrong_aspect_ratio(width_factor):
    face = classify_image(cv2.resize(HAPPY, None, fx=width_factor, fy=1, interpolation=cv2.INTER_AREA))
    assert face.emotion == "happy"
    assert face.cues[0] == pytest.approx(classify_image(HAPPY).cues[0], abs=0.15)


def test_dim_face_is_too_dark_only_when_noise_hides_its_detail():
    rng, pixels = (
        np.random.default_rng(0),
        cv2.resize(HAPPY[40:200, 40:200], (64, 64), interpolation=cv2.INTER_AREA),
    )
    clean, noisy = (
        (pixels / 16 + rng.normal(0, sigma, pixels.shape)).round().clip(0).astype(np.uint8)
        for sigma in (0.3, 6)
    )
    assert clean.mean() < 12 and classify_image(clean, cropped=True).emotion == "happy"
    assert classify_image(noisy, cropped=True).reason == "too dark"


def test_crop_that_ends_at_the_brows_keeps_its_expression():
    face = classify_image(HAPPY)
    x, y, size, _ = map(round, face.detection.rotated_box)
    assert (
        classify_image(
            HAPPY[y - size * 3 // 10 : y + size // 2, x - size // 2 : x + size // 2], cropped=True
        ).emotion
        == "happy"
    )


def test_face_that_lies_down_keeps_its_track_and_raises_no_rotation_hint():
    scene = compose_frame([(HAPPY, 40, 0)], 320, 240)
    transforms = (
        cv2.getRotationMatrix2D((160, 120), -min(max(3 * (index - 10), 0), 90), 1) for index in range(80)
    )
    frames = [cv2.warpAffine(scene, each, (320, 240), borderMode=cv2.BORDER_REPLICATE) for each in transforms]
    # After it is hidden for longer than `tracking.gap`, only a rotated search could find it.
    results, rotation = process_frames(frames + [scene * 0] * 30 + [frames[-1]] * 120), RotationDetector()
    assert [[face.id for face in result.faces] for result in results[:80]] == [[1]] * 80
    assert results[79].faces[0].emotion == "happy"
    assert results[79].faces[0].head_pose.roll - results[0].faces[0].head_pose.roll == pytest.approx(
        90, abs=8
    )
    for result in results:
        rotation.handle_frame(result, ())
        assert rotation.rotation_degrees == 0


def test_smile_during_speech_is_reported_with_speaking():
    def speak(**action_units):
        shapes = [make_deformed_face(2, jaw_dropper=opening, **action_units) for opening in (0.9, 0)]
        return [(shape, 0.2) for shape in shapes * 5]

    results = process_frames(
        synthesize_clip((make_neutral_face(2), 1.5), *speak(), *speak(corner_puller=1.3), image_height=160)
    )
    assert [label for _, label in list_events(results)] == ["neutral", "happy"]
    speaking = [result.faces[0].speaking for result in results]
    assert not any(speaking[:22]) and all(speaking[40:])
    assert classify_image(HAPPY).speaking is None


@pytest.mark.parametrize("seed", range(4))
def test_no_event_follows_another_within_the_hold(seed):
    rng = np.random.default_rng(seed)
    faces = [
        make_neutral_face(seed),
        *(make_expression_face(label, seed) for label in (*BASIC_EXPRESSIONS, "happy")),
    ]
    segments = [(faces[rng.integers(len(faces))], rng.uniform(0.1, 0.9)) for _ in range(16)]
    events = list_events(process_frames(synthesize_clip(*segments, image_height=160)))
    assert len(events) > 1 and all(second[0] - first[0] > 0.45 for first, second in pairwise(events))


def test_new_face_is_initializing_until_its_label_is_due():
    faces = [result.faces[0] for result in process_frames(synthesize_clip((HAPPY, 0.5), image_height=240))]
    assert (faces[0].emotion, faces[0].reason, faces[-1].emotion) == ("unsure", "initializing", "happy")


def test_attention_measures_follow_size_and_time():
    near, far = (
        process_frames(synthesize_clip((HAPPY, 2), image_height=height))[-1].faces[0] for height in (240, 120)
    )
    assert far.distance_m / near.distance_m == pytest.approx(2, rel=0.1) and 0.2 < near.distance_m < 0.6
    assert near.present_seconds == pytest.approx(29 / FPS) == near.facing_seconds


@pytest.mark.parametrize(
    "model_path", ["default", Path(__file__).parents[2] / "models/teaching/taught-default-1.npz"]
)
def test_smile_has_positive_valence_with_a_model_of_any_release(model_path):
    smile, neutral = (
        classify_image(load_portraits()[name], load_model(model_path)) for name in ("happy", "neutral")
    )
    assert 1 >= smile.valence > 0.4 > neutral.valence >= -1 and -1 <= smile.arousal <= 1


def test_aspect_estimate_follows_a_squeezed_view_but_not_one_outlier():
    aspect = AspectEstimate()
    assert not any(aspect.add_residual(residual) for residual in [0.0] * 5 + [-0.4]) and aspect.stretch == 1
    aspect = AspectEstimate()
    repeats = [aspect.add_residual(0.8 * (-0.37 - 2 * np.log(aspect.stretch))) for _ in range(5)]
    assert repeats == [True, False, False, False, False]
    assert aspect.stretch**2 == pytest.approx(0.69, abs=0.01)
