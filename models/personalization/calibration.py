"""Fits and cross-validates one user calibration, for the web UI, the terminal and `teach --from`."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from emosense.models.classification.base import ExpressionModel
from emosense.models.classification.labels import NEUTRAL
from emosense.models.classification.model_file import Array
from emosense.models.personalization.acceptance import (
    CalibrationReport,
    CrossValidationResult,
    LabelFailure,
    build_report,
    find_label_failure,
)
from emosense.models.personalization.adapter_training import AdapterTrainer, apply_calibrations
from emosense.models.personalization.label_validation import LabelValidator
from emosense.models.personalization.personalized_model import (
    FeaturesByLabel,
    PersonalizableModel,
    PersonalizedModel,
    get_base_model,
    require_personalizable,
)
from emosense.models.personalization.rbf_adapter import pad_margins
from emosense.models.personalization.sample_selection import Recordings, SampleSelector
from emosense.models.personalization.samples import CalibrationSample

FOLD_COUNT = 3
SMOOTHING_RADIUS_FRAMES = 3
# Of a recording's neutral samples. Those at the onset of an expression are relabelled by any correct fit.
MAX_RELABELLED_NEUTRAL_FRACTION = 1 / 3


class CalibrationOutcome(NamedTuple):
    model: PersonalizedModel  # use it only if `report.accepted`
    report: CalibrationReport
    examples: FeaturesByLabel  # of this calibration only


def is_neutral_missing(model: PersonalizableModel, labels: Collection[str], is_suspect: bool = False) -> bool:
    """Return whether a calibration of `labels` needs a neutral recording and has none.

    Without one, a new or mismatched label would learn the user's identity and not the expression.
    `is_suspect` is True if a recording has a label mismatch warning, or would capture the neutral face.
    """
    base_labels = get_base_model(model).labels
    needs_neutral = is_suspect or not set(labels) <= set(base_labels)
    return needs_neutral and NEUTRAL in base_labels and NEUTRAL not in labels


def personalize_model(
    model: ExpressionModel,
    recordings: Recordings,
    earlier: Sequence[FeaturesByLabel] = (),
    *,
    confirmed: bool = False,
    required_labels: Collection[str] = (),
) -> CalibrationOutcome:
    """Fit `model` to the `earlier` calibrations and `recordings`, and cross-validate on `recordings`.

    If `confirmed`, label mismatch warnings do not reject the calibration. A label that cannot be fitted is
    omitted, unless it is `neutral` or in `required_labels`, or fewer expressions would remain than are
    omitted.
    """
    model = require_personalizable(model)
    base_model, previous_model = get_base_model(model), apply_calibrations(model, earlier)
    validator, base_label_count = LabelValidator(base_model), len(base_model.labels)
    selected = SampleSelector(base_model, validator).select_samples(recordings)
    omitted_labels: dict[str, str] = {}
    outcomes: list[CalibrationOutcome] = []
    while True:
        fitted = {label: samples for label, samples in selected.items() if label not in omitted_labels}
        features = {
            label: np.vstack([sample.views for sample in samples]) for label, samples in fitted.items()
        }
        trainer = AdapterTrainer(model, [*earlier, features])
        cross_validation = _cross_validate(trainer, previous_model, fitted, features)
        label_warnings = validator.validate_recordings(selected, omitted_labels)
        personalized_model = trainer.build_model()
        needs_neutral = is_neutral_missing(model, fitted, bool(label_warnings)) or (
            NEUTRAL not in fitted and _relabels_neutral_samples(personalized_model, recordings)
        )
        report = build_report(
            trainer.labels,
            base_label_count,
            cross_validation,
            trainer.reference_accuracy,
            label_warnings,
            confirmed=confirmed,
            is_neutral_missing=needs_neutral,
            omitted_labels=omitted_labels,
            omitted_sample_count=sum(len(recordings[label]) - len(fitted[label]) for label in fitted),
        )
        outcomes.append(CalibrationOutcome(personalized_model, report, features))
        if report.accepted or report.confirmable:
            return outcomes[-1]
        failure = find_label_failure(trainer.labels, base_label_count, cross_validation)
        label = _select_label_to_omit(failure, report) if failure else None
        if not (failure and label) or needs_neutral or label in required_labels:
            return outcomes[0]
        if len(fitted.keys() - {NEUTRAL, label}) <= len(omitted_labels):
            return outcomes[0]
        omitted_labels[label] = failure.reason


def _select_label_to_omit(failure: LabelFailure, report: CalibrationReport) -> str | None:
    """Return the less reliable of the two labels of `failure`, among the recorded expressions."""
    labels = [
        label
        for label in (failure.label, failure.confused_label)
        if label != NEUTRAL and label in report.labels
    ]
    return min(
        labels, key=lambda label: (report.labels[label].before, label not in report.doubts), default=None
    )


def _relabels_neutral_samples(model: PersonalizedModel, recordings: Recordings) -> bool:
    """Return whether `model` gives a recording's label to the samples that the base model finds neutral."""
    for label, samples in recordings.items():
        features = np.stack([sample.views[0] for sample in samples])
        labels = np.array(model.labels)
        was_neutral = labels[model.head.compute_logits(features).argmax(1)] == NEUTRAL
        is_relabelled = labels[model.compute_margins(features).argmax(1)][was_neutral] == label
        if is_relabelled.sum() > MAX_RELABELLED_NEUTRAL_FRACTION * was_neutral.sum():
            return True
    return False


def _cross_validate(
    trainer: AdapterTrainer,
    previous_model: PersonalizableModel,
    recordings: Recordings,
    features: FeaturesByLabel,
) -> CrossValidationResult:
    """Return the smoothed margins of each sample. `features` has the stacked views of `recordings`."""
    folds_by_label = {label: _assign_folds(samples) for label, samples in recordings.items()}
    folds = np.concatenate(list(folds_by_label.values()))
    is_evaluated = np.concatenate([_build_evaluation_mask(samples) for samples in recordings.values()])
    batch = trainer.build_batch(features)
    held_out_margins = np.zeros_like(batch.margins)
    for fold in np.unique(folds[is_evaluated]):
        adapter = trainer.fit_fold(
            {label: rows[folds_by_label[label] != fold] for label, rows in features.items()}
        )
        held_out_margins[folds == fold] = batch.select_rows(folds == fold).apply_adapter(adapter).margins
    evaluated = batch.select_rows(is_evaluated)
    previous_margins = (
        previous_model.compute_margins(evaluated.features)
        if isinstance(previous_model, PersonalizedModel)
        else evaluated.margins
    )
    return CrossValidationResult(
        y_true=evaluated.labels,
        previous_margins=_smooth_margins(pad_margins(previous_margins, len(trainer.labels)), recordings),
        held_out_margins=_smooth_margins(held_out_margins[is_evaluated], recordings),
        training_margins=_smooth_margins(evaluated.apply_adapter(trainer.adapter).margins, recordings),
    )


def _assign_folds(samples: Sequence[CalibrationSample]) -> Array:
    """Return each view's fold, or -1 if never held out. Folds are contiguous: nearby frames correlate."""
    if len(samples) == 1:
        return np.where(_build_evaluation_mask(samples), 0, -1)
    sample_folds = np.arange(len(samples)) * min(FOLD_COUNT, len(samples)) // len(samples)
    return np.repeat(sample_folds, [len(sample.views) for sample in samples])


def _build_evaluation_mask(samples: Sequence[CalibrationSample]) -> Array:
    """Return a mask over all views that selects each sample's first view, or a single sample's last view."""
    if len(samples) == 1:
        return np.asarray(np.arange(len(samples[0].views))[::-1] == 0)
    return np.concatenate([np.arange(len(sample.views)) == 0 for sample in samples])


def _smooth_margins(margins: Array, recordings: Recordings) -> Array:
    """Apply a moving average within each video recording, to approximate the pipeline's smoothing."""
    offsets = np.cumsum([len(samples) for samples in recordings.values()])
    smoothed = []
    for rows, samples in zip(np.split(margins, offsets[:-1]), recordings.values(), strict=True):
        is_video = len(samples[0].views) == 1
        radius = SMOOTHING_RADIUS_FRAMES if is_video else 0
        smoothed += [rows[max(index - radius, 0) : index + radius + 1].mean(0) for index in range(len(rows))]
    return np.array(smoothed)
