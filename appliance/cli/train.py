"""`emosense train`."""

from collections import Counter
from pathlib import Path

import click

from emosense.appliance.batch import evaluation
from emosense.appliance.batch.console import FailureLog, print_stderr
from emosense.appliance.batch.datasets.face_extraction import load_examples
from emosense.appliance.batch.datasets.loader import find_items, list_dataset_files
from emosense.appliance.batch.output_paths import OutputPathValidator
from emosense.appliance.batch.reports.metrics import EvaluationSample, ReportMetadata
from emosense.appliance.cli import file_options
from emosense.appliance.cli.options import add_batch_config_options
from emosense.appliance.config.loader import LoadedConfig
from emosense.common.errors import UsageError
from emosense.models.classification import model_file
from emosense.models.classification.label_aliases import sort_labels
from emosense.models.classification.registry import METHODS, get_model_requirements
from emosense.models.loader import build_model
from emosense.models.training.options import describe_options
from emosense.models.training.trainer import parse_options, train_model


@click.command("train", epilog="\b\n" + describe_options())
@click.argument("dataset_path", type=file_options.UNCHECKED_PATH, metavar="DATA")
@click.option(
    "--out",
    "output_path",
    type=file_options.UNCHECKED_PATH,
    required=True,
    metavar="FILE",
    help="The model file to write.",
)
@click.option("--method", type=click.Choice(list(METHODS)), default="default", help="What to fit.")
@file_options.method_parameters_option
@file_options.seed_option
@click.option(
    "--folds",
    "fold_count",
    type=click.IntRange(2),
    metavar="N",
    help="Also cross-validate, by person, and report.",
)
@file_options.add_evaluation_options
@add_batch_config_options("detector")
def command(
    config: LoadedConfig,
    dataset_path: Path,
    output_path: Path,
    method: str,
    method_options: dict[str, str],
    seed: int,
    fold_count: int | None,
    as_json: bool,
    report_path: Path | None,
    force: bool,
    cropped: bool,
    image_directory: Path | None,
    labels: list[str],
    split: str | None,
    jobs: int,
) -> None:
    """Fit a model to labelled images. With no --method, fit the default model's head.

    DATA holds a directory per label, or is a table, or a well-known dataset as distributed. For `motion`, a
    label's directory holds clips, or a directory of frames for each.
    """
    if (as_json or report_path) and not fold_count:
        raise UsageError("--json and --report require cross-validation: add --folds 5")
    parse_options(method, method_options)  # rejects invalid options before the dataset is loaded
    detector_settings, failures = config.settings.detector, FailureLog()
    requirements = get_model_requirements(method)
    items = find_items(
        dataset_path,
        failures,
        split=split,
        clips=requirements.is_temporal,
        labels=labels,
        image_directory=image_directory,
    )
    input_paths = [
        *config.files,
        *detector_settings.referenced_files,
        *list_dataset_files(dataset_path, items),
    ]
    validator = OutputPathValidator(input_paths, force=force)
    validator.reserve_path(output_path, "model", "--out")
    evaluation.reserve_report_path(report_path, validator)
    examples, undetected_labels = load_examples(
        items, failures, detector_settings, requirements, cropped=cropped, jobs=jobs
    )
    label_counts = Counter(example.label for example in examples)
    summary = ", ".join(f"{label_counts[label]:,} {label}" for label in sort_labels(set(label_counts)))
    print_stderr(f"fitting {method} to {summary}")
    if missing_labels := set(undetected_labels) - label_counts.keys():
        print_stderr(f"the model will lack {', '.join(sort_labels(missing_labels))}: no face was detected")
    model_file.write_model_file(train_model(method, examples, method_options, seed), output_path)
    print_stderr(f"wrote {output_path}")
    if fold_count:
        samples = evaluation.cross_validate(
            examples,
            lambda training_examples: build_model(
                train_model(method, training_examples, method_options, seed)
            ),
            fold_count,
            seed,
        )
        samples += [EvaluationSample(label) for label in undetected_labels]
        protocol = evaluation.describe_folds(examples, fold_count)
        metadata = ReportMetadata(method, dataset_path, protocol, failures.messages)
        evaluation.publish_report(samples, metadata, as_json, report_path)
    failures.raise_if_any()
