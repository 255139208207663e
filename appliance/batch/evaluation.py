"""Evaluates a model on a labelled dataset, directly or by cross-validation, and outputs the report."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import click
import msgspec
import numpy as np

from emosense.appliance.batch.console import FailureLog, pluralize, print_stderr, track_progress
from emosense.appliance.batch.datasets.face_extraction import (
    FaceExtractor,
    make_example,
    report_missing_faces,
)
from emosense.appliance.batch.datasets.items import DatasetItem
from emosense.appliance.batch.datasets.loader import normalize_labels
from emosense.appliance.batch.output_paths import OutputPathValidator
from emosense.appliance.batch.parallel import map_parallel
from emosense.appliance.batch.picklable_pipeline import PicklablePipeline
from emosense.appliance.batch.reports.metrics import EvaluationSample, ReportMetadata, compute_metrics
from emosense.appliance.batch.reports.text import render_text_report
from emosense.appliance.config import Settings
from emosense.common.errors import EmosenseError, UsageError
from emosense.common.files import write_atomically
from emosense.common.optional_dependencies import require_module
from emosense.models.classification.base import ExpressionModel
from emosense.models.classification.label_aliases import sort_labels
from emosense.models.classification.optimization import assign_folds
from emosense.models.training.examples import Example, predict_example

NOT_CROSS_VALIDATED = (
    "Not cross-validated: the model was scored as it is. If it was fitted to these examples, or to these "
    "people, the metrics overestimate its accuracy."
)


def evaluate_items(
    model: ExpressionModel,
    items: list[DatasetItem],
    settings: Settings,
    cropped: bool,
    jobs: int,
    failures: FailureLog,
) -> list[EvaluationSample]:
    """Return the prediction for the largest face of each item. Unreadable items are added to `failures`."""
    items, cropped = normalize_labels(items, model.labels), cropped or items[0].cropped
    _validate_labels(model, {item.label for item in items})
    pipeline = PicklablePipeline(settings, model, cropped=cropped)
    if model.requirements.is_temporal:
        extractor = FaceExtractor(settings.detector, cropped, model.requirements)
        noun, evaluate_item = "clip", partial(_evaluate_clip, pipeline, extractor)
    else:
        noun, evaluate_item = "image", partial(_evaluate_image, pipeline)
    results = track_progress(
        map_parallel(evaluate_item, items, jobs), len(items), f"Reading {pluralize(len(items), noun)}"
    )
    samples, items_without_face = [], []
    for item, result in zip(items, results, strict=True):
        if isinstance(result, EmosenseError):
            failures.add(result)
            continue
        samples.append(result)
        if result.scores is None:
            items_without_face.append(item)
    if not samples:
        raise EmosenseError(f"no {noun} could be read")
    report_missing_faces(items_without_face, noun)
    return samples


def _evaluate_image(pipeline: PicklablePipeline, item: DatasetItem) -> EvaluationSample:
    """The pipeline's `select_label` and its quality checks decide `is_confident`."""
    if not (faces := pipeline.process_image(item.read_pixels()).faces):
        return EvaluationSample(item.label)
    largest = max(faces, key=lambda face: face.detection.rotated_box.size)
    return EvaluationSample(item.label, largest.scores, is_confident=largest.reason is None)


def _evaluate_clip(
    pipeline: PicklablePipeline, extractor: FaceExtractor, item: DatasetItem
) -> EvaluationSample:
    """Only the model of `pipeline` is used; a model cannot be pickled by itself."""
    if not (face_frames := extractor.extract_faces(item)):
        return EvaluationSample(item.label)
    return evaluate_example(pipeline.model, make_example(item, face_frames, is_clip=True))


def evaluate_example(model: ExpressionModel, example: Example) -> EvaluationSample:
    return EvaluationSample.from_scores(example.label, model, predict_example(model, example))


def _validate_labels(model: ExpressionModel, dataset_labels: set[str]) -> None:
    """Raise if `model` has none of `dataset_labels`, and warn if it lacks some."""
    unknown = sort_labels(dataset_labels - set(model.labels))
    if len(unknown) == len(dataset_labels):
        raise EmosenseError(
            f"the dataset has {', '.join(unknown)}, but the model has {', '.join(model.labels)}"
        )
    if unknown:
        print_stderr(
            f"the model has no label {', '.join(unknown)}, so those examples count as errors; "
            "--labels selects a subset"
        )


def cross_validate(
    examples: Sequence[Example], fit: Callable[[list[Example]], ExpressionModel], fold_count: int, seed: int
) -> list[EvaluationSample]:
    """Return the out-of-fold prediction for each example. Folds are grouped by person, where it is known."""
    y_true = np.unique([example.label for example in examples], return_inverse=True)[1]
    group_ids = np.array([example.person or f"/{index}" for index, example in enumerate(examples)])
    is_grouped = any(example.person for example in examples)
    if (group_count := len(set(group_ids))) < fold_count:
        unit = "people" if is_grouped else "examples"
        raise UsageError(f"{fold_count} folds need as many {unit}; the dataset has {group_count}")
    folds = assign_folds(y_true, group_ids if is_grouped else None, np.random.default_rng(seed), fold_count)
    samples_by_index = {}
    title = f"Fitting {fold_count} folds, split {_describe_split(examples)}"
    for fold in track_progress(range(fold_count), fold_count, title):
        model = fit([examples[index] for index in np.flatnonzero(folds != fold).tolist()])
        for index in np.flatnonzero(folds == fold).tolist():
            samples_by_index[index] = evaluate_example(model, examples[index])
    return [samples_by_index[index] for index in sorted(samples_by_index)]


def describe_folds(examples: Sequence[Example], fold_count: int) -> str:
    return (
        f"Cross-validated in {fold_count} folds, split {_describe_split(examples)}. Each example was "
        "classified by a model that was fitted without it, and not by the model that was saved."
    )


def _describe_split(examples: Sequence[Example]) -> str:
    return "by person" if any(example.person for example in examples) else "at random: no person is known"


def reserve_report_path(report_path: Path | None, validator: OutputPathValidator) -> None:
    """Raise before the evaluation starts if the HTML report could not be written after it."""
    if report_path:
        validator.reserve_path(report_path, "report", "--report")
        require_module("matplotlib", "--report")


def publish_report(
    samples: Sequence[EvaluationSample], metadata: ReportMetadata, as_json: bool, report_path: Path | None
) -> None:
    """Print the metrics of `samples`, and write an HTML report to `report_path` if it is given."""
    report = compute_metrics(samples)
    click.echo(msgspec.json.encode(report) if as_json else render_text_report(report))
    if report_path:
        from emosense.appliance.batch.reports.html import render_html_report

        write_atomically(report_path, render_html_report(report, metadata).encode())
        print_stderr(f"wrote {report_path}")
