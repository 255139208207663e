import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from emosense.appliance.pipeline import pipeline
from emosense.appliance.service.calibration import manager, recorder, session, subject_monitor
from emosense.common.errors import EmosenseError, UsageError
from emosense.firmware.capture.demo import load_portraits
from emosense.models.classification.labels import LABELS
from tests.support.calibration_harness import make_expression_frames
from tests.support.files import make_blank_image
from tests.support.polling import wait_until
from tests.support.synthetic_faces import make_neutral_face
from tests.support.synthetic_video import synthesize_clip


@pytest.fixture
def clock(monkeypatch):
    """The recorder's clock. It is frozen, so that no recording times out on a slow machine."""
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(recorder, "time", clock)
    return clock


@pytest.fixture
def harness(start_calibration_harness, clock):
    return start_calibration_harness()


def test_new_label_is_active_at_once_and_ends_when_removed(harness):
    events = []
    status = harness.run_calibration(Neutral="neutral", gasp="gasp")
    assert status["report"]["accepted"] and (status["lessons"], status["recorded"]) == (1, {})
    harness.service.bus.subscribe_events(events.append)
    assert harness.classify_expression("gasp") == "gasp" and harness.snapshot.state.expressions == {"gasp": 1}
    status = harness.calibration.remove_calibration()
    assert status["labels"] == list(harness.snapshot.model.labels) == list(LABELS)
    harness.process_frames(make_expression_frames("gasp"), 3)
    assert "gasp" not in harness.snapshot.state.expressions and "gasp" in [event.previous for event in events]
    with pytest.raises(EmosenseError, match="no lesson"):
        harness.calibration.remove_calibration()


@pytest.mark.parametrize(
    ("expressions_by_label", "expected_reason"),
    [
        ({"neutral": "neutral", "happy": "neutral"}, "happy shows no more of a smile"),
        ({"happy": "neutral"}, "happy shows a resting face"),
        ({"neutral": "neutral", "happy": "disgust"}, "happy "),
        ({"neutral": "neutral", "sad": "happy"}, "sad shows a smile"),
        ({"neutral": "happy", "happy": "neutral"}, "happy shows no more of a smile"),
        ({"neutral": "neutral", "sad": "neutral"}, "sad looks no more like sad"),
        ({"neutral": "neutral", "wink": "neutral"}, "wink looks the same as neutral"),
        ({"gasp": "gasp"}, "needs the resting face"),
    ],
)
def test_mislabelled_calibration_is_rejected_with_a_reason_and_has_no_effect(
    harness, state_directory, expressions_by_label, expected_reason
):
    original_model = harness.snapshot.model
    report = harness.run_calibration(**expressions_by_label)["report"]
    assert not report["accepted"] and expected_reason in report["reason"]
    assert harness.snapshot.model is original_model and not (state_directory / "taught").exists()


@pytest.mark.parametrize("has_neutral_recording", [False, True])
@pytest.mark.parametrize("neutral_indices", [range(5), range(15, 20)], ids=["late", "fading"])
def test_frames_without_the_expression_do_not_relabel_the_neutral_face(
    harness, has_neutral_recording, neutral_indices
):
    neutral_frames, happy_frames = make_expression_frames("neutral"), make_expression_frames("happy")
    if has_neutral_recording:
        harness.record_label("neutral", "neutral")
    frames = [
        (neutral_frames if min(max(index - 7, 0), 19) in neutral_indices else happy_frames)[index % 10]
        for index in range(30)  # the first 7 are the lead-in
    ]
    harness.calibration.start_recording("happy", 2)
    harness.process_frames(frames, 3)
    report = harness.calibration.finish_session()["report"]
    assert report["accepted"] and "Frames skipped" in report["summary"]
    (face,) = harness.process_frames(neutral_frames).faces
    assert face.emotion == "neutral" and face.scores["happy"] < 0.05
    assert harness.classify_expression("happy") == "happy"


@pytest.mark.parametrize("tracker_detects_switch", [True, False])
def test_recording_fails_when_another_person_takes_over(harness, monkeypatch, tracker_detects_switch):
    if not tracker_detects_switch:
        monkeypatch.setattr(pipeline, "is_identity_switch", lambda *_: False)
        monkeypatch.setattr(subject_monitor, "MAX_YAW_RANGE_DEGREES", 90)  # the portraits differ in pose
    harness.calibration.start_recording("neutral", 4)
    harness.process_frames(make_expression_frames("neutral"), 2)
    harness.process_frames(synthesize_clip((load_portraits()["happy"], 1), fps=10), 1)
    status = harness.snapshot.calibration
    assert "another person took over" in status["problem"]
    assert (status["recording"], status["recorded"]) == (None, {})


def test_rejected_calibration_succeeds_after_one_recording_is_repeated(harness):
    assert not harness.run_calibration("neutral", happy="neutral")["report"]["accepted"]
    assert harness.run_calibration("happy")["report"]["labels"].keys() == {"neutral", "happy"}
    assert harness.snapshot.calibration["lessons"] == 1


def test_status_warns_of_a_label_mismatch_during_recording(harness):
    harness.record_label("neutral", "neutral")
    harness.calibration.start_recording("happy", 10)
    harness.process_frames(make_expression_frames("neutral"), 1.5)
    assert "smile" in harness.snapshot.calibration["recording"]["doubt"]
    harness.process_frames(make_expression_frames("happy"), 1)
    assert harness.snapshot.calibration["recording"]["doubt"] is None


def test_every_frame_is_classified_during_a_recording(harness):
    def collect_fresh_flags():
        frames = make_expression_frames("neutral")
        return [harness.process_frames([pixels], 0.1).faces[0].fresh for pixels in frames]

    harness.calibration.start_recording("neutral", 10)
    harness.classify_expression("neutral")
    assert all(collect_fresh_flags())
    harness.calibration.discard_session()
    assert not all(collect_fresh_flags()[1:])


def test_confirmed_mismatch_is_accepted_and_a_newer_calibration_takes_precedence(harness):
    assert harness.run_calibration("neutral", happy="surprise")["report"]["confirmable"]
    assert harness.calibration.finish_session(confirmed=True)["report"]["accepted"]
    assert harness.classify_expression("surprise") == "happy"
    report = harness.run_calibration("neutral", "surprise")["report"]
    assert report["accepted"] and report["labels"]["surprise"] == {"before": 0, "after": 1}
    assert harness.classify_expression("surprise") == "surprise"
    harness.calibration.remove_calibration()
    assert harness.classify_expression("surprise") == "happy"


def test_confirmed_mismatch_still_requires_a_neutral_recording(harness):
    status = harness.run_calibration(happy="neutral", confirmed=True)
    assert not status["report"]["accepted"] and status["steps"] == ["neutral"]


@pytest.mark.parametrize(
    ("labels", "expected_steps"),
    [
        ((), ["neutral", "happy", "surprise", "sad", "anger"]),
        (("wink", "Wink"), ["neutral", "wink"]),
        (("Joy", "fear"), ["happy", "fear"]),
        (("\u200bbig\u00a0grin\u00a0", "big grin"), ["neutral", "big grin"]),
        (("\u200d\U0001f62e\u200d\U0001f4a8\u200d",), ["neutral", "\U0001f62e\u200d\U0001f4a8"]),
        (("\u0628\u06cc\u200c\u062d\u0633",), ["neutral", "\u0628\u06cc\u200c\u062d\u0633"]),
        (("hap\u200dpy",), ["happy"]),
    ],
)
def test_plan_normalizes_labels_and_adds_neutral_if_required(harness, labels, expected_steps):
    assert harness.calibration.plan_session(labels)["steps"] == expected_steps


@pytest.mark.parametrize(
    ("interrupt_recording", "cause"),
    [
        (lambda harness: harness.service.pause_control.set_paused(True), "the sensor was paused"),
        (lambda harness: harness.reset_detection_state("camera_down", "unplugged"), "unplugged"),
        (lambda harness: harness.calibration.plan_session(["sad"]), "another expression was chosen"),
        (lambda harness: harness.calibration.start_recording("sad"), "another recording was started"),
    ],
)
def test_interruption_reports_its_cause_and_keeps_finished_recordings(harness, interrupt_recording, cause):
    harness.record_label("neutral", "neutral")
    harness.calibration.start_recording("happy")
    interrupt_recording(harness)
    status = harness.snapshot.calibration
    assert (status["problem"], [*status["recorded"]]) == (f"happy was not recorded: {cause}", ["neutral"])


def test_session_belongs_to_one_client_until_it_expires(harness, monkeypatch):
    harness.record_label("neutral", "neutral", client="first")
    with pytest.raises(EmosenseError, match="another tab"):
        harness.calibration.start_recording("sad", 4, "second")
    with pytest.raises(EmosenseError, match="another tab"):
        harness.calibration.finish_session("second")
    monkeypatch.setattr(session, "IDLE_TIMEOUT_SECONDS", -1)
    status = harness.calibration.plan_session(["sad"], "second")
    assert (status["owner"], status["recorded"]) == ("second", {})


def test_idle_session_expires_unless_renewed_or_paused(harness, monkeypatch):
    def advance_clock(elapsed_seconds):
        now = session.time.monotonic() + elapsed_seconds
        monkeypatch.setattr(session, "time", SimpleNamespace(monotonic=lambda: now))
        harness.calibration.check_timeout()
        return harness.snapshot.calibration

    harness.record_label("neutral", "neutral", client="tab")
    advance_clock(100)
    harness.calibration.renew_session("tab")
    assert advance_clock(100)["owner"] == "tab"
    harness.service.pause_control.set_paused(True)
    assert advance_clock(1000)["owner"] == "tab"
    harness.service.pause_control.set_paused(False)
    advance_clock(100)
    harness.calibration.renew_session("other tab")
    status = advance_clock(100)
    assert (status["owner"], status["recorded"]) == (None, {}) and "lapsed" in status["problem"]


def test_recording_requires_a_single_face_and_times_out(harness, clock):
    harness.calibration.start_recording("happy")
    harness.process_frames([np.hstack([frame, frame]) for frame in synthesize_clip((make_neutral_face(), 1))])
    recording = harness.snapshot.calibration["recording"]
    assert recording["progress"] == 0 and "2 faces are in view" in recording["hint"]
    harness.process_frames([make_blank_image()])
    with pytest.raises(EmosenseError, match="still being recorded"):
        harness.calibration.finish_session()
    clock.monotonic = lambda: recorder.NO_FACE_TIMEOUT_SECONDS + 1
    harness.calibration.check_timeout()
    status = harness.snapshot.calibration
    assert (status["recording"], status["problem"]) == (None, "happy was not recorded: no face in view")
    with pytest.raises(EmosenseError, match="nothing"):
        harness.calibration.finish_session()


@pytest.mark.parametrize(
    ("label", "duration_seconds"),
    [
        ("", 4),
        ("absent", 4),
        ("Absent", 4),
        ("UNSURE", 4),
        ("a\nb", 4),
        ("x" * 100, 4),
        ("happy", 0),
        ("happy", float("nan")),
    ],
)
def test_invalid_request_starts_no_session(harness, label, duration_seconds):
    with pytest.raises(UsageError):
        harness.calibration.start_recording(label, duration_seconds)
    assert harness.snapshot.calibration["owner"] is None


def test_fit_blocks_neither_frames_nor_a_pause_and_its_failure_keeps_the_session(harness, monkeypatch):
    entered, release = threading.Event(), threading.Event()

    def block_then_fail(*_args, **_kwargs):
        entered.set()
        release.wait(60)
        raise MemoryError

    harness.record_label("neutral", "neutral")
    with monkeypatch.context() as patch, ThreadPoolExecutor(2) as executor:
        patch.setattr(manager, "personalize_model", block_then_fail)
        fit = executor.submit(harness.calibration.finish_session)
        assert entered.wait(60)
        assert harness.classify_expression("happy") == "happy"
        with pytest.raises(EmosenseError, match="being fitted"):
            harness.calibration.discard_session()
        pause = executor.submit(harness.service.pause_control.set_paused, True)
        wait_until(lambda: harness.snapshot.state.status == "paused")
        assert not fit.done()
        release.set()
    assert isinstance(fit.exception(), MemoryError) and pause.exception() is None
    assert harness.calibration.finish_session()["report"]["accepted"]
