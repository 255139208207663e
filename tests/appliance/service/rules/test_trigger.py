from dataclasses import replace
from itertools import count
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emosense.appliance.config import Settings
from emosense.appliance.config.outputs import Action
from emosense.appliance.config.rules import Condition, EventGesture, Rule
from emosense.appliance.pipeline.pipeline import Pipeline
from emosense.appliance.service.rules.trigger import Trigger
from emosense.models.classification.prediction import CUES, EVENT_GESTURES, HeadPose
from tests.support.result_factory import make_face_result, make_frame_result
from tests.support.synthetic_faces import make_expression_face, make_neutral_face
from tests.support.synthetic_video import FPS, synthesize_clip

CUE_RULE_OPTIONS = {"cue": "brow_raise", "hold": 0.1, "cooldown": 0, "release_command": ("true",)}
CUE_RULE = Action(**CUE_RULE_OPTIONS)


def get_event_times(rule, *segments):
    """Return the timestamps of `rule`'s presses (positive) and releases (negated), at 10 frames a second.

    Each segment is (duration_seconds, *faces), where a face is a label or a FaceResult.
    """
    trigger, frame_indices, event_times = Trigger(rule), count(), []
    for duration_seconds, *faces in segments:
        face_results = [
            make_face_result(track_id, face) if isinstance(face, str) else face
            for track_id, face in enumerate(faces)
        ]
        for _ in range(round(duration_seconds * 10)):
            timestamp = next(frame_indices) / 10
            event = trigger.process_frame(make_frame_result(timestamp, *face_results))
            if event and (event.pressed or not rule.can_repeat_press):
                event_times.append(timestamp if event.pressed else -timestamp)
    return event_times


def make_brow_raise(cue_value, yaw=0, width=100):
    face = make_face_result(0, "neutral", width=width)
    return replace(face, cues=[0, cue_value, 0, 0, 0], head_pose=HeadPose(yaw, 0, 0))


@pytest.mark.parametrize(
    ("segments", "expected_times"),
    [
        pytest.param([(9, "happy", "neutral")], [2], id="long hold"),
        pytest.param([(1, "neutral", "neutral"), (3, "neutral", "happy")], [3], id="second face"),
        pytest.param([(3, "happy", "happy")], [2], id="both faces"),
        pytest.param([(1.5, "happy", "neutral"), (1.5, "neutral", "happy")], [], id="split across faces"),
        pytest.param([(1, "happy"), (5, "unsure")], [], id="long dropout"),
        pytest.param([(1, "happy"), (0.2, "unsure"), (1, "happy")], [2], id="short dropout"),
        pytest.param(
            [(2.5, "happy"), (0.5, "sad"), (9, "happy"), (1, "sad"), (3, "happy")], [2, 15], id="cooldown"
        ),
    ],
)
def test_rule_fires_once_per_uninterrupted_hold_of_one_face(segments, expected_times):
    rule = Action("happy", hold=2, cooldown=5, command=("true",))
    assert get_event_times(rule, *segments) == expected_times


def test_absent_rule_fires_after_hold_with_no_face():
    rule = Action("absent", hold=2, command=("true",))
    assert get_event_times(rule, (1,), (0.1, "sad"), (0.9,), (1, "sad"), (3,)) == [5]


def test_cue_rule_presses_and_releases_on_each_pulse_with_hysteresis():
    pulses = [(0.3, make_brow_raise(0.6)), (0.3, make_brow_raise(0))] * 3
    assert get_event_times(CUE_RULE, (1, make_brow_raise(0)), *pulses) == [1.1, -1.3, 1.7, -1.9, 2.3, -2.5]
    assert get_event_times(CUE_RULE, (1, make_brow_raise(0.6)), (1, make_brow_raise(0.25)), (1,)) == [0.1, -2]


def test_cue_noise_raises_threshold_until_cue_is_stable():
    noise = [(0.1, make_brow_raise(0.28)), (0.1, make_brow_raise(0))] * 10
    assert get_event_times(CUE_RULE, *noise, (0.3, make_brow_raise(0.4))) == []
    assert len(get_event_times(CUE_RULE, *noise, (3, make_brow_raise(0.4)))) == 1


@pytest.mark.parametrize(
    ("face_filter", "excluded_face"),
    [
        ({"facing": True}, make_brow_raise(0.6, yaw=35)),
        ({"min_face": 90}, make_brow_raise(0.6, width=80)),
        ({"zone": (0, 0, 0.1, 1)}, make_brow_raise(0.6, width=200)),
    ],
)
def test_face_excluded_by_filter_is_ignored(face_filter, excluded_face):
    filtered_rule = Action(**CUE_RULE_OPTIONS, **face_filter)
    absent_rule = Action("absent", hold=0.5, command=("true",), **face_filter)
    assert get_event_times(CUE_RULE, (1, excluded_face)) == [0.1]
    assert get_event_times(filtered_rule, (1, excluded_face)) == []
    assert get_event_times(filtered_rule, (1, make_brow_raise(0.6))) == [0.1]
    assert get_event_times(absent_rule, (1, excluded_face)) == [0.5]


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.lists(st.sampled_from(["happy", "sad", "unsure"]), max_size=2)), st.sampled_from([0, 0.3, 1])
)
def test_each_press_has_exactly_one_release(scenes, cooldown_seconds):
    rule = Action("happy", hold=0.2, cooldown=cooldown_seconds, release_command=("true",))
    event_times = get_event_times(rule, *((0.2, *faces) for faces in scenes), (1,))
    assert [timestamp > 0 for timestamp in event_times] == [True, False] * (len(event_times) // 2)


def test_rule_with_hold_shorter_than_tracking_hold_fires_on_raw_labels():
    pipeline, trigger = Pipeline(Settings()), Trigger(Action("surprise", hold=0.1, command=("true",)))
    pipeline.max_prediction_interval_seconds = trigger.configure(trigger.zone, Settings().tracking.hold)
    neutral_face, surprised_face = make_neutral_face(4), make_expression_face("surprise", 4)
    clip = synthesize_clip((neutral_face, 2), (surprised_face, 0.2), (neutral_face, 1))
    results = [pipeline.process_frame(pixels, index / FPS) for index, pixels in enumerate(clip)]
    events = map(trigger.process_frame, results)
    assert [index for index, event in enumerate(events) if event and event.pressed] == [32]
    assert [transition.emotion for result in results for transition in result.transitions] == ["neutral"]


def make_face(track_id=0, label="neutral", yaw=0, pitch=0, cues=(), **fields):
    cue_values = [dict(cues).get(cue, 0) for cue in CUES]
    face = make_face_result(track_id, label)
    return replace(face, cues=cue_values, head_pose=HeadPose(yaw, pitch, 0), **fields)


def test_gesture_rule_pulses_once_per_gesture_outside_the_cooldown():
    assert get_args(EventGesture) == EVENT_GESTURES
    nod, shake, pause = (
        (0.1, make_face(gestures=["nod"])),
        (0.1, make_face(gestures=["shake"])),
        (0.9, make_face()),
    )
    segments = [shake, pause, nod, pause, nod, pause, nod, pause]
    assert get_event_times(Rule(gesture="nod", cooldown=0), *segments) == [1, -1.5, 2, -2.5, 3, -3.5]
    assert get_event_times(Rule(gesture="nod", cooldown=1.5), *segments) == [1, -1.5, 3, -3.5]
    large_nod = (0.1, make_face(pitch=-15)), nod
    assert get_event_times(Rule(gesture="nod", min_angle=10), nod, pause, *large_nod) == [1.1]


@pytest.mark.parametrize(
    ("conditions", "matching_faces", "other_faces"),
    [
        ({"expression": "any", "facing": True}, [make_face(label="unsure")], [make_face(yaw=40)]),
        (
            {"expression": "any", "max_distance_m": 1},
            [make_face(distance_m=0.9)],
            [make_face(distance_m=1.1)],
        ),
        ({"speaking": True}, [make_face(speaking=True)], [make_face(speaking=False)]),
        ({"turn": "left"}, [make_face(yaw=25)], [make_face(yaw=-25)]),
        ({"turn": "down", "min_angle": 10}, [make_face(pitch=-12)], [make_face(pitch=-6)]),
        ({"cue": "smile", "below": 0.2}, [make_face()], [make_face(cues={"smile": 0.5})]),
        ({"cue": "eyes_closed", "below": 0.5}, [make_face()], [make_face(cues={"eyes_closed": None})]),
        (
            {"expression": "happy", "min_score": 0.8},
            [make_face(label="happy")],
            [make_face(label="happy", scores={"happy": 0.5})],
        ),
        (
            {"expression": "happy", "faces": "all"},
            [make_face(0, "happy"), make_face(1, "happy")],
            [make_face(0, "happy"), make_face(1)],
        ),
        (
            {"expression": "any", "faces": "all", "facing": True},
            [make_face()],
            [make_face(), make_face(1, yaw=40)],
        ),
        ({"expression": "happy", "faces": "all"}, [make_face(label="happy")], []),
        ({"expression": "any", "unless": "sad"}, [make_face()], [make_face(label="sad")]),
        (
            {"cue": "brow_raise", "unless": Condition(cue="mouth_open", above=0.1)},
            [make_face(cues={"brow_raise": 0.5})],
            [make_face(cues={"brow_raise": 0.5, "mouth_open": 0.2})],
        ),
    ],
)
def test_rule_is_on_only_while_its_conditions_hold(conditions, matching_faces, other_faces):
    rule = Rule(**conditions, hold=0.5, cooldown=0)
    press_time, release_time = get_event_times(
        rule, (1, *other_faces), (1, *matching_faces), (1, *other_faces)
    )
    assert press_time == 1.5 and 2 <= -release_time <= 2.3


def test_turn_is_the_persons_own_direction_in_a_mirrored_image():
    trigger = Trigger(Rule(turn="left", hold=0))
    trigger.configure(trigger.zone, 0, is_mirrored=True)
    assert not trigger.process_frame(make_frame_result(0, make_face(yaw=25)))
    assert trigger.process_frame(make_frame_result(1, make_face(yaw=-25))).pressed
