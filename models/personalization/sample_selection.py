"""Validates the samples of a recording one by one, and selects those that show its expression.

An expression can start late, fade or be interrupted. Fitting such samples would assign the label to the
user's neutral face. No threshold here depends on the scale of the logits.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from emosense.models.classification.labels import NEUTRAL
from emosense.models.classification.model_file import Array
from emosense.models.personalization.label_validation import LabelValidator
from emosense.models.personalization.personalized_model import PersonalizableModel
from emosense.models.personalization.rbf_adapter import FeatureMetric
from emosense.models.personalization.samples import CalibrationSample

# A sample's intensity is its displacement from the neutral recording, along the mean displacement.
PEAK_INTENSITY_QUANTILE = 0.9
MIN_INTENSITY_FRACTION = 0.5  # of the peak intensity
# The FeatureMetric distance of the selected samples from the neutral recording must exceed both of these.
MIN_EXPRESSION_DISTANCE = 0.05
MIN_EXPRESSION_DISTANCE_RATIO = 2.0  # to the median distance of the neutral samples from their mean
MIN_MATCHING_FRACTION = 1 / 3  # with fewer matching samples, the recording as a whole is a mismatch
# An outlier's FeatureMetric distance to the recording's median exceeds both of these.
MIN_OUTLIER_DISTANCE = 0.5
MIN_OUTLIER_DISTANCE_RATIO = 3.0  # to the median of those distances

Recordings = Mapping[str, Sequence[CalibrationSample]]  # by label, each in capture order


class SampleSelector:
    def __init__(self, base_model: PersonalizableModel, validator: LabelValidator) -> None:
        self._labels, self._metric = base_model.labels, FeatureMetric(base_model.head)
        self._validator = validator

    def select_samples(self, recordings: Recordings) -> dict[str, list[CalibrationSample]]:
        """Return `recordings` without the samples that do not show their label. None becomes empty."""
        baseline = self._select_by_scores(NEUTRAL, recordings.get(NEUTRAL, []))
        selected = {}
        for label, samples in recordings.items():
            if label == NEUTRAL:
                matching = baseline
            elif baseline:
                matching = self._select_by_intensity(samples, baseline)
            else:
                matching = self._select_by_scores(label, samples)
            selected[label] = self._remove_outliers(matching)
        return selected

    def _select_by_scores(self, label: str, samples: Sequence[CalibrationSample]) -> list[CalibrationSample]:
        """Return the samples that the base model classifies as `label`.

        If they are too few, return the others, so that the recording gets a label mismatch warning.
        """
        if label not in self._labels or not samples:
            return list(samples)
        is_match = np.array([not self._validator.validate_sample(label, sample) for sample in samples])
        return _apply_mask(samples, is_match if is_match.mean() >= MIN_MATCHING_FRACTION else ~is_match)

    def _select_by_intensity(
        self, samples: Sequence[CalibrationSample], baseline: Sequence[CalibrationSample]
    ) -> list[CalibrationSample]:
        """Return the samples near the peak intensity, or all of them if none shows an expression.

        A selection from noise would make two recordings of the neutral face appear separable.
        """
        features, baseline_features = _stack_features(samples), _stack_features(baseline)
        baseline_mean = baseline_features.mean(0, keepdims=True)
        displacements = (features - baseline_mean) @ self._metric.matrix
        intensities = displacements @ displacements.mean(0)
        peak = np.quantile(intensities, PEAK_INTENSITY_QUANTILE)
        is_intense = intensities >= min(MIN_INTENSITY_FRACTION * peak, peak)
        targets = np.vstack([features[is_intense].mean(0), baseline_features])
        distance, *baseline_distances = self._metric.compute_distances(baseline_mean, targets)[0]
        noise_distance = MIN_EXPRESSION_DISTANCE_RATIO * np.median(baseline_distances)
        has_expression = distance > max(MIN_EXPRESSION_DISTANCE, noise_distance)
        return _apply_mask(samples, is_intense) if has_expression else list(samples)

    def _remove_outliers(self, samples: Sequence[CalibrationSample]) -> list[CalibrationSample]:
        features = _stack_features(samples)
        distances = self._metric.compute_distances(np.median(features, 0)[None], features)[0]
        max_distance = max(MIN_OUTLIER_DISTANCE, MIN_OUTLIER_DISTANCE_RATIO * np.median(distances))
        return _apply_mask(samples, distances <= max_distance)


def _stack_features(samples: Sequence[CalibrationSample]) -> Array:
    return np.array([sample.views[0] for sample in samples], np.float32)


def _apply_mask(samples: Sequence[CalibrationSample], mask: Array) -> list[CalibrationSample]:
    return [sample for sample, is_selected in zip(samples, mask, strict=True) if is_selected]
