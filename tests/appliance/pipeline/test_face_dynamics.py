"""Speech, eye closure and gestures, from scripted measurements."""

import numpy as np
import pytest

from emosense.appliance.pipeline.face_dynamics import FaceDynamics
from emosense.models.classification.frame_network import FrameMeasurement

OPEN = FrameMeasurement(-6, -6, 0.05, 0.05, 0.005, 0, 0)
CLOSED = OPEN._replace(left_closed_logit=5, right_closed_logit=5, left_aperture=0.006, right_aperture=0.006)
IMAGE_LEFT_CLOSED = OPEN._replace(left_closed_logit=5, left_aperture=0.006)
LOWERED = CLOSED._replace(left_closed_logit=-1.2, right_closed_logit=-1.2)  # a squint, or a downward gaze
NOISE = np.array([0.3, 0.3, 0.002, 0.002, 0.002, 0.6, 0.6])

every_frame_rate = pytest.mark.parametrize("fps", [10, 15, 30])


def oscillate(field, amplitude, frequency):
    """Return a function of the segment's time that moves `field` away from its value in OPEN, and back."""
    return lambda seconds: OPEN._replace(**{field: amplitude * np.sin(np.pi * frequency * seconds) ** 2})


def run_segments(*segments, fps=15, face_size=100, smile_cue=0.0, is_mirrored=False, seed=0):
    """Return (timestamp, gestures, eye cues, is_speaking) per frame. Two seconds of OPEN come first."""
    dynamics, rng, frames = FaceDynamics(0.0), np.random.default_rng(seed), []
    for source, duration_seconds in ((OPEN, 2), *segments):
        for index in range(round(duration_seconds * fps)):
            values = source(index / fps) if callable(source) else source
            timestamp = len(frames) / fps
            dynamics.update(
                FrameMeasurement(*rng.normal(values, NOISE)), face_size, smile_cue, timestamp, is_mirrored
            )
            frames.append((timestamp, dynamics.gestures, dynamics.eye_cues, dynamics.speech.is_speaking))
    return frames


def list_gestures(*segments, **options):
    return [
        gesture for _, gestures, *_ in run_segments(*segments, (OPEN, 1), **options) for gesture in gestures
    ]


@every_frame_rate
def test_blinks_are_told_apart_by_their_timing(fps):
    assert list_gestures((CLOSED, 0.2), fps=fps) == ["blink"]
    assert list_gestures((CLOSED, 0.2), (OPEN, 1), (CLOSED, 0.2), fps=fps) == ["blink", "blink"]
    assert list_gestures((CLOSED, 0.2), (OPEN, 0.2), (CLOSED, 0.2), fps=fps) == [
        "blink",
        "blink",
        "double_blink",
    ]
    assert list_gestures((CLOSED, 1), fps=fps) == ["long_blink"]


@every_frame_rate
def test_held_closure_is_reported_once_and_never_becomes_the_baseline(fps):
    frames = run_segments((CLOSED, 30), fps=fps)
    assert [timestamp for timestamp, gestures, *_ in frames if gestures] == [pytest.approx(2.7, abs=0.1)]
    assert min(frames[-1][2]) > 0.8 and max(frames[fps][2]) == 0


@pytest.mark.parametrize(("is_mirrored", "expected"), [(False, "wink_right"), (True, "wink_left")])
def test_wink_names_the_persons_own_eye(is_mirrored, expected):
    assert list_gestures((IMAGE_LEFT_CLOSED, 0.6), is_mirrored=is_mirrored) == [expected]
    both, left, right = run_segments((IMAGE_LEFT_CLOSED, 0.6), is_mirrored=is_mirrored)[-1][2]
    assert both == 0 and (left > 0.8, right > 0.8) == (is_mirrored, not is_mirrored)


def test_squint_smile_and_bowed_head_are_not_closures():
    ambiguous = CLOSED._replace(left_closed_logit=0.1, right_closed_logit=0.1)
    assert list_gestures((ambiguous, 2)) == ["long_blink"]
    assert list_gestures((LOWERED, 2)) == []
    assert list_gestures((ambiguous, 2), smile_cue=1.0) == []
    assert list_gestures((ambiguous._replace(pitch=-28), 2)) == []


def test_small_face_has_no_eye_cues_and_no_eye_gestures():
    assert run_segments((CLOSED, 1), face_size=40)[-1][2] == [None] * 3
    assert list_gestures((CLOSED, 1), (oscillate("pitch", -14, 1.5), 2), face_size=40) == ["nod"]


@every_frame_rate
@pytest.mark.parametrize("frequency", [1, 1.5, 2.5])
def test_series_of_swings_is_one_nod_or_one_shake(fps, frequency):
    assert list_gestures((oscillate("pitch", -14, frequency), 4), fps=fps) == ["nod"]
    assert list_gestures((oscillate("yaw", 26, frequency), 4), fps=fps) == ["shake"]


def test_shake_is_reported_although_it_disturbs_the_lip_gap():
    def shake_head(seconds):
        phase = 2 * np.pi * seconds
        return OPEN._replace(yaw=11.5 * np.sin(phase), lip_gap=0.04 * np.cos(phase) ** 2)

    assert list_gestures((shake_head, 3)) == ["shake"]


def test_single_dip_is_a_nod_but_a_glance_or_a_slow_turn_is_not():
    assert list_gestures((oscillate("pitch", -14, 1.25), 0.8)) == ["nod"]
    assert list_gestures((oscillate("yaw", 30, 1.25), 0.8)) == []
    assert list_gestures((oscillate("yaw", 45, 0.3), 10), (oscillate("pitch", -30, 0.3), 10)) == []


@every_frame_rate
def test_speech_is_detected_while_it_lasts_and_one_opening_is_not_speech(fps):
    frames = run_segments((oscillate("lip_gap", 0.07, 3), 3), (OPEN, 2), fps=fps)
    speaking_times = [timestamp for timestamp, *_, is_speaking in frames if is_speaking]
    assert 2 < speaking_times[0] < 2.7 and 5 < speaking_times[-1] < 6
    frames = run_segments((OPEN._replace(lip_gap=0.15), 0.4), (OPEN, 2), fps=fps)
    assert not any(is_speaking for *_, is_speaking in frames)


@pytest.mark.parametrize("seed", range(8))
def test_speech_with_random_blinks_and_small_nods_raises_only_blinks(seed):
    rng = np.random.default_rng(seed)
    blink_times, nod_frequency = rng.uniform(0, 20, 12), rng.uniform(0.5, 2)

    def speak(seconds):
        eyes = CLOSED if (np.abs(blink_times - seconds) < 0.08).any() else OPEN
        lip_gap, pitch = (
            oscillate("lip_gap", 0.07, 3)(seconds).lip_gap,
            oscillate("pitch", -8, nod_frequency)(seconds).pitch,
        )
        return eyes._replace(lip_gap=lip_gap, pitch=pitch)

    assert set(list_gestures((speak, 20), seed=seed)) == {"blink"}


def test_closure_that_is_clear_in_only_one_eye_is_a_long_blink():
    assert list_gestures((CLOSED._replace(left_closed_logit=-0.6, right_closed_logit=1.4), 1)) == [
        "long_blink"
    ]


def test_eyes_that_close_as_the_head_drops_are_no_long_blink():
    assert list_gestures((CLOSED._replace(pitch=-11), 1.5)) == []


def test_shallow_blinks_are_no_double_blink():
    shallow = CLOSED._replace(left_closed_logit=0.1, right_closed_logit=0.1)
    assert list_gestures((shallow, 0.2), (OPEN, 0.2), (shallow, 0.2)) == ["blink", "blink"]


def test_jitter_of_a_turned_head_is_no_shake():
    def jitter_yaw(seconds):
        return OPEN._replace(yaw=40 + 8 * np.sin(4 * np.pi * seconds))

    assert list_gestures((OPEN._replace(yaw=40), 1), (jitter_yaw, 2)) == []
