from dataclasses import replace
from itertools import groupby

from emosense.appliance.service.state import StateAggregator
from emosense.models.classification.prediction import HeadPose
from tests.support.result_factory import make_face_result, make_frame_result


def test_unsure_or_lost_face_counts_in_expressions_but_not_in_showing():
    aggregator = StateAggregator()
    faces = [make_face_result(1, "happy"), make_face_result(2, "happy"), make_face_result(3, "unsure")]
    aggregator.handle_frame(make_frame_result(0, *faces))
    detected = [make_face_result(1, "unsure", "happy"), make_face_result(3, "sad")]
    state = aggregator.handle_frame(make_frame_result(1, *detected, lost=[faces[1]]))
    assert (state.faces, state.expressions, state.showing) == (3, {"happy": 2, "sad": 1}, {"sad": 1})


def test_primary_face_changes_only_above_the_switch_ratio():
    aggregator, emotions = StateAggregator(), []
    for timestamp, width in enumerate([90, 110, 95, 130, 95]):
        faces = [make_face_result(1, "happy"), make_face_result(2, "sad", width=width)]
        emotions.append(aggregator.handle_frame(make_frame_result(timestamp, *faces)).emotion)
    assert emotions == ["happy", "happy", "happy", "sad", "sad"]
    empty = aggregator.handle_frame(make_frame_result(9))
    assert (empty.faces, empty.emotion, empty.confidence) == (0, "absent", None)


def test_active_cues_are_debounced():
    aggregator, active_cues = StateAggregator(), []
    smile_cues = [0.6] * 3 + [0] * 3 + [0.6] * 8 + [0.25] * 8 + [0.1] * 8
    for index, smile in enumerate(smile_cues):
        cues = [smile, 0, 0, 0, index % 4 == 0, None, None]
        face = replace(make_face_result(1, "neutral"), cues=cues, head_pose=HeadPose(9, 0, 0))
        state = aggregator.handle_frame(make_frame_result(index / 10, face))
        active_cues.append(state.active_cues)
    run_lengths = [(cues, len(list(run))) for cues, run in groupby(active_cues)]
    assert run_lengths == [([], 11), (["smile"], 16), ([], 3)]
    assert (state.facing, state.cues["smile"], state.pose["yaw"]) == (True, 0.1, 9)
    assert aggregator.handle_frame(make_frame_result(9)).cues is None
