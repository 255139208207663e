"""Comparison tables for the methods that classify single images."""

from collections.abc import Iterator
from time import process_time

from emosense.appliance.batch.evaluation import cross_validate
from emosense.appliance.batch.reports.metrics import Evaluation, compute_metrics
from emosense.appliance.batch.table_formatting import format_percent
from emosense.appliance.experiments.datasets import StudyDatasets
from emosense.appliance.experiments.protocol import FOLD_COUNT, evaluate_model, format_variant, make_trainer
from emosense.appliance.experiments.resource_usage import RESOURCE_HEADINGS, measure_resource_usage
from emosense.models.classification.registry import list_bundled_models
from emosense.models.loader import load_model

NOT_PUBLISHED = "n/a"
# (method, options, the result that its publication reports for that variant)
VARIANTS: list[tuple[str, dict[str, str], str]] = [
    ("default", {}, NOT_PUBLISHED),
    ("fisherface", {}, NOT_PUBLISHED),
    ("fisherface", {"classifier": "nearest"}, NOT_PUBLISHED),
    ("fisherface", {"classifier": "nearest", "size": "25"}, "51.4 %, CK+ to KDEF"),
    ("fisher-hierarchy", {}, NOT_PUBLISHED),
    ("fisher-hierarchy", {"classifier": "nearest"}, "better than any one model"),
    ("ica", {}, "best of the nine"),
    ("ica", {"classifier": "mlp"}, NOT_PUBLISHED),
    ("ica", {"classifier": "nearest"}, NOT_PUBLISHED),
    *(
        ("ica", {"features": features, "classifier": classifier}, NOT_PUBLISHED)
        for features in ("pca", "grey")
        for classifier in ("rbf", "mlp", "nearest")
    ),
    ("edge-grid", {}, "97.5 %, its own 120 pictures"),
    ("edge-grid", {"classifier": "regression"}, "66.7 %, the same"),
    ("bow", {}, "79.9 %, keypoints, leaky split"),
    ("vlad", {}, "97.4 %, keypoints, leaky split"),
]
LEAKAGE_VARIANTS: list[tuple[str, dict[str, str], str]] = [
    ("bow", {}, NOT_PUBLISHED),
    ("bow", {"sift": "keypoints"}, "79.9 %, leaky split"),
    ("vlad", {}, NOT_PUBLISHED),
    ("vlad", {"sift": "keypoints"}, "97.4 %, leaky split"),
]


def make_comparison_table(datasets: StudyDatasets, seed: int) -> Iterator[list[str]]:
    """Yield each variant's accuracy within CK+, from CK+ to KDEF and within KDEF, and its resource usage."""
    headings = ["CK+ by person", "CK+ to KDEF", "KDEF by person", "Fit, s"]
    yield ["Method", *headings, *RESOURCE_HEADINGS, "Published"]
    for method, options, published in VARIANTS:
        if method not in datasets.methods:
            continue
        fit = make_trainer(method, options, seed)
        ckplus_report = compute_metrics(cross_validate(datasets.ckplus, fit, FOLD_COUNT, seed))
        model = fit(datasets.ckplus)
        transfer_report = evaluate_model(model, datasets.kdef)
        start_time = process_time()
        kdef_report = compute_metrics(cross_validate(datasets.kdef, fit, FOLD_COUNT, seed))
        seconds_per_fold = (process_time() - start_time) / FOLD_COUNT
        yield [
            format_variant(method, options),
            _format_accuracy_and_recall(ckplus_report),
            format_percent(transfer_report.accuracy),
            format_percent(kdef_report.accuracy),
            f"{seconds_per_fold:.1f}",
            *measure_resource_usage(model, datasets),
            published,
        ]


def make_bundled_model_table(datasets: StudyDatasets, seed: int) -> Iterator[list[str]]:
    """Yield each bundled model's accuracy, without retraining. `seed` is unused."""
    yield ["`--model`", "CK+", "KDEF", *RESOURCE_HEADINGS]
    for model in (load_model(name) for name in list_bundled_models() if name in datasets.methods):
        yield [
            format_variant(model.name, {}),
            _format_accuracy_and_recall(evaluate_model(model, datasets.ckplus)),
            format_percent(evaluate_model(model, datasets.kdef).accuracy),
            *measure_resource_usage(model, datasets),
        ]


def make_leakage_table(datasets: StudyDatasets, seed: int) -> Iterator[list[str]]:
    """Yield the accuracy with frames split at random, which leaks identities, and split by person."""
    yield ["Method", "Frames at random", "By person", "Published"]
    ungrouped = [example._replace(person=None) for example in datasets.peak_frames]
    for method, options, published in LEAKAGE_VARIANTS:
        fit = make_trainer(method, options, seed)
        accuracies = (
            compute_metrics(cross_validate(examples, fit, FOLD_COUNT, seed)).accuracy
            for examples in (ungrouped, datasets.peak_frames)
        )
        yield [format_variant(method, options), *map(format_percent, accuracies), published]


def _format_accuracy_and_recall(report: Evaluation) -> str:
    return f"{format_percent(report.accuracy)} ({format_percent(report.mean_recall)})"
