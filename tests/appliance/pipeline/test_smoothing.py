from itertools import groupby

import numpy as np
import pytest

from emosense.appliance.config.pipeline_settings import TrackingSettings
from emosense.appliance.pipeline.smoothing import SMOOTHED_THRESHOLD, LabelSmoother, select_label

LABELS, THRESHOLDS = ("neutral", "happy", "surprise"), (SMOOTHED_THRESHOLD,) * 3
NEUTRAL, HAPPY, SURPRISE = (np.eye(3) * 0.94 + 0.02).tolist()
AMBIGUOUS = [0.34, 0.33, 0.33]


def smooth_segments(*segments, fps=15, **settings):
    """Return each frame's label. A segment is (scores, duration in seconds[, quality issue])."""
    smoother, labels = LabelSmoother(LABELS, TrackingSettings(**settings)), []
    for scores, duration_seconds, *issues in segments:
        for _ in range(round(duration_seconds * fps)):
            smoother.add(scores, THRESHOLDS, issues[0] if issues else None, len(labels) / fps, 1 / fps)
            labels.append(smoother.label)
    return labels


def collapse_labels(labels):
    """Return `labels` without `unsure` and without consecutive duplicates."""
    return [label for label, _ in groupby(label for label in labels if label != "unsure")]


@pytest.mark.parametrize(
    ("top_score", "threshold", "expected"),
    [(0.6, 0.6, "a"), (0.59, 0.6, "unsure"), (0.25, 0.0, "a"), (0.24, 0.0, "unsure")],
)
def test_select_label_requires_threshold_and_minimum_score(top_score, threshold, expected):
    scores = [top_score, *[(1 - top_score) / 4] * 4]
    assert select_label("abcde", scores, [threshold, 0, 0, 0, 0]) == expected


@pytest.mark.parametrize("fps", [10, 15, 30])
def test_transient_expression_is_suppressed_and_sustained_one_is_reported(fps):
    transient = smooth_segments((NEUTRAL, 1), (SURPRISE, 0.4), (NEUTRAL, 1), fps=fps)
    assert collapse_labels(transient) == ["neutral"]
    sustained = smooth_segments((NEUTRAL, 1), (SURPRISE, 1.2), (NEUTRAL, 1), fps=fps)
    assert collapse_labels(sustained) == ["neutral", "surprise", "neutral"]


@pytest.mark.parametrize("hold_seconds", [0.3, 0.5, 2])
def test_confident_expression_latency_matches_hold_setting(hold_seconds):
    labels = smooth_segments((NEUTRAL, 3), (SURPRISE, 5), fps=50, hold=hold_seconds)
    assert labels.index("surprise") / 50 - 3 == pytest.approx(hold_seconds, rel=0.15)


def test_happy_has_low_latency_but_needs_more_than_one_frame():
    assert smooth_segments((NEUTRAL, 1), (HAPPY, 0.2))[-1] == "happy"
    assert collapse_labels(smooth_segments((NEUTRAL, 1), (HAPPY, 1 / 15), (NEUTRAL, 1))) == ["neutral"]


def test_quality_issue_or_ambiguous_scores_give_unsure_and_no_spurious_label():
    labels = smooth_segments((HAPPY, 1), (SURPRISE, 0.6, "turned away"), (HAPPY, 1))
    assert (labels[23], collapse_labels(labels)) == ("unsure", ["happy"])
    assert set(smooth_segments((AMBIGUOUS, 3))) == {"unsure"}


def test_label_is_released_even_if_no_other_reaches_its_threshold():
    assert smooth_segments((HAPPY, 1), ([0.45, 0.1, 0.45], 1))[-1] == "unsure"


def test_noise_around_threshold_does_not_toggle_label():
    neutral_scores = np.random.default_rng(0).normal(0.55, 0.08, 600).clip(0, 1)
    labels = smooth_segments(
        (NEUTRAL, 1), *(([score, 0.15, 0.85 - score], 1 / 15) for score in neutral_scores)
    )
    assert set(labels[15:]) == {"neutral"}
