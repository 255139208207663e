"""`emosense study`."""

from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Any, cast

import click

from emosense.appliance.batch.console import FailureLog, print_stderr
from emosense.appliance.batch.datasets.face_extraction import load_examples
from emosense.appliance.batch.datasets.loader import find_items, list_dataset_files
from emosense.appliance.batch.output_paths import OutputPathValidator
from emosense.appliance.batch.table_formatting import format_percent, format_text_table, iter_markdown_lines
from emosense.appliance.cli import file_options
from emosense.appliance.cli.options import add_batch_config_options
from emosense.appliance.config.loader import LoadedConfig
from emosense.appliance.experiments import fisher, image_methods, video_methods
from emosense.appliance.experiments.datasets import StudyDatasets
from emosense.appliance.experiments.ica_plots import render_montages
from emosense.appliance.experiments.protocol import filter_by_labels
from emosense.common import optional_dependencies
from emosense.common.errors import EmosenseError, UsageError
from emosense.common.files import write_atomically
from emosense.models.classification.registry import METHODS, get_model_requirements
from emosense.models.loader import load_model
from emosense.models.training.examples import Example
from emosense.models.training.options import FisherfaceOptions
from emosense.models.training.trainer import parse_options

IMAGE_METHODS = [name for name in METHODS if not get_model_requirements(name).is_temporal]
TABLE_BUILDERS: dict[str, Callable[[StudyDatasets, int], Iterable[list[str]]]] = {
    "shipped": image_methods.make_bundled_model_table,
    "stills": image_methods.make_comparison_table,
    "leaky": image_methods.make_leakage_table,
    "motion": video_methods.make_motion_table,
    "detectors": video_methods.make_detector_table,
}


@click.group("study")
def command() -> None:
    """Compare the published methods, and repeat their experiments."""


@command.command("table")
@click.argument("data_directory", type=file_options.UNCHECKED_PATH, metavar="DATA")
@click.option(
    "--only",
    "table_names",
    type=click.Choice(list(TABLE_BUILDERS)),
    multiple=True,
    help="Build just this table.",
)
@click.option(
    "--into",
    "markdown_path",
    type=file_options.UNCHECKED_PATH,
    metavar="FILE",
    help="Also replace the tables of this Markdown file (source checkout only).",
)
@click.option(
    "--method",
    "methods",
    type=click.Choice(IMAGE_METHODS),
    multiple=True,
    help="Redo just this method's rows.",
)
@file_options.seed_option
@add_batch_config_options("detector")
def print_tables(
    config: LoadedConfig,
    data_directory: Path,
    table_names: tuple[str, ...],
    markdown_path: Path | None,
    methods: tuple[str, ...],
    seed: int,
) -> None:
    """Compare every method on CK+, KDEF and BioID."""
    table_names = table_names or (("shipped", "stills") if methods else tuple(TABLE_BUILDERS))
    failures = FailureLog()
    datasets = StudyDatasets(data_directory, config.settings, failures, methods or IMAGE_METHODS)
    if markdown_path:
        try:
            from emosense.appliance.experiments.doc_tools import markdown_tables  # not in the wheel
        except ModuleNotFoundError:
            raise UsageError(
                "--into updates the project's own docs and needs a source checkout; "
                "redirect the output instead"
            ) from None
        for name in table_names:
            markdown_tables.find_table(markdown_path, name)  # raises now, before the slow computation
    for name in table_names:
        lines = []
        for line in iter_markdown_lines(TABLE_BUILDERS[name](datasets, seed)):
            click.echo(line)
            lines.append(line)
        click.echo()
        if markdown_path:
            markdown_tables.replace_table(markdown_path, name, lines, merge=bool(methods))
    failures.raise_if_any()


def add_train_test_arguments(callback: Callable[..., None]) -> Callable[..., None]:
    """Add TRAIN and TEST. `callback` receives the examples of each, limited to the labels that both have."""

    @click.argument("train_path", type=file_options.UNCHECKED_PATH, metavar="TRAIN")
    @click.argument("test_path", type=file_options.UNCHECKED_PATH, metavar="TEST")
    @file_options.method_parameters_option
    @file_options.seed_option
    @file_options.cropped_option
    @file_options.labels_option
    @add_batch_config_options("detector")
    @wraps(callback)
    def call_with_examples(
        config: LoadedConfig,
        train_path: Path,
        test_path: Path,
        cropped: bool,
        labels: list[str],
        force: bool = False,
        **options: Any,
    ) -> None:
        parse_options("fisherface", options["method_options"])  # rejects invalid options before loading
        failures, detector_settings = FailureLog(), config.settings.detector
        train_items = find_items(train_path, failures, labels=labels)
        test_items = find_items(test_path, failures, scoring=True, labels=labels)
        if plot_path := options.get("plot_path"):
            input_paths = [
                *config.files,
                *detector_settings.referenced_files,
                *list_dataset_files(train_path, train_items),
                *list_dataset_files(test_path, test_items),
            ]
            OutputPathValidator(input_paths, force=force).reserve_path(plot_path, "image", "--plot")
            optional_dependencies.require_module("matplotlib", "--plot")
        requirements = get_model_requirements("fisherface")
        train, test = (
            load_examples(items, failures, detector_settings, requirements, cropped=cropped).examples
            for items in (train_items, test_items)
        )
        common_labels = list({example.label for example in train} & {example.label for example in test})
        if len(common_labels) < 2:
            raise EmosenseError(
                f"{train_path} and {test_path} need at least 2 common labels, got {len(common_labels)}"
            )
        callback(filter_by_labels(train, common_labels), filter_by_labels(test, common_labels), **options)
        failures.raise_if_any()

    return call_with_examples


@command.command("pairs")
@add_train_test_arguments
def compare_label_pairs(
    train: list[Example], test: list[Example], method_options: dict[str, str], seed: int
) -> None:
    """Fisherfaces for each pair of labels: accuracy on TEST."""
    click.echo(format_text_table(fisher.make_pair_table(train, test, method_options, seed)))


@command.command("sizes")
@click.option(
    "--plot",
    "plot_path",
    type=file_options.UNCHECKED_PATH,
    metavar="FILE",
    help="Also draw F-measure against size, as a PNG.",
)
@file_options.force_option
@add_train_test_arguments
def compare_crop_sizes(
    train: list[Example],
    test: list[Example],
    method_options: dict[str, str],
    seed: int,
    plot_path: Path | None,
) -> None:
    """Fisherfaces at 6 to 50 pixels and at 100: F-measures on TEST."""
    reports = fisher.sweep_sizes(train, test, method_options, seed)
    click.echo(format_text_table(fisher.make_sweep_table(reports)))
    if plot_path:
        write_atomically(plot_path, fisher.plot_sweep(reports))


@command.command("agreement")
@add_train_test_arguments
def print_agreement(
    train: list[Example], test: list[Example], method_options: dict[str, str], seed: int
) -> None:
    """How often the integer Fisherface SVM agrees with its floating-point form."""
    options = cast(FisherfaceOptions, parse_options("fisherface", method_options))
    fraction = fisher.measure_agreement(train, test, options, seed)
    click.echo(f"integer and floating point agree on {format_percent(fraction)} of {len(test):,} faces")


@command.command("pictures")
@click.argument("model_name", metavar="MODEL")
@click.argument("output_directory", type=file_options.UNCHECKED_PATH, metavar="DIRECTORY")
@file_options.force_option
def write_ica_montages(model_name: str, output_directory: Path, force: bool) -> None:
    """Draw the basis images and the prototypes of an `ica` MODEL into DIRECTORY."""
    model_file = load_model(model_name).file
    montages = {output_directory / name: png for name, png in render_montages(model_file).items()}
    validator = OutputPathValidator([Path(model_name)], force=force)
    for path in montages:
        validator.reserve_path(path, "image", "study pictures")
    for path, png in montages.items():
        write_atomically(path, png)
        print_stderr(f"wrote {path}")
    print_stderr(f"the prototypes are, in order: {', '.join(model_file.labels)}")
