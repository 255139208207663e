"""`emosense teach`."""

from pathlib import Path

import click
import msgspec

from emosense.appliance.batch.console import FailureLog, pluralize, print_stderr
from emosense.appliance.batch.output_paths import OutputPathValidator
from emosense.appliance.cli import file_options
from emosense.appliance.cli.interactive_calibration import (
    CALIBRATION_ROUTE,
    InteractiveCalibration,
    confirm_label_mismatch,
    print_calibrations,
    print_report,
    remove_calibrations,
)
from emosense.appliance.cli.options import add_batch_config_options
from emosense.appliance.config.loader import LoadedConfig
from emosense.appliance.control.client import DaemonClient
from emosense.common.errors import UsageError
from emosense.models.classification.labels import NEUTRAL


@click.command("teach")
@click.argument("labels", nargs=-1, metavar="[LABEL]...")
@click.option("--resting", "include_neutral", is_flag=True, help="Teach only your resting face.")
@click.option(
    "--seconds",
    "duration_seconds",
    type=float,
    default=4.0,
    metavar="S",
    help="How long to hold each (default: 4).",
)
@click.option(
    "--yes",
    "assume_yes",
    is_flag=True,
    help="Do not ask before a removal, or about recordings that do not look like their labels.",
)
@click.option("--list", "list_calibrations", is_flag=True, help="Show the sensor's lessons.")
@click.option(
    "--redo", "redo_number", type=int, metavar="N", help="Record lesson N again, on the current network."
)
@click.option("--remove", "remove_number", type=int, metavar="N", help="Remove lesson N.")
@click.option("--undo", "remove_last", is_flag=True, help="Remove the last lesson.")
@click.option("--reset", "remove_all", is_flag=True, help="Remove every lesson.")
@click.option(
    "--from",
    "dataset_path",
    type=file_options.UNCHECKED_PATH,
    metavar="DATA",
    help="Images, in a directory per label.",
)
@click.option(
    "--out",
    "output_path",
    type=file_options.UNCHECKED_PATH,
    metavar="FILE",
    help="With --from, the model file to write.",
)
@file_options.force_option
@file_options.cropped_option
@file_options.images_option
@file_options.json_option
@add_batch_config_options("detector", "model")
def command(
    config: LoadedConfig,
    labels: tuple[str, ...],
    include_neutral: bool,
    duration_seconds: float,
    assume_yes: bool,
    list_calibrations: bool,
    redo_number: int | None,
    remove_number: int | None,
    remove_last: bool,
    remove_all: bool,
    dataset_path: Path | None,
    output_path: Path | None,
    force: bool,
    cropped: bool,
    image_directory: Path | None,
    as_json: bool,
) -> None:
    """Teach the sensor a person's own expressions.

    The running sensor records each LABEL from its camera (by default neutral, happy, surprise, sad and
    anger) and uses the lesson at once. A label that it does not know, such as wink, is added. With --from
    and --out, the lesson comes from images and goes to a model file.
    """
    if bool(dataset_path) != bool(output_path):
        raise UsageError("--from DATA and --out FILE must be given together")
    removal_count = remove_last + remove_all + (remove_number is not None)
    is_new_calibration = bool(labels or include_neutral or dataset_path)
    if removal_count + list_calibrations + (redo_number is not None) + is_new_calibration > 1:
        raise UsageError(
            "--list, --redo, --remove, --undo and --reset cannot be combined with each other, "
            "or with LABEL, --resting or --from"
        )
    labels = (NEUTRAL, *labels) if include_neutral else labels
    if dataset_path and output_path:
        _personalize_from_dataset(
            config, dataset_path, labels, output_path, force, cropped, image_directory, assume_yes, as_json
        )
    elif list_calibrations:
        print_calibrations(DaemonClient().get(CALIBRATION_ROUTE)["list"], as_json)
    elif removal_count:
        status = remove_calibrations(remove_number, remove_all, assume_yes)
        summary = f"Undone; {pluralize(status['lessons'], 'lesson')} left."
        click.echo(msgspec.json.encode(status) if as_json else summary)
    else:
        print_report(InteractiveCalibration(duration_seconds, assume_yes).run(labels, redo_number), as_json)
        print_stderr("the sensor uses the lesson now; `emosense teach --undo` removes it")


def _personalize_from_dataset(
    config: LoadedConfig,
    dataset_path: Path,
    labels: tuple[str, ...],
    output_path: Path,
    force: bool,
    cropped: bool,
    image_directory: Path | None,
    assume_yes: bool,
    as_json: bool,
) -> None:
    from emosense.appliance.batch.datasets.face_extraction import load_examples
    from emosense.appliance.batch.datasets.loader import find_items, list_dataset_files, normalize_labels
    from emosense.models.classification import model_file
    from emosense.models.loader import load_model
    from emosense.models.personalization.calibration import personalize_model
    from emosense.models.personalization.personalized_model import require_personalizable
    from emosense.models.personalization.samples import CalibrationSample

    settings = config.settings
    model, failures = require_personalizable(load_model(settings.model.name)), FailureLog()
    items = find_items(dataset_path, failures, labels=labels, image_directory=image_directory)
    items = normalize_labels(items, model.labels)
    input_paths = [*config.files, *settings.referenced_files, *list_dataset_files(dataset_path, items)]
    OutputPathValidator(input_paths, force=force).reserve_path(output_path, "model", "--out")
    examples, _ = load_examples(items, failures, settings.detector, model.requirements, cropped=cropped)
    samples_by_label: dict[str, list[CalibrationSample]] = {}
    for example in examples:
        sample = CalibrationSample.from_image(model, example.image, example.face)
        samples_by_label.setdefault(example.label, []).append(sample)
    result = personalize_model(model, samples_by_label, confirmed=assume_yes)
    if confirm_label_mismatch(msgspec.to_builtins(result.report)):
        result = personalize_model(model, samples_by_label, confirmed=True)
    print_report(msgspec.to_builtins(result.report), as_json)
    model_file.write_model_file(result.model.file, output_path)
    print_stderr(f"wrote {output_path}")
    failures.raise_if_any()
