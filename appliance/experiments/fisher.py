"""Fratesi's Fisherface experiments, and the effect of quantization on the predictions."""

import io
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from emosense.appliance.batch.console import track_progress
from emosense.appliance.batch.reports.metrics import Evaluation
from emosense.appliance.batch.table_formatting import Table, format_percent
from emosense.appliance.experiments.protocol import evaluate_model, filter_by_labels, make_trainer
from emosense.models.classification.label_aliases import sort_labels
from emosense.models.classification.methods.fisherface import crop_face, to_equalized_vector
from emosense.models.training.examples import Example
from emosense.models.training.fisherface import PcaSubspace
from emosense.models.training.options import FisherfaceOptions
from emosense.models.training.training_set import TrainingSet

SWEEP_SIZES = (*range(6, 51), 100)  # of the face crop, in pixels


def make_pair_table(train: list[Example], test: list[Example], options: dict[str, str], seed: int) -> Table:
    """Return the test accuracy of a binary classifier for each pair of labels."""
    labels, fit = sort_labels({example.label for example in train}), make_trainer("fisherface", options, seed)
    cells = {
        pair: format_percent(
            evaluate_model(fit(filter_by_labels(train, pair)), filter_by_labels(test, pair)).accuracy
        )
        for pair in combinations(labels, 2)
    }
    rows = [[first, *(cells.get((first, second), "") for second in labels[1:])] for first in labels[:-1]]
    return [["", *labels[1:]], *rows]


def sweep_sizes(
    train: list[Example], test: list[Example], options: dict[str, str], seed: int
) -> dict[int, Evaluation]:
    """Return the test metrics for each of SWEEP_SIZES."""
    return {
        size: evaluate_model(make_trainer("fisherface", options | {"size": str(size)}, seed)(train), test)
        for size in track_progress(SWEEP_SIZES, len(SWEEP_SIZES), f"Fitting {len(SWEEP_SIZES)} sizes")
    }


def make_sweep_table(reports: dict[int, Evaluation]) -> Table:
    rows = [["size", "accuracy", "mean F", *reports[SWEEP_SIZES[0]].per_class]]
    for size, report in reports.items():
        f_measures = _get_f_measures(report)
        values = report.accuracy, float(np.mean(f_measures)), *f_measures
        rows.append([str(size), *map(format_percent, values)])
    return rows


def plot_sweep(reports: dict[int, Evaluation]) -> bytes:
    """Return a PNG plot of each label's F-measure against the crop size."""
    from matplotlib.figure import Figure

    figure, buffer = Figure((7, 4), layout="constrained"), io.BytesIO()
    axes = figure.add_subplot(xscale="log", xlabel="size in pixels", ylabel="F-measure", ylim=(0, 1))
    f_measures = np.array([_get_f_measures(report) for report in reports.values()])
    lines = axes.plot(list(reports), f_measures, linewidth=1)
    lines += axes.plot(list(reports), f_measures.mean(1), color="black", linewidth=2.5)
    axes.set_xticks((6, 13, 25, 50, 100), ("6", "13", "25", "50", "100"))
    axes.minorticks_off()
    names = [label.replace("$", r"\$") for label in reports[SWEEP_SIZES[0]].per_class]
    figure.legend(lines, [*names, "mean"], loc="outside right upper")
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def _get_f_measures(report: Evaluation) -> list[float]:
    return [metrics.f_measure for metrics in report.per_class.values()]


def measure_agreement(
    train: Sequence[Example], test: Sequence[Example], options: FisherfaceOptions, seed: int
) -> float:
    """Return the fraction of `test` on which the quantized and the floating-point SVM predict alike."""
    training_set = TrainingSet.from_examples(train, options, seed)
    subspace = PcaSubspace(training_set.augment_with_mirrors(), options.size, options)
    float_head = subspace.fit_float_head(list(range(len(training_set.labels))))
    quantized_head = float_head.quantize_weights()
    features = [to_equalized_vector(crop_face(example.image, example.face, options.size)) for example in test]
    quantized_predictions = [np.argmax(quantized_head.predict_scores(vector)) for vector in features]
    return float(np.mean(float_head.compute_logits(np.stack(features)).argmax(1) == quantized_predictions))
