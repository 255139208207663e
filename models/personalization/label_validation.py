"""Detects calibration recordings that do not match their label, relative to the user's neutral baseline.

The warning texts are public: they are the values of `doubt` and `doubts` in the HTTP API.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from emosense.models.classification.labels import HAPPY, NEUTRAL
from emosense.models.classification.model_file import Array
from emosense.models.classification.prediction import SMILE, subtract_cue_baseline
from emosense.models.personalization.personalized_model import PersonalizableModel
from emosense.models.personalization.rbf_adapter import FeatureMetric
from emosense.models.personalization.samples import CalibrationSample

# Thresholds on the baseline-corrected smile cue.
MIN_HAPPY_SMILE = 0.08  # for a recording labelled `happy`
MIN_COMPETING_SMILE = 0.3  # for `happy` to compete with another label
# Thresholds on logits. Their unit is the mean standard deviation of a reference face's logits, so they do
# not depend on the scale of a model's logits.
# The minimum gain of a label over `neutral`, with and without clear movement from the baseline.
MIN_LOGIT_GAIN_WITH_MOVEMENT = -1.3
MIN_LOGIT_GAIN_WITHOUT_MOVEMENT = 1.0
MAX_LOGIT_DEFICIT = 3.3  # to the top expression, in the sum of baseline-corrected and uncorrected logits
MAX_HAPPY_GAIN_DEFICIT = 0.0  # to the expression whose uncorrected logit gains most over the baseline
MAX_NEUTRAL_LOGIT_DEFICIT = 0.3  # of the neutral recording, in uncorrected logits
MAX_SWAP_LOGIT_GAIN = 1.65  # from swapping the labels of two recordings
# Many neutral faces score high for these labels, which is the error that calibration corrects.
NEUTRAL_LOGIT_TOLERANCES = {"sad": 1.0, "anger": 1.0, "contempt": 1.0}
SLIGHT_SMILE_LABELS = (NEUTRAL, "contempt")  # a slight smile may gain more for these than for `happy`
# Thresholds on the FeatureMetric distance between two recordings.
MAX_DUPLICATE_DISTANCE = 0.16
MIN_MOVEMENT_DISTANCE = 0.45
MIN_DISTINCT_DISTANCE = 0.3


class RecordingSummary(NamedTuple):
    """The means over the samples of one recording."""

    features: Array
    log_scores: Array  # without baseline correction
    absolute_terms: Array  # see BaselineTerms
    relative_terms: Array
    cues: list[float] | None

    @classmethod
    def from_samples(cls, samples: Sequence[CalibrationSample]) -> Self:
        predictions = [sample.prediction for sample in samples]
        log_scores = np.mean([_compute_log_scores(sample) for sample in samples], 0)
        terms = [prediction.baseline_terms for prediction in predictions if prediction.baseline_terms]
        absolute, relative = np.mean(terms, 0) if terms else (log_scores / 2, log_scores / 2)
        cues = [prediction.attributes.cues for prediction in predictions if prediction.attributes]
        features = np.mean([sample.views[0] for sample in samples], 0)
        return cls(features, log_scores, absolute, relative, np.mean(cues, 0).tolist() if cues else None)

    def compute_corrected_logits(self, baseline: "RecordingSummary") -> Array:
        return np.asarray(self.absolute_terms + self.relative_terms - baseline.relative_terms)

    def compute_corrected_smile(self, baseline: "RecordingSummary") -> float | None:
        """Return the smile cue relative to `baseline`, or None if the model has no cues."""
        return subtract_cue_baseline(self.cues, baseline.cues)[SMILE] if self.cues and baseline.cues else None


def _compute_log_scores(sample: CalibrationSample) -> Array:
    return np.asarray(np.log(np.maximum(sample.prediction.scores, 1e-9)))


Summaries = Mapping[str, RecordingSummary]  # by label


class LabelValidator:
    """Each `_check_` method returns a warning, or None if the check passes."""

    def __init__(self, base_model: PersonalizableModel) -> None:
        """`base_model` must have no calibrations, because an earlier calibration can be mislabelled."""
        head = base_model.head
        assert head.refit_data
        self._labels, self._metric = base_model.labels, FeatureMetric(head)
        self._logit_unit = float(head.compute_logits(head.refit_data.exemplars).std(1).mean())

    def validate_recordings(
        self, recordings: Mapping[str, Sequence[CalibrationSample]], omitted_labels: Collection[str] = ()
    ) -> dict[str, str]:
        """Return a warning for each label, except `omitted_labels`, whose recording does not match it."""
        summaries = {label: RecordingSummary.from_samples(samples) for label, samples in recordings.items()}
        return {
            label: warning
            for label in summaries
            if label not in omitted_labels
            and (warning := self.validate_label(label, summaries, omitted_labels))
        }

    def validate_sample(self, label: str, sample: CalibrationSample) -> str | None:
        """Return a warning if `sample` alone, with no baseline, does not match the base label `label`."""
        return self._check_uncorrected_scores(label, _compute_log_scores(sample))

    def validate_label(
        self, label: str, summaries: Summaries, omitted_labels: Collection[str] = ()
    ) -> str | None:
        """Return a warning if `summaries[label]` does not match `label`, given the other recordings.

        A duplicate of one of `omitted_labels` is no mismatch, since that recording is not fitted.
        """
        summary, baseline = summaries[label], summaries.get(NEUTRAL)
        if label not in self._labels:
            return self._check_duplicate(label, summaries, omitted_labels)
        if label == NEUTRAL or baseline is None or NEUTRAL not in self._labels:
            return self._check_uncorrected_scores(label, summary.log_scores)
        if label == HAPPY and (smile := summary.compute_corrected_smile(baseline)) is not None:
            if smile < MIN_HAPPY_SMILE:
                return "shows no more of a smile than the resting face"
            # A snarl also raises the smile cue.
            gains = summary.log_scores - baseline.log_scores
            gains[np.isin(self._labels, SLIGHT_SMILE_LABELS)] = -np.inf
            return self._check_top_label(label, gains, MAX_HAPPY_GAIN_DEFICIT)
        return (
            self._check_top_label(
                label, self._compute_candidate_logits(summary, summaries), MAX_LOGIT_DEFICIT
            )
            or self._check_gain_over_neutral(label, summary, baseline)
            or self._check_swapped_labels(label, summaries)
            or self._check_duplicate(label, summaries, {NEUTRAL, *omitted_labels})
        )

    def _check_uncorrected_scores(self, label: str, log_scores: Array) -> str | None:
        if label != NEUTRAL:
            return self._check_top_label(label, log_scores, 0)
        tolerances = np.array([NEUTRAL_LOGIT_TOLERANCES.get(name, 0) for name in self._labels])
        logits = log_scores - tolerances * self._logit_unit
        return self._check_top_label(label, logits, MAX_NEUTRAL_LOGIT_DEFICIT)

    def _check_top_label(self, label: str, logits: Array, max_deficit: float) -> str | None:
        if logits.max() - logits[self._labels.index(label)] <= max_deficit * self._logit_unit:
            return None
        top_label = self._labels[logits.argmax()]
        return {HAPPY: "shows a smile", NEUTRAL: "shows a resting face"}.get(
            top_label, f"looks like {top_label}"
        )

    def _compute_candidate_logits(self, summary: RecordingSummary, summaries: Summaries) -> Array:
        """Return the sum of the baseline-corrected and uncorrected logits, with -inf for excluded labels."""
        baseline = summaries[NEUTRAL]
        # Exclude labels that the user recorded differently, and `neutral`, since weak expressions are valid.
        excluded = {
            NEUTRAL,
            *(
                name
                for name, other in summaries.items()
                if self._compute_distance(summary, other) > MIN_DISTINCT_DISTANCE
            ),
        }
        if (smile := summary.compute_corrected_smile(baseline)) is not None and smile < MIN_COMPETING_SMILE:
            excluded.add(HAPPY)
        logits = summary.compute_corrected_logits(baseline) + summary.log_scores
        return np.where([name in excluded for name in self._labels], -np.inf, logits)

    def _compute_distance(self, first: RecordingSummary, second: RecordingSummary) -> float:
        return float(self._metric.compute_distances(first.features[None], second.features[None]).item())

    def _check_gain_over_neutral(
        self, label: str, summary: RecordingSummary, baseline: RecordingSummary
    ) -> str | None:
        gains = summary.compute_corrected_logits(baseline) - baseline.absolute_terms
        gain = gains[self._labels.index(label)] - gains[self._labels.index(NEUTRAL)]
        has_moved = self._compute_distance(summary, baseline) >= MIN_MOVEMENT_DISTANCE
        min_gain = MIN_LOGIT_GAIN_WITH_MOVEMENT if has_moved else MIN_LOGIT_GAIN_WITHOUT_MOVEMENT
        if gain >= min_gain * self._logit_unit:
            return None
        return f"looks no more like {label} than the resting face does"

    def _check_swapped_labels(self, label: str, summaries: Summaries) -> str | None:
        """Compare recordings in pairs, so that the user's constant bias towards a label cancels."""
        logits = summaries[label].compute_corrected_logits(summaries[NEUTRAL])
        for other_label, other in summaries.items():
            if other_label in self._labels and other_label not in (label, NEUTRAL):
                difference = logits - other.compute_corrected_logits(summaries[NEUTRAL])
                swap_gain = (
                    difference[self._labels.index(other_label)] - difference[self._labels.index(label)]
                )
                if swap_gain > MAX_SWAP_LOGIT_GAIN * self._logit_unit:
                    return f"looks mixed up with {other_label}"
        return None

    def _check_duplicate(
        self, label: str, summaries: Summaries, ignored_labels: Collection[str]
    ) -> str | None:
        for other_label, other in summaries.items():
            if (
                other_label not in (label, *ignored_labels)
                and self._compute_distance(summaries[label], other) < MAX_DUPLICATE_DISTANCE
            ):
                return f"looks the same as {other_label}"
        return None
