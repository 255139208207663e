"""Label selection, and temporal smoothing of one face's scores.

The filter's state is a probability for each label and one for "unclassifiable". Each prediction moves the
state towards itself by the fraction 1 - exp(-weight_seconds / time_constant), where the time constant is that
of the states which the prediction supports. Speech and blinks briefly resemble most expressions, so those
have a long time constant. They rarely resemble a clear smile, so `happy` has a short one.

The label has hysteresis: it is selected when its probability is the highest and reaches its threshold, and
retained for as long as it is the highest. Another label follows no sooner than `tracking.hold` after it.
"""

import math
from collections.abc import Sequence

from emosense.appliance.config.pipeline_settings import TrackingSettings
from emosense.appliance.pipeline.results import QualityIssue
from emosense.models.classification.base import ExpressionModel
from emosense.models.classification.labels import HAPPY, NEUTRAL, UNSURE
from emosense.models.classification.optimization import DISABLED_THRESHOLD

MIN_LABEL_SCORE = 0.25  # applies even if the model's threshold is lower
SMOOTHED_THRESHOLD = 0.5  # smoothed, baseline-corrected scores need less margin than a single image's
# The latency of a confident prediction as a fraction of `tracking.hold`. Other labels use 1.
HOLD_FRACTIONS = {HAPPY: 0.33, NEUTRAL: 0.6, UNSURE: 0.4}
INITIAL_HOLD_FRACTION = 0.2  # the same, for a new track whose top label is `neutral` or `happy`
UNCLASSIFIABLE_PROBABILITY = 0.9  # assigned to a prediction that has a quality issue
INSTABILITY_THRESHOLD = 0.15  # a larger difference between prediction and state requests an early prediction


def select_label(labels: Sequence[str], scores: Sequence[float], thresholds: Sequence[float]) -> str:
    """Return the top label if its score reaches its threshold and MIN_LABEL_SCORE, or else `unsure`.

    This is the only confidence test: images, video, clip evaluation and cross-validation all use it.
    """
    top_index = scores.index(max(scores))
    return labels[top_index] if scores[top_index] >= max(thresholds[top_index], MIN_LABEL_SCORE) else UNSURE


def compute_smoothed_thresholds(model: ExpressionModel, baseline_weight: float) -> list[float]:
    """Return `model.thresholds`, lowered towards SMOOTHED_THRESHOLD by `baseline_weight` (0 to 1).

    The model's thresholds are fitted for single images of unknown people. `neutral` and `happy` use weight 1,
    and disabled labels are unchanged.
    """
    thresholds = []
    for label, threshold in zip(model.labels, model.thresholds, strict=True):
        if threshold < DISABLED_THRESHOLD:
            weight = 1.0 if label in (NEUTRAL, HAPPY) else baseline_weight
            threshold -= weight * max(threshold - float(SMOOTHED_THRESHOLD), 0.0)
        thresholds.append(threshold)
    return thresholds


class LabelSmoother:
    """`label` is one of `labels`, or `unsure` because of `reason`. `settings=None` disables smoothing."""

    def __init__(self, labels: Sequence[str], settings: TrackingSettings | None) -> None:
        self._labels = labels
        self.apply_settings(settings)
        self._state: list[float] = []  # the probability of each label, then of "unclassifiable"
        self._started_at = 0.0
        self._selected_label, self._selected_at = UNSURE, -math.inf  # the last label other than `unsure`
        self.scores: dict[str, float] = {}
        self.label = UNSURE
        self.reason: QualityIssue = "initializing"
        self.is_unstable = True

    def apply_settings(self, settings: TrackingSettings | None) -> None:
        self._is_enabled = settings is not None
        self._hold_seconds = settings.hold if settings else 0.0
        time_constant = self._hold_seconds / -math.log(1 - SMOOTHED_THRESHOLD)
        min_time_constant = max(settings.smoothing if settings else 0.0, 1e-6)
        self._decay_rates = [
            1 / max(time_constant * HOLD_FRACTIONS.get(label, 1), min_time_constant)
            for label in (*self._labels, UNSURE)
        ]

    def add(
        self,
        scores: list[float],
        thresholds: Sequence[float],
        quality_issue: QualityIssue | None,
        now: float,
        weight_seconds: float,
    ) -> None:
        """Update the state with the `scores` predicted at `now`, as if they had lasted `weight_seconds`."""
        unclassifiable = UNCLASSIFIABLE_PROBABILITY if quality_issue else 0.0
        sample: list[float] = [score * (1 - unclassifiable) for score in scores]
        sample.append(unclassifiable)
        if not self._state:
            self._state, self._started_at = sample.copy(), now
        decay_rate = max_error = 0.0
        for index, probability in enumerate(sample):
            decay_rate += probability * self._decay_rates[index]
        decay = math.exp(-weight_seconds * decay_rate) if self._is_enabled else 0.0
        for index, probability in enumerate(sample):
            error = (self._state[index] - probability) * decay
            self._state[index] = probability + error
            max_error = max(max_error, abs(error))

        unclassifiable = self._state[-1]
        scores = [probability / (1 - unclassifiable) for probability in self._state[:-1]]
        self.scores = dict(zip(self._labels, scores, strict=True))
        top_label = self._labels[scores.index(max(scores))]
        hold_seconds = self._hold_seconds * (INITIAL_HOLD_FRACTION if top_label in (NEUTRAL, HAPPY) else 1)
        is_initializing = now - self._started_at < hold_seconds * 0.99
        is_early = False
        if unclassifiable > 0.5:
            self.label, self.reason = UNSURE, quality_issue or self.reason
        elif not (self._is_enabled and top_label == self.label and self.scores[top_label] >= MIN_LABEL_SCORE):
            is_early = (
                top_label != self._selected_label and now - self._selected_at < self._hold_seconds * 0.99
            )
            self.label = (
                UNSURE if is_initializing or is_early else select_label(self._labels, scores, thresholds)
            )
            if self.label not in (UNSURE, self._selected_label):
                self._selected_label, self._selected_at = self.label, now
            self.reason = "initializing" if is_initializing else "low confidence"
        self.is_unstable = is_initializing or is_early or max_error > INSTABILITY_THRESHOLD
