"""Fits one adapter to all of a model's calibrations. In a label conflict, the newer one has priority."""

from collections.abc import Iterator, Sequence

import numpy as np

from emosense.models.classification.classifier_head import RefitData
from emosense.models.classification.labels import HAPPY, NEUTRAL
from emosense.models.classification.model_file import Array, check_labels
from emosense.models.classification.registry import get_model_class
from emosense.models.personalization.acceptance import AccuracyDelta
from emosense.models.personalization.personalized_model import (
    FeaturesByLabel,
    PersonalizableModel,
    PersonalizedModel,
    build_personalized_file,
    get_calibration_features,
    require_personalizable,
    strip_personalization,
)
from emosense.models.personalization.rbf_adapter import (
    FeatureMetric,
    LabeledBatch,
    RbfAdapter,
    RbfKernels,
    fit_adapter,
    pad_margins,
)

KERNEL_WIDTHS = (0.7, 0.5, 0.35, 0.25, 0.15)  # the first that meets MAX_REFERENCE_ACCURACY_DROP is used
# The reference faces have large margins, so unselected faces lose several times as much accuracy.
MAX_REFERENCE_ACCURACY_DROP = 0.005
# These labels dominate real input, but the reference set is balanced, so they are also checked separately.
FREQUENT_LABELS = (NEUTRAL, HAPPY)
TARGET_MARGIN = 4.0  # for the calibration samples; large, so that it generalizes to the user's other frames
# For a fit to one label, or a calibration without `neutral`, where a large margin would capture the user's
# other expressions or neutral face.
REDUCED_TARGET_MARGIN = 1.0
SYNTHETIC_INTENSITIES = (0.5, 0.75, 1.0)  # relative to the mean expression
RELAXATION_FRACTIONS = (0.5, 0.75, 1.0, 1.25)  # of the mean offset from an expression to `neutral`
MAX_SAMPLES_PER_LABEL = 150  # over all calibrations; it bounds the training time
MAX_SUPERSEDE_DISTANCE = 0.6  # within this, a newer sample with another label replaces an older sample
# A new recording conflicts with an older label if this fraction is nearer to that label than to its own.
MIN_CONFLICT_FRACTION = 0.25


def apply_calibrations(
    base: PersonalizableModel, calibrations: Sequence[FeaturesByLabel]
) -> PersonalizableModel:
    """Return `base` personalized with `calibrations`, oldest first. Any already in `base` count as older."""
    return AdapterTrainer(base, calibrations).build_model() if calibrations else base


def compute_label_means(refit_data: RefitData) -> Array:
    """Return float[labels, features]: the mean of each label's exemplars, or its stored mean if it has none.

    `refit_data.means` is weighted by soft labels, which moves a rare label's mean so far towards `neutral`
    that the head may classify it as `neutral`.
    """
    means = refit_data.means.copy()
    for index in np.unique(refit_data.labels):
        means[index] = refit_data.exemplars[refit_data.labels == index].mean(0)
    return means


class AdapterTrainer:
    """Fits `adapter` on construction. `reference_accuracy` is its effect on the held-out reference faces."""

    def __init__(self, base: PersonalizableModel, calibrations: Sequence[FeaturesByLabel]) -> None:
        assert base.head.refit_data
        self._base, self._refit_data, self._metric = base, base.head.refit_data, FeatureMetric(base.head)
        self._label_means = compute_label_means(self._refit_data)
        calibrated_labels = (label for calibration in calibrations for label in calibration)
        self.labels = tuple(dict.fromkeys([*base.labels, *calibrated_labels]))
        check_labels(self.labels)
        self._earlier_features: FeaturesByLabel = {}
        features = get_calibration_features(base.file)
        for calibration in calibrations:
            self._earlier_features = self._remove_superseded(features, calibration)
            features = _merge_features(self._earlier_features, calibration)
        reference_set = self._build_indexed_batch(self._refit_data.exemplars, self._refit_data.labels)
        self._training_reference_set = reference_set.select_rows(~self._refit_data.held_out)
        held_out = reference_set.select_rows(self._refit_data.held_out)
        frequent = held_out.select_rows(np.isin(np.array(self.labels)[held_out.labels], FREQUENT_LABELS))
        self._samples = self._build_subsampled_batch(features)
        without_neutral = [each for each in calibrations if NEUTRAL in base.labels and NEUTRAL not in each]
        self._reduced_margin_rows = {
            row.tobytes() for each in without_neutral for rows in each.values() for row in rows
        }
        synthetic_batches = [
            self._synthesize_uncalibrated_labels(),
            *self._synthesize_neutral(without_neutral),
        ]
        self._synthetic = LabeledBatch(*map(np.concatenate, zip(*synthetic_batches, strict=True)))
        for self._kernel_width in KERNEL_WIDTHS:
            self.adapter = self._fit_adapter(self._samples)
            deltas = [
                AccuracyDelta(batch.compute_accuracy(), batch.apply_adapter(self.adapter).compute_accuracy())
                for batch in (held_out, frequent)
            ]
            self.reference_accuracy = deltas[0]
            if max(delta.before - delta.after for delta in deltas) <= MAX_REFERENCE_ACCURACY_DROP:
                break

    def build_model(self) -> PersonalizedModel:
        features, _, label_indices = self._samples
        file = build_personalized_file(self._base.file, self.labels, features, label_indices, self.adapter)
        # Construct a new base model: a network is not thread-safe, and the frame loop may be using `_base`.
        base_model = get_model_class(file.method)(strip_personalization(file))
        return PersonalizedModel(file, require_personalizable(base_model))

    def fit_fold(self, features: FeaturesByLabel) -> RbfAdapter:
        """Return the adapter that results if `features` replaces the newest calibration."""
        return self._fit_adapter(
            self._build_subsampled_batch(_merge_features(self._earlier_features, features))
        )

    def build_batch(self, features: FeaturesByLabel) -> LabeledBatch:
        label_indices = [np.full(len(rows), self.labels.index(label)) for label, rows in features.items()]
        return self._build_indexed_batch(np.vstack(list(features.values())), np.concatenate(label_indices))

    def _build_indexed_batch(self, features: Array, label_indices: Array) -> LabeledBatch:
        margins = pad_margins(self._base.head.compute_logits(features), len(self.labels))
        return LabeledBatch(features, margins, label_indices)

    def _fit_adapter(self, samples: LabeledBatch) -> RbfAdapter:
        is_reduced = np.array([row.tobytes() in self._reduced_margin_rows for row in samples.features])
        is_reduced |= not np.ptp(samples.labels)
        target_margins = np.where(is_reduced, REDUCED_TARGET_MARGIN, TARGET_MARGIN).astype(np.float32)
        return fit_adapter(
            self._metric.matrix,
            samples,
            target_margins,
            self._training_reference_set,
            self._synthetic,
            self._kernel_width,
        )

    def _build_subsampled_batch(self, features: FeaturesByLabel) -> LabeledBatch:
        """Return up to MAX_SAMPLES_PER_LABEL evenly spaced rows of each label."""
        return self.build_batch(
            {
                label: rows[
                    np.unique(np.linspace(0, len(rows) - 1, MAX_SAMPLES_PER_LABEL).round().astype(int))
                ]
                for label, rows in features.items()
                if len(rows)
            }
        )

    def _remove_superseded(self, older: FeaturesByLabel, newer: FeaturesByLabel) -> FeaturesByLabel:
        """Return `older` without the rows that are near rows of a different label in `newer`."""
        # Scaling a query's distances changes no comparison between them, so few rows need their scale.
        old_kernels, new_kernels = (
            {label: RbfKernels.from_centres(self._metric.matrix, rows) for label, rows in features.items()}
            for features in (older, newer)
        )
        new_to_old = {
            (new_label, label): _compute_nearest_distances(new_rows, kernels)
            for new_label, new_rows in newer.items()
            for label, kernels in old_kernels.items()
        }
        remaining = {}
        for label, rows in older.items():
            # A weak expression is also near `neutral`, so a new neutral recording that matches the old one
            # must not remove it.
            conflict_distances = [
                _compute_nearest_distances(rows, new_kernels[new_label])
                for new_label in newer.keys() - {label}
                if (new_to_old[new_label, label] < new_to_old.get((new_label, new_label), np.inf)).mean()
                >= MIN_CONFLICT_FRACTION
            ]
            is_superseded = np.zeros(len(rows), bool)
            if conflict_distances:
                distances = np.min(conflict_distances, 0)
                is_nearer = distances < _compute_nearest_distances(rows, new_kernels.get(label))
                scales = self._metric.compute_scales(rows[is_nearer])
                is_superseded[is_nearer] = distances[is_nearer] / scales < MAX_SUPERSEDE_DISTANCE
            remaining[label] = rows[~is_superseded]
        return {label: rows for label, rows in remaining.items() if len(rows)}

    def _synthesize_neutral(self, calibrations: Sequence[FeaturesByLabel]) -> Iterator[LabeledBatch]:
        """Yield estimates of the neutral face for each of `calibrations`, which have no neutral samples.

        The fit preserves their scores, so that the calibrated expressions do not capture that face.
        """
        means = dict(zip(self.labels, self._label_means, strict=False))  # of the base labels
        for calibration in calibrations:
            for label in (label for label in calibration if label in means):
                offsets = np.multiply.outer(RELAXATION_FRACTIONS, means[NEUTRAL] - means[label])
                features = (calibration[label].mean(0) + offsets).clip(-128, 127).astype(np.int8)
                yield self.build_batch({NEUTRAL: features})

    def _synthesize_uncalibrated_labels(self) -> LabeledBatch:
        """Return the user's mean neutral features plus the population's offset for each uncalibrated label.

        The batch is empty if there are no neutral samples.
        """
        means, samples = self._label_means, self._samples
        uncalibrated = np.setdiff1d(np.arange(len(means)), samples.labels)
        if (
            NEUTRAL not in self.labels[: len(means)]
            or (neutral_index := self.labels.index(NEUTRAL)) in uncalibrated
        ):
            return samples.select_rows(uncalibrated[:0])
        baseline = samples.features[samples.labels == neutral_index].mean(0)
        offsets = np.concatenate(
            np.multiply.outer(SYNTHETIC_INTENSITIES, means[uncalibrated] - means[neutral_index])
        )
        features = (baseline + offsets).clip(-128, 127).astype(np.int8)
        return self._build_indexed_batch(features, np.tile(uncalibrated, len(SYNTHETIC_INTENSITIES)))


def _compute_nearest_distances(queries: Array, targets: RbfKernels | None) -> Array:
    """Return each query's unscaled distance to its nearest target, or infinity if `targets` is None."""
    if targets is None:
        return np.full(len(queries), np.inf)
    return np.asarray(targets.compute_squared_distances(queries).min(1))


def _merge_features(older: FeaturesByLabel, newer: FeaturesByLabel) -> FeaturesByLabel:
    return older | {
        label: np.vstack([older[label], rows]) if label in older else rows for label, rows in newer.items()
    }
