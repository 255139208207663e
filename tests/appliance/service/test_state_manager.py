"""What is counted: frames pass through the service, with a simulated monotonic clock."""

import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from emosense.appliance.pipeline.results import LabelTransition
from emosense.appliance.service import state_manager
from emosense.firmware.kernels import ImagePyramid
from emosense.models.classification.prediction import HeadPose
from tests.support.fake_camera import make_scene
from tests.support.result_factory import make_attentive_face, make_face_result, make_frame_result

BLACK_IMAGE = np.zeros((480, 640), np.uint8)
GREY_IMAGE = ImagePyramid(BLACK_IMAGE + 128)


class FramePlayer:
    def __init__(self, harness):
        self.harness, self.events, self.now = harness, [], time.monotonic()
        harness.service.bus.subscribe_events(self.events.append)

    def play_image(self, pixels, duration_seconds, interval_seconds=0.1):
        for _ in range(round(duration_seconds / interval_seconds)):
            self.now += interval_seconds
            self.harness.process_image(pixels, self.now)

    def play_faces(self, *detected, lost=(), interval_seconds=1, transitions=()):
        self.now += interval_seconds
        result = make_frame_result(self.now, *detected, lost=lost)
        self.harness.handle_frame(replace(result, transitions=list(transitions), image=GREY_IMAGE))

    def sum_totals(self, *columns):
        rows = self.harness.service.totals.get_rows(self.harness.snapshot.model.labels)
        return pytest.approx([sum(row[column] for row in rows) for column in columns], abs=0.35)

    def get_today(self):
        return self.harness.service.history.get_history(5)["today"]


@pytest.fixture
def player(start_service, monkeypatch):
    player = FramePlayer(start_service(history={"days": 2}, mqtt={"host": "127.0.0.1"}))
    monkeypatch.setattr(state_manager, "time", SimpleNamespace(monotonic=lambda: player.now))
    return player


def test_visit_duration_excludes_the_tracking_gap(player):
    for image, duration_seconds in [(make_scene(), 1), (make_scene("happy"), 3), (make_scene(), 3)]:
        player.play_image(image, duration_seconds)
    assert player.sum_totals("visits", "stayed_seconds", "watched_seconds") == [1, 3, 7]
    assert player.get_today()["occupied"] == pytest.approx(3, abs=0.35)


def test_withheld_frames_count_as_watched_but_not_as_a_face(player):
    player.play_faces()
    player.now += 4
    result, loop = (
        replace(make_frame_result(player.now, make_face_result(1, "happy")), image=GREY_IMAGE),
        player.harness.loop,
    )
    loop.commands.call(loop.state_manager.handle_frame, result, 0.0, 3)
    today = player.get_today()
    assert (today["watched"], today["occupied"], player.harness.snapshot.frame_count) == (4, 1, 5)


def test_dropout_counts_once_the_face_is_detected_again(player):
    first, second = make_face_result(1, "happy"), make_face_result(2, "sad")
    player.play_faces()
    player.play_faces(first, second)
    player.play_faces(second, lost=[first])
    player.play_faces(lost=[first, second])
    player.play_faces(first, lost=[second])
    player.play_faces(lost=[first])
    today = player.get_today()
    assert (today["seconds"], today["occupied"]) == ({"happy": 2, "sad": 2, "unsure": 2}, 4)


def test_face_without_a_label_is_not_a_visit(player):
    for track_id, label in [(1, "unsure"), (2, "unsure"), (2, "happy"), (2, "unsure"), (2, "happy")]:
        player.play_faces(make_face_result(track_id, label))
    assert player.sum_totals("visits", "smiling_visits") == [1, 1]


@pytest.mark.parametrize("interval_seconds", [2.2, 12])
def test_slow_snapshots_are_counted(player, interval_seconds):
    for _ in range(6):
        player.play_faces(make_face_result(1, "happy"), interval_seconds=interval_seconds)
    assert player.sum_totals("stayed_seconds", "watched_seconds") == [5 * interval_seconds] * 2


def test_black_scene_has_a_hint_and_is_not_watched(player):
    hints = []
    player.harness.service.bus.subscribe_changes(
        lambda: hints.append(player.harness.service.get_snapshot().state.hint)
    )
    player.play_image(BLACK_IMAGE, 30, 0.5)
    assert (hints[-1], player.harness.snapshot.state.emotion) == ("too dark", "absent")
    assert player.sum_totals("watched_seconds") == [player.get_today()["watched"]] == [1]
    player.play_image(make_scene(), 10, 0.5)
    assert hints[-1] is None and player.get_today()["watched"] >= 10


def test_demo_fallback_faces_reach_only_the_state(player):
    harness = player.harness
    harness.loop.commands.call(harness.loop.state_manager.set_demo_fallback, "no camera")
    player.play_image(make_scene("happy"), 2)
    snapshot = harness.snapshot
    assert (snapshot.state.emotion, snapshot.state.demo, snapshot.face_seconds) == ("happy", True, {})
    assert (player.events, len(harness.service.outbox), player.get_today()["watched"]) == ([], 0, 0)
    assert player.sum_totals("visits", "watched_seconds") == [0, 0]


def test_configured_demo_stays_out_of_the_camera_history(player):
    harness = player.harness
    for source, label in [("auto", "sad"), ("demo", "happy"), ("auto", "sad")]:
        harness.service.settings_manager.change_settings({"camera": {"source": source}})
        harness.loop.commands.call(harness.loop.state_manager.set_demo_fallback, None)
        player.play_faces(make_face_result(1, label), transitions=[LabelTransition(1, label, "absent", 1)])
    assert player.get_today()["events"] == {"sad": 2}


def test_facing_time_is_summed_over_the_detected_faces(player):
    first, second = make_attentive_face(1), make_attentive_face(2)
    player.play_faces()
    player.play_faces(first, second)
    player.play_faces(first, make_attentive_face(2, head_pose=HeadPose(40, 0, 0)))
    player.play_faces(replace(first, reason="turned away"), lost=[second])
    assert player.sum_totals("facing_seconds", "stayed_seconds") == [3, 5]


def test_pause_and_demo_fallback_raise_no_gesture(player):
    harness, events = player.harness, []
    harness.service.bus.subscribe_gestures(events.append)
    player.play_faces(make_attentive_face(gestures=["nod"]))
    harness.service.pause_control.set_paused(True)
    player.play_faces(make_attentive_face(gestures=["shake"]))
    harness.service.pause_control.set_paused(False)
    harness.loop.commands.call(harness.loop.state_manager.set_demo_fallback, "no camera")
    player.play_faces(make_attentive_face(gestures=["wink_left"]))
    assert [event.gesture for event in events] == ["nod"]
