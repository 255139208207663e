"""Accepts or rejects a calibration from its held-out accuracy.

The fields of `CalibrationReport` are public JSON keys, and the texts of `reason` and `summary` are public.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from emosense.models.classification.labels import NEUTRAL
from emosense.models.classification.model_file import Array

REJECTING_REFERENCE_ACCURACY_DROP = 0.03
MIN_LABEL_ACCURACY = 0.4
NEUTRAL_MISSING_REASON = f"it needs the resting face too, as {NEUTRAL}"


class CrossValidationResult(NamedTuple):
    """The label index of each calibration sample, and three sets of margins, float[samples, labels]."""

    y_true: Array
    previous_margins: Array  # without this calibration
    held_out_margins: Array  # from the fold that excludes the sample
    training_margins: Array  # from the fit to all samples


class LabelFailure(NamedTuple):
    """Why a calibration cannot be accepted with all its labels."""

    reason: str
    label: str  # the label whose samples are misclassified
    confused_label: str  # their most frequent wrong prediction


class AccuracyDelta(Struct):
    before: float
    after: float


class CalibrationReport(Struct):
    """Accuracies are fractions from 0 to 1."""

    accepted: bool
    reason: str | None  # for the rejection
    doubts: dict[str, str]  # label mismatch warnings, by label
    confirmable: bool  # True if it is rejected only because of `doubts`
    before: float
    after: float
    strangers_before: float  # the accuracy on the held-out reference faces
    strangers_after: float
    judged: int  # the number of evaluated samples
    labels: dict[str, AccuracyDelta]
    summary: str
    left_out: dict[str, str]  # the reason, for each recorded label that could not be fitted


def build_report(
    labels: Sequence[str],
    base_label_count: int,
    cross_validation: CrossValidationResult,
    reference_accuracy: AccuracyDelta,
    label_warnings: Mapping[str, str],
    *,
    confirmed: bool,
    is_neutral_missing: bool,
    omitted_labels: Mapping[str, str] = {},
    omitted_sample_count: int = 0,
) -> CalibrationReport:
    """Apply the acceptance rules. If `confirmed`, `label_warnings` do not reject the calibration.

    `labels[base_label_count:]` are the labels that calibrations added. `omitted_labels` has the reason for
    each label that was excluded from the fit.
    """
    y_true = cross_validation.y_true
    accuracy = _compute_accuracy(cross_validation, np.ones(len(y_true), bool))
    label_failure = find_label_failure(labels, base_label_count, cross_validation)
    failure = label_failure.reason if label_failure else None
    if is_neutral_missing:
        failure = NEUTRAL_MISSING_REASON
    if (
        not failure
        and reference_accuracy.before - reference_accuracy.after >= REJECTING_REFERENCE_ACCURACY_DROP
    ):
        failure = "it would read other people worse than now"
    warnings = [] if confirmed else [f"{label} {warning}" for label, warning in label_warnings.items()]
    reason = "; ".join([*warnings, failure] if failure else warnings) or None
    omissions = "".join(f" Left out {label}: {cause}." for label, cause in omitted_labels.items())
    summary = (
        f"Learnt.{omissions} Right on {len(y_true)} frames it was not fitted to: {accuracy.before:.0%} "
        f"before, {accuracy.after:.0%} after. On strangers: {reference_accuracy.before:.1%} before, "
        f"{reference_accuracy.after:.1%} after."
    )
    if omitted_sample_count:
        summary += f" Frames skipped for not showing their label: {omitted_sample_count}."
    return CalibrationReport(
        accepted=not reason,
        reason=reason,
        doubts=dict(label_warnings),
        confirmable=bool(warnings) and not failure,
        before=accuracy.before,
        after=accuracy.after,
        strangers_before=reference_accuracy.before,
        strangers_after=reference_accuracy.after,
        judged=len(y_true),
        labels={
            labels[index]: _compute_accuracy(cross_validation, y_true == index) for index in np.unique(y_true)
        },
        summary=f"Refused: {reason}.{omissions}" if reason else summary,
        left_out=dict(omitted_labels),
    )


def find_label_failure(
    labels: Sequence[str], base_label_count: int, cross_validation: CrossValidationResult
) -> LabelFailure | None:
    """Return the first failure of a single label, or None."""
    y_true, _, held_out_margins, training_margins = cross_validation
    failures = chain(
        _check_separability(labels, base_label_count, y_true, training_margins.argmax(1), tolerated_errors=0),
        _check_separability(labels, base_label_count, y_true, held_out_margins.argmax(1), tolerated_errors=2),
        _check_label_accuracies(labels, cross_validation),
    )
    return next(failures, None)


def _compute_accuracy(cross_validation: CrossValidationResult, mask: Array) -> AccuracyDelta:
    y_true, previous_margins, held_out_margins, _ = cross_validation
    return AccuracyDelta(
        *(
            float((margins.argmax(1) == y_true)[mask].mean())
            for margins in (previous_margins, held_out_margins)
        )
    )


def _check_label_accuracies(
    labels: Sequence[str], cross_validation: CrossValidationResult
) -> Iterator[LabelFailure]:
    """Yield a failure for each label whose accuracy drops, or is below MIN_LABEL_ACCURACY."""
    y_true, y_pred = cross_validation.y_true, cross_validation.held_out_margins.argmax(1)
    for index in np.unique(y_true):
        label, accuracy = labels[index], _compute_accuracy(cross_validation, y_true == index)
        if accuracy.after < accuracy.before:
            reason = f"{label} would be read worse than now"
        elif accuracy.after < MIN_LABEL_ACCURACY:
            reason = f"the examples of {label} have too little in common"
        else:
            continue
        errors = y_pred[(y_true == index) & (y_pred != y_true)]
        details = f"{accuracy.before:.0%} right before, {accuracy.after:.0%} after"
        yield LabelFailure(f"{reason} ({details})", label, labels[int(np.bincount(errors).argmax())])


def _check_separability(
    labels: Sequence[str], base_label_count: int, y_true: Array, y_pred: Array, tolerated_errors: int
) -> Iterator[LabelFailure]:
    """Yield a failure for each confusion between an added label and another label, in either direction.

    The errors must exceed both a third of the true label's samples and `tolerated_errors`.
    """
    for index in np.unique(y_true):
        errors = y_pred[(y_true == index) & (y_pred != y_true)]
        if index < base_label_count:
            errors = errors[errors >= base_label_count]
        if len(errors) > max((y_true == index).sum() / 3, tolerated_errors):
            label, confused_label = labels[index], labels[int(np.bincount(errors).argmax())]
            reason = f"{label} looks too like {confused_label}; make them differ more"
            yield LabelFailure(reason, label, confused_label)
