"""Classification of synthetic faces on video. The bounds are slightly below the bundled model's results."""

from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest

from emosense.appliance.config import Settings
from emosense.appliance.pipeline.pipeline import Pipeline
from emosense.appliance.service.state import StateAggregator
from emosense.firmware.capture.demo import compose_frame, load_portraits
from emosense.models.classification.prediction import CUES
from emosense.models.loader import load_model
from emosense.models.personalization.calibration import personalize_model
from emosense.models.personalization.samples import CalibrationSample
from tests.support.files import make_portrait
from tests.support.synthetic_faces import (
    BASIC_EXPRESSIONS,
    make_deformed_face,
    make_expression_face,
    make_neutral_face,
    make_occluded_face,
)
from tests.support.synthetic_video import FPS, synthesize_clip

HAPPY_PORTRAIT = load_portraits()["happy"][30:190, 40:200]
PERSON_IDS = range(8)


def process_clip(*segments, model=None, fps=FPS, **options):
    """Return the result of each frame. A segment is (face image or None, duration in seconds)."""
    pipeline = Pipeline(Settings(), model, **options)
    frames = synthesize_clip(*segments, image_height=160, fps=fps)
    return [pipeline.process_frame(frame, index / fps) for index, frame in enumerate(frames)]


def list_event_labels(results, start_seconds=0):
    return [
        transition.emotion
        for result in results
        if result.timestamp >= start_seconds
        for transition in result.transitions
    ]


def count_first_event_outcomes(strength):
    """Count the expressions whose first event after a neutral segment is correct, incorrect or missing."""
    counts = Counter()
    for person in PERSON_IDS:
        for label in BASIC_EXPRESSIONS:
            expression = make_expression_face(label, person, strength)
            results = process_clip((make_neutral_face(person), 1.2), (expression, 1.8))
            assert list_event_labels(results)[0] == "neutral"
            if event_labels := list_event_labels(results, 1.2):
                counts["correct" if event_labels[0] == label else "incorrect"] += 1
            else:
                counts["missing"] += 1
    return counts


@pytest.mark.parametrize(("strength", "min_correct", "max_incorrect"), [(1.0, 35, 3), (0.55, 14, 2)])
def test_first_event_after_neutral_matches_expression(strength, min_correct, max_incorrect):
    counts = count_first_event_outcomes(strength)
    assert counts["correct"] >= min_correct and counts["incorrect"] <= max_incorrect, counts


def test_flickering_thumbnail_is_classified_less_often_but_a_smile_is_still_reported():
    neutral, smile = make_neutral_face(2), make_expression_face("happy", 2)
    gradient = np.linspace(0.6, 1, neutral.shape[1])
    lit_from_each_side = [((neutral * gains).astype(np.uint8), 0.133) for gains in (gradient, gradient[::-1])]
    results = process_clip(*lit_from_each_side * 15, (smile, 0.6))
    assert 7 <= sum(result.faces[0].fresh for result in results[30:60]) <= 9
    assert list_event_labels(results) == ["neutral", "happy"]


def test_short_smile_emits_event_but_single_frame_does_not():
    neutral, smile = make_neutral_face(2), make_expression_face("happy", 2)
    assert list_event_labels(process_clip((neutral, 1), (smile, 0.27))) == ["neutral", "happy"]
    for neutral_seconds in np.arange(1, 1.4, 1 / FPS):
        results = process_clip((neutral, neutral_seconds), (smile, 1 / FPS), (neutral, 1))
        assert list_event_labels(results) == ["neutral"]


@pytest.mark.parametrize("person", range(3))
def test_initial_smile_is_not_used_as_baseline(person):
    results = process_clip((make_deformed_face(person, corner_puller=1.2), 8), (make_neutral_face(person), 3))
    assert list_event_labels(results) == ["happy", "neutral"]


def test_neutral_face_is_neutral_after_baseline_included_weak_smile():
    for person in PERSON_IDS:
        results = process_clip(
            (make_deformed_face(person, corner_puller=0.3), 2), (make_neutral_face(person), 2)
        )
        assert list_event_labels(results)[-1] == "neutral"


def test_sustained_weak_smile_does_not_update_baseline():
    results = process_clip((make_neutral_face(), 2), (make_deformed_face(corner_puller=0.7), 60), fps=5)
    assert list_event_labels(results) == ["neutral", "happy"]
    initial_smile_cue, final_smile_cue = (results[index].faces[0].cues[0] for index in (15, -1))
    assert final_smile_cue == pytest.approx(initial_smile_cue, abs=0.1)


@pytest.mark.parametrize("person", range(4))
def test_speech_blinks_and_lighting_changes_emit_no_events(person):
    neutral = make_neutral_face(person)
    movements = [
        make_deformed_face(person, jaw_dropper=0.35),
        make_deformed_face(person, lid_closer=1.2),
        make_deformed_face(person, lower_lip_depressor=0.6),
    ]
    side_lit = (neutral * np.linspace(0.4, 1, 160)).astype(np.uint8)
    speech = [segment for movement in movements * 3 for segment in ((movement, 0.27), (neutral, 0.13))]
    results = process_clip((neutral, 1), *speech, (side_lit, 2), (neutral // 3, 2))
    assert list_event_labels(results) == ["neutral"]


@pytest.mark.parametrize(
    ("cue", "action_units"),
    [
        ("smile", {"corner_puller": 1.2}),
        ("brow_raise", {"inner_brow_raiser": 1.3, "outer_brow_raiser": 1.5}),
        ("brow_lower", {"brow_lowerer": 1.6, "brow_knitter": 1.3}),
        ("mouth_open", {"jaw_dropper": 1.4}),
    ],
)
def test_cue_rises_from_baseline_with_its_action_units(cue, action_units):
    results = process_clip((make_neutral_face(1), 1.5), (make_deformed_face(1, **action_units), 0.6))
    neutral_value, active_value = (results[index].faces[0].cues[CUES.index(cue)] for index in (20, -1))
    # The portrait's glasses occlude much of the brow movement.
    min_increase = 0.015 if cue == "brow_lower" else 0.1
    assert neutral_value < 0.05 and active_value > neutral_value + min_increase


def test_head_pose_reflects_rotation_and_mirroring():
    def estimate_pose(pixels):
        frame = compose_frame([(pixels, 80, 40)], 320, 240)
        return Pipeline(Settings()).process_image(frame).faces[0].head_pose

    upright_pose = estimate_pose(HAPPY_PORTRAIT)
    clockwise = cv2.warpAffine(HAPPY_PORTRAIT, cv2.getRotationMatrix2D((80, 80), -15, 1), (160, 160))
    assert estimate_pose(clockwise).roll - upright_pose.roll == pytest.approx(15, abs=4)
    assert estimate_pose(HAPPY_PORTRAIT[:, ::-1]).yaw == pytest.approx(-upright_pose.yaw, abs=5)


def test_occluded_and_yawning_faces_get_no_expression_label():
    pipeline = Pipeline(Settings(), cropped=True)

    def count_covered(make_face):
        reasons = [pipeline.process_image(make_face(person)).faces[0].reason for person in range(20)]
        return reasons.count("covered")

    assert count_covered(make_occluded_face) >= 14
    assert count_covered(make_neutral_face) <= 1
    for person in PERSON_IDS:
        results = process_clip((make_neutral_face(person), 1), (make_expression_face("yawn", person), 2))
        assert set(list_event_labels(results)) == {"neutral"}


def test_label_times_out_under_occlusion_and_is_emitted_again_afterwards():
    smile = make_expression_face("happy", 2)
    results = process_clip((make_neutral_face(2), 1), (smile, 1), (make_occluded_face(2), 6), (smile, 1))
    pairs = [
        (transition.previous, transition.emotion) for result in results for transition in result.transitions
    ]
    assert pairs == [("absent", "neutral"), ("neutral", "happy"), ("happy", "unsure"), ("unsure", "happy")]
    aggregator = StateAggregator()
    states = [aggregator.handle_frame(result) for result in results]
    assert 1.5 <= sum(state.expressions != state.showing for state in states) / FPS + 0.35 <= 2
    assert sum(result.labels == ["happy"] for result in results) / FPS < 2.3


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("every_frame", [False, True])
def test_labels_scores_and_transitions_are_consistent_on_random_clips(seed, every_frame):
    rng = np.random.default_rng(seed)
    expressions = [make_expression_face(label, seed) for label in BASIC_EXPRESSIONS]
    images = [make_neutral_face(seed), make_occluded_face(seed), None, *expressions]
    segments = [(images[rng.integers(len(images))], rng.uniform(0.1, 1.5)) for _ in range(12)]
    last_labels = {}
    for result in process_clip(*segments, every_frame=every_frame):
        for face in result.tracked_faces:
            assert sum(face.scores.values()) == pytest.approx(1)
            assert face.emotion != "contempt"
            if face.emotion != "unsure":
                assert 0.25 <= face.confidence == max(face.scores.values())
        for track_id, emotion, previous, confidence in result.transitions:
            assert emotion != previous == last_labels.get(track_id, "absent")
            assert emotion == "unsure" or confidence >= 0.25
            last_labels[track_id] = emotion


def test_identity_switch_at_same_position_starts_new_track():
    # Unmirrored, the two portraits' distance is 0.51 to 0.6 depending on the frame, across the threshold.
    other_person = HAPPY_PORTRAIT[:, ::-1].copy()
    for gap_seconds in (0, 0.6):
        results = process_clip((make_neutral_face(), 2), (None, gap_seconds), (other_person, 2))
        pairs = [
            (transition.track_id, transition.emotion)
            for result in results
            for transition in result.transitions
        ]
        assert pairs == [(1, "neutral"), (1, "absent"), (2, "happy")]


def test_face_outside_match_gate_starts_new_track():
    pipeline = Pipeline(Settings())
    left, right = (compose_frame([(HAPPY_PORTRAIT, x, 150)]) for x in (100, 330))
    frames = [left] * 15 + [compose_frame([])] * 15 + [right] * 15
    results = [pipeline.process_frame(frame, index / 15) for index, frame in enumerate(frames)]
    assert [face.id for face in results[-1].faces] == [2]


def test_model_personalized_by_release_0_1_0_works_on_video_with_cues_and_baseline():
    model = load_model(Path(__file__).parents[2] / "models/teaching/taught-default-1.npz")
    neutral, gasp = (make_portrait(name, 9)[30:190, 80:240] for name in ("neutral", "gasp"))
    results = process_clip((neutral, 3), (gasp, 20), (neutral, 2), model=model)
    assert list_event_labels(results) == ["neutral", "gasp", "neutral"]
    results = process_clip((make_neutral_face(2), 1.2), (make_expression_face("happy", 2), 1), model=model)
    assert list_event_labels(results) == ["neutral", "happy"]
    assert results[-1].faces[0].cues[0] > 0.2
    assert model.thresholds[model.labels.index("contempt")] > 1


def test_neutral_calibration_and_baseline_are_not_both_applied():
    """After a weak frown is calibrated as neutral, double correction would classify it as `happy`."""
    model, frown = load_model("default"), make_expression_face("sad", 2, 0.9)
    frames = synthesize_clip((frown, 1.5), image_height=160, seed=5)
    samples = [
        CalibrationSample.from_video_frame(model, result.image, result.faces[0].detection)
        for result in map(Pipeline(Settings()).process_image, frames)
    ]
    personalized_model, report, _ = personalize_model(model, {"neutral": samples}, confirmed=True)
    assert report.accepted
    results = process_clip(
        (frown, 5), (make_expression_face("happy", 2), 1), (frown, 3), model=personalized_model
    )
    assert list_event_labels(results) == ["neutral", "happy", "neutral"]


def test_fisherface_model_provides_no_cues_or_head_pose():
    (face,) = process_clip((HAPPY_PORTRAIT, 1), model=load_model("fisherface"))[-1].faces
    assert (face.cues, face.head_pose, face.facing) == (None, None, None)
