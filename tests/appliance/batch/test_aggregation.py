"""Episodes and totals, from frames that the tests construct."""

import random
from itertools import pairwise

import pytest
from msgspec.structs import replace

import emosense
from emosense.appliance.batch.analysis.affect_series import MAX_BIN_COUNT, AffectSeries
from emosense.appliance.batch.analysis.aggregation import Aggregator
from emosense.appliance.batch.analysis.report import render_report
from emosense.appliance.batch.analysis.summary import iter_episode_rows, iter_summary_rows
from tests.support.files import make_portrait

LABELS = ("neutral", "happy", "sad")
(TEMPLATE_FACE,) = next(emosense.analyze(make_portrait("happy"))).faces


def make_face(emotion, confidence=0.8, face_id=1, **fields):
    fields = {"valence": None, "arousal": None, "speaking": None} | fields
    reason = "covered" if emotion == "unsure" else None
    return replace(TEMPLATE_FACE, id=face_id, emotion=emotion, confidence=confidence, reason=reason, **fields)


def aggregate(*steps):
    """Each of `steps` is (seconds, faces, {face id: the emotion of its event})."""
    frames = [
        emosense.Frame(
            "a.mp4",
            index,
            seconds,
            {},
            faces,
            [emosense.Event(*item, "", 0.5, "") for item in events.items()],
        )
        for index, (seconds, faces, events) in enumerate(steps)
    ]
    aggregator = Aggregator()
    assert list(aggregator.observe_frames(frames)) == frames
    return aggregator


def list_episodes(aggregator):
    return [tuple(row.values())[2:] for row in iter_episode_rows(aggregator)]


def test_episode_spans_a_dropout_and_ends_at_next_event_or_end_of_video():
    aggregator = aggregate(
        (0, [make_face("happy", 0.6)], {1: "happy"}),
        (1, [make_face("unsure", 0.99)], {}),
        (2, [], {}),
        (3, [make_face("happy", 0.9)], {}),
        (4, [make_face("unsure")], {1: "unsure"}),
        (5, [make_face("sad", 0.7)], {1: "sad"}),
    )
    assert list_episodes(aggregator) == [("happy", 0, 4, 0.9), ("sad", 5, 6, 0.7)]
    (row,) = iter_summary_rows(aggregator, LABELS)
    expected = {"seconds": 6, "seconds_happy": 4, "seconds_sad": 1, "seconds_unsure": 1, "episodes": 2}
    assert row.items() >= (expected | {"classified_seconds": 3, "mean_valence": None}).items()
    report = render_report(aggregator, LABELS)
    assert "Classified: 50.0 %. Not classified: covered 2.0 s, no face 1.0 s." in report


def test_tracking_gap_is_not_counted():
    aggregator = aggregate((0, [make_face("happy")], {1: "happy"}), (3, [], {}), (4.4, [], {1: "absent"}))
    assert list_episodes(aggregator) == [("happy", 0, 3, 0.8)]
    assert [row["seconds"] for row in iter_summary_rows(aggregator, LABELS)] == [3]


def test_means_are_weighted_by_frame_duration():
    aggregator = aggregate(
        (0, [make_face("happy", valence=1.0, arousal=0.0, speaking=True)], {1: "happy"}),
        (3, [make_face("happy", valence=-1.0, arousal=0.4, speaking=False)], {}),
        (4, [], {}),
    )
    (row,) = iter_summary_rows(aggregator, LABELS)
    assert (row["mean_valence"], row["mean_arousal"], row["speaking_seconds"]) == (0.5, 0.1, 3)
    report = render_report(aggregator, LABELS)
    assert 'aria-label="valence: mean +0.50"' in report and 'aria-label="arousal: mean +0.10"' in report
    assert 'd="M0.0 -1.00L375.0 -1.00L875.0 1.00H1000.0"' in report


@pytest.mark.parametrize("seed", range(20))
def test_episodes_partition_each_faces_time(seed):
    rng, steps, seconds, last_labels = random.Random(seed), [], 0.0, {}
    for _ in range(200):
        labels = {
            face_id: rng.choice([*LABELS, "unsure", *[last_labels.get(face_id, "unsure")] * 9])
            for face_id in (1, 2, 3)
            if rng.random() < 0.8
        }
        events = {key: label for key, label in labels.items() if label != last_labels.get(key, "unsure")}
        steps.append((seconds, [make_face(label, face_id=key) for key, label in labels.items()], events))
        last_labels |= labels
        seconds = round(seconds + rng.uniform(0.01, 0.5), 4)
    aggregator = aggregate(*steps)
    episodes = list(iter_episode_rows(aggregator))
    assert sorted((row["start"], row["face"], row["emotion"]) for row in episodes) == [
        (start, *event) for start, _, events in steps for event in events.items() if event[1] != "unsure"
    ]
    for row in iter_summary_rows(aggregator, LABELS):
        spans = [(item["start"], item["end"]) for item in episodes if item["face"] == row["face"]]
        assert all(start < end <= next_start for (start, end), (next_start, _) in pairwise(spans))
        labelled_seconds = sum(row[f"seconds_{label}"] for label in LABELS)
        assert labelled_seconds == pytest.approx(sum(end - start for start, end in spans))
        assert labelled_seconds + row["seconds_unsure"] == pytest.approx(row["seconds"])


def test_affect_series_is_bounded_and_keeps_its_means():
    series = AffectSeries()
    for index in range(36_000):
        series.add_sample(index / 10, (index + 1) / 10, index / 36_000, -0.5)
    assert MAX_BIN_COUNT / 3 < len(series.bins) <= MAX_BIN_COUNT
    assert series.compute_means() == pytest.approx((0.5, -0.5), abs=1e-4)
