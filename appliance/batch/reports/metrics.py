"""Classification metrics. The fields of `Evaluation` and `LabelReport` are public JSON keys."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct

from emosense.appliance.pipeline.smoothing import select_label
from emosense.models.classification.base import ExpressionModel
from emosense.models.classification.label_aliases import sort_labels
from emosense.models.classification.labels import ABSENT, UNSURE
from emosense.models.classification.model_file import Array

MAX_ROC_POINTS = 100  # reported per curve; the area is computed from the full curve
PARTIAL_ROC_MAX_FPR = 0.05


class ReportMetadata(NamedTuple):
    model: str
    dataset_path: Path
    method: str  # a sentence that describes the evaluation protocol
    skipped_inputs: Sequence[str]  # the error message of each input that could not be used


class EvaluationSample(NamedTuple):
    true_label: str
    scores: dict[str, float] | None = None  # None if no face was detected
    is_confident: bool = False

    @classmethod
    def from_scores(cls, true_label: str, model: ExpressionModel, scores: Sequence[float]) -> Self:
        """`scores` are in the order of `model.labels`. Confidence is decided as in the pipeline."""
        is_confident = select_label(model.labels, list(scores), model.thresholds) != UNSURE
        return cls(true_label, dict(zip(model.labels, scores, strict=True)), is_confident)

    @property
    def predicted_label(self) -> str:
        return max(self.scores, key=self.scores.__getitem__) if self.scores else ABSENT


class LabelReport(Struct):
    count: int
    precision: float
    recall: float
    f_measure: float
    roc_area: float | None = None  # None if the dataset has only this label
    roc_area_below_5: float | None = None  # the partial area up to PARTIAL_ROC_MAX_FPR, scaled to 0 to 1


class Evaluation(Struct):
    count: int
    accuracy: float
    mean_recall: float
    no_face: int
    sure_share: float  # the fraction of samples that are confident
    sure_accuracy: float | None  # the accuracy on the confident samples
    per_class: dict[str, LabelReport]  # for the dataset's labels
    confusion: dict[str, dict[str, int]]  # by true label, then by predicted label
    roc: dict[str, list[list[float]]]  # [false-positive rate, true-positive rate] points


def compute_metrics(samples: Sequence[EvaluationSample]) -> Evaluation:
    """The top score is the prediction even if it is not confident. A sample with no face is an error."""
    y_true = np.array([sample.true_label for sample in samples])
    y_pred = np.array([sample.predicted_label for sample in samples])
    is_confident, is_correct = np.array([sample.is_confident for sample in samples]), y_true == y_pred
    labels = sort_labels({sample.true_label for sample in samples})
    columns = sort_labels({*labels, *(label for sample in samples for label in sample.scores or ())})
    columns += [ABSENT] * bool(ABSENT in y_pred)
    per_class, confusion, roc = {}, {}, {}
    for label in labels:
        is_positive = y_true == label
        true_positives, support = int(is_correct[is_positive].sum()), int(is_positive.sum())
        predicted_count = int((y_pred == label).sum())
        areas = []
        if len(labels) > 1:
            scores = np.array([(sample.scores or {}).get(label, -1.0) for sample in samples])
            curve = compute_roc_curve(scores, is_positive)
            areas = [compute_roc_area(curve), compute_roc_area(curve, PARTIAL_ROC_MAX_FPR)]
            # Sampling uniformly in FPR + TPR preserves the steep start of the curve.
            indices = np.unique(np.searchsorted(curve.sum(1), np.linspace(0, 2, MAX_ROC_POINTS)))
            roc[label] = curve[indices].round(4).tolist()
        precision, recall = true_positives / max(predicted_count, 1), true_positives / support
        f_measure = 2 * true_positives / (support + predicted_count)
        per_class[label] = LabelReport(support, precision, recall, f_measure, *areas)
        prediction_counts = Counter(y_pred[is_positive].tolist())
        confusion[label] = {column: prediction_counts[column] for column in columns}
    return Evaluation(
        count=len(samples),
        accuracy=float(is_correct.mean()),
        mean_recall=float(np.mean([metrics.recall for metrics in per_class.values()])),
        no_face=int((y_pred == ABSENT).sum()),
        sure_share=float(is_confident.mean()),
        sure_accuracy=float(is_correct[is_confident].mean()) if is_confident.any() else None,
        per_class=per_class,
        confusion=confusion,
        roc=roc,
    )


def compute_roc_curve(scores: Array, is_positive: Array) -> Array:
    """Return float[n, 2]: the false- and true-positive rates at each distinct score, in descending order."""
    order = np.argsort(-scores)
    is_last_of_tie = np.append(np.diff(scores[order]) != 0, True)
    counts = np.cumsum(np.stack([~is_positive[order], is_positive[order]], 1), 0)[is_last_of_tie]
    return np.vstack([[0, 0], counts / counts[-1]])


def compute_roc_area(curve: Array, max_fpr: float = 1.0) -> float:
    """Return the mean true-positive rate over false-positive rates from 0 to `max_fpr`."""
    points = np.vstack([curve[curve[:, 0] <= max_fpr], [max_fpr, np.interp(max_fpr, *curve.T)]])
    return float(np.trapezoid(points[:, 1], points[:, 0]) / max_fpr)
