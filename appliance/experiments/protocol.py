"""The training and evaluation steps that all experiments share."""

from collections.abc import Callable, Mapping, Sequence

from emosense.appliance.batch.evaluation import evaluate_example
from emosense.appliance.batch.reports.metrics import Evaluation, EvaluationSample, compute_metrics
from emosense.models.classification.base import ExpressionModel
from emosense.models.loader import build_model
from emosense.models.training.examples import Example
from emosense.models.training.trainer import train_model

FOLD_COUNT = 5


def make_trainer(
    method: str, options: Mapping[str, str], seed: int
) -> Callable[[list[Example]], ExpressionModel]:
    return lambda examples: build_model(train_model(method, examples, options, seed))


def predict_examples(model: ExpressionModel, examples: Sequence[Example]) -> list[EvaluationSample]:
    return [evaluate_example(model, example) for example in examples]


def evaluate_model(model: ExpressionModel, examples: Sequence[Example]) -> Evaluation:
    return compute_metrics(predict_examples(model, examples))


def filter_by_labels(examples: Sequence[Example], labels: Sequence[str]) -> list[Example]:
    return [example for example in examples if example.label in labels]


def format_variant(method: str, options: Mapping[str, str]) -> str:
    """Return a Markdown cell with `method` and its `options` in command-line syntax."""
    return " ".join([f"`{method}`", *(f"{key}={value}" for key, value in options.items())])
