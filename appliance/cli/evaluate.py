"""`emosense evaluate`."""

from pathlib import Path

import click

from emosense.appliance.batch.console import FailureLog
from emosense.appliance.batch.output_paths import OutputPathValidator
from emosense.appliance.cli import file_options
from emosense.appliance.cli.model_selection import calibrations_option, select_model
from emosense.appliance.cli.options import add_batch_config_options
from emosense.appliance.config.loader import LoadedConfig


@click.command("evaluate")
@click.argument("dataset_path", type=file_options.UNCHECKED_PATH, metavar="DATA")
@calibrations_option
@file_options.add_evaluation_options
@add_batch_config_options("detector", "model")
def command(
    config: LoadedConfig,
    dataset_path: Path,
    use_calibrations: bool,
    as_json: bool,
    report_path: Path | None,
    force: bool,
    cropped: bool,
    image_directory: Path | None,
    labels: list[str],
    split: str | None,
    jobs: int,
) -> None:
    """Score a model on labelled images.

    DATA holds a directory per label, or is a table, or a well-known dataset as distributed. The top score
    counts even when unsure, and an image with no face counts as wrong.
    """
    from emosense.appliance.batch import evaluation
    from emosense.appliance.batch.datasets.loader import find_items, list_dataset_files
    from emosense.appliance.batch.reports.metrics import ReportMetadata
    from emosense.models.loader import load_model

    settings, model_description = click.get_current_context().with_resource(
        select_model(config.settings, use_calibrations)
    )
    model, failures = load_model(settings.model.name), FailureLog()
    items = find_items(
        dataset_path,
        failures,
        scoring=True,
        split=split,
        clips=model.requirements.is_temporal,
        labels=labels,
        image_directory=image_directory,
    )
    input_paths = [*config.files, *config.settings.referenced_files, *list_dataset_files(dataset_path, items)]
    evaluation.reserve_report_path(report_path, OutputPathValidator(input_paths, force=force))
    samples = evaluation.evaluate_items(model, items, settings, cropped, jobs, failures)
    metadata = ReportMetadata(
        model_description, dataset_path, evaluation.NOT_CROSS_VALIDATED, failures.messages
    )
    evaluation.publish_report(samples, metadata, as_json, report_path)
    failures.raise_if_any()
