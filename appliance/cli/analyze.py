"""`emosense analyze`."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TextIO

import click
import msgspec

import emosense
from emosense.appliance.batch.analysis.aggregation import Aggregator
from emosense.appliance.batch.analysis.rows import (
    EVENT_COLUMNS,
    GESTURE_COLUMNS,
    STDOUT_PATH,
    CsvWriter,
    Row,
    get_face_columns,
    get_frame_cells,
    iter_event_rows,
    iter_gesture_rows,
    make_face_rows,
    open_csv,
)
from emosense.appliance.batch.analysis.summary import SummaryPaths, write_summary_outputs
from emosense.appliance.batch.console import FailureLog
from emosense.appliance.batch.output_paths import OutputPathValidator
from emosense.appliance.cli import file_options
from emosense.appliance.cli.model_selection import calibrations_option, select_model
from emosense.appliance.cli.options import add_batch_config_options
from emosense.appliance.config import Settings
from emosense.appliance.config.hardware import CameraSettings
from emosense.appliance.config.loader import LoadedConfig
from emosense.common.errors import EmosenseError, StorageError, UsageError

FILE_CAMERA_KEYS = ("rotation", "mirror", "field_of_view")  # the camera settings that can describe a file


@click.command("analyze")
@click.argument("paths", nargs=-1, required=True, type=file_options.UNCHECKED_PATH, metavar="PATH...")
@click.option("--events", "print_events", is_flag=True, help="Print events instead of frames.")
@click.option("--gestures", "print_gestures", is_flag=True, help="Print gesture events instead of frames.")
@click.option(
    "--csv",
    "csv_path",
    type=file_options.UNCHECKED_PATH,
    metavar="FILE",
    help="Also write CSV; `-` prints it instead of JSON.",
)
@click.option(
    "--episodes",
    "episodes_path",
    type=file_options.UNCHECKED_PATH,
    metavar="FILE",
    help="Also write CSV with the start and end of each expression.",
)
@click.option(
    "--summary",
    "summary_path",
    type=file_options.UNCHECKED_PATH,
    metavar="FILE",
    help="Also write CSV with the totals of each face.",
)
@click.option(
    "--report",
    "report_path",
    type=file_options.UNCHECKED_PATH,
    metavar="FILE",
    help="Also write HTML with a timeline for each face.",
)
@click.option(
    "--annotate",
    "annotation_path",
    type=file_options.UNCHECKED_PATH,
    metavar="FILE|DIRECTORY",
    help="Write copies with the faces and labels drawn on them.",
)
@click.option(
    "--every-frame", is_flag=True, help="Classify each face on each frame, and do not smooth or hold."
)
@calibrations_option
@file_options.force_option
@file_options.cropped_option
@file_options.jobs_option
@add_batch_config_options("detector", "model", "tracking", *(f"camera.{key}" for key in FILE_CAMERA_KEYS))
def command(
    config: LoadedConfig,
    paths: tuple[Path, ...],
    print_events: bool,
    print_gestures: bool,
    csv_path: Path | None,
    episodes_path: Path | None,
    summary_path: Path | None,
    report_path: Path | None,
    annotation_path: Path | None,
    every_frame: bool,
    use_calibrations: bool,
    force: bool,
    cropped: bool,
    jobs: int,
) -> None:
    """Classify the expressions in images, videos and directories, and print one JSON line per frame."""
    if print_events and print_gestures:
        raise UsageError("--events and --gestures print different columns; use one of them")
    summary_paths = SummaryPaths(episodes_path, summary_path, report_path)
    validator = OutputPathValidator([*config.files, *config.settings.referenced_files, *paths], force=force)
    _reserve_output_paths(validator, csv_path, summary_paths, annotation_path)
    print_json = STDOUT_PATH not in (csv_path, episodes_path, summary_path)
    failures, aggregator = FailureLog(), Aggregator()

    def record_error(error: EmosenseError) -> None:
        failures.add(error)
        aggregator.add_error(error)

    settings, _ = click.get_current_context().with_resource(
        select_model(_reset_camera_settings(config), use_calibrations)
    )
    analysis = emosense.analyze(
        paths,
        settings=settings,
        cropped=cropped,
        every_frame=every_frame,
        jobs=jobs,
        annotate=annotation_path,
        force=force,
        progress=sys.stderr.isatty() and not sys.stdout.isatty(),
        on_error=record_error,
    )
    frames = aggregator.observe_frames(analysis) if any(summary_paths) else analysis
    with open_csv(csv_path) if csv_path else nullcontext() as csv_file:
        try:
            if print_events:
                _write_rows(iter_event_rows(frames), EVENT_COLUMNS, csv_file, print_json)
            elif print_gestures:
                _write_rows(iter_gesture_rows(frames), GESTURE_COLUMNS, csv_file, print_json)
            else:
                _write_frames(frames, analysis.labels, csv_file, print_json)
            sys.stdout.flush()
        except BrokenPipeError:
            raise  # click exits silently on this, as `| head` requires
        except OSError as error:
            raise StorageError(f"the results cannot be saved: {error.strerror}") from error
        if not analysis.count:
            failures.raise_if_any()  # inside the context, so an empty CSV cannot replace earlier results
    write_summary_outputs(aggregator, analysis.labels, summary_paths)
    failures.raise_if_any()


def _reserve_output_paths(
    validator: OutputPathValidator,
    csv_path: Path | None,
    summary_paths: SummaryPaths,
    annotation_path: Path | None,
) -> None:
    """The annotated copies are validated later, when the input files are known."""
    for path in (csv_path, *summary_paths):
        if path and annotation_path and path.resolve() == annotation_path.resolve():
            raise UsageError(f"--annotate: two outputs would both be written to {path}")
    if csv_path:
        validator.reserve_path(csv_path, "table", "--csv")
    summary_paths.reserve_paths(validator)


def _reset_camera_settings(config: LoadedConfig) -> Settings:
    """Return the settings with a default `camera` section, except for FILE_CAMERA_KEYS from --set.

    A settings file describes how the daemon's camera is mounted, which does not apply to input files.
    """
    overrides = {
        key: getattr(config.settings.camera, key)
        for key in FILE_CAMERA_KEYS
        if config.origins.get(f"camera.{key}") == "--set"
    }
    return msgspec.structs.replace(config.settings, camera=CameraSettings(**overrides))


def _write_frames(
    frames: Iterable[emosense.Frame], labels: Sequence[str], csv_file: TextIO | None, print_json: bool
) -> None:
    columns, is_terminal = get_face_columns(labels), sys.stdout.isatty()
    csv_writer = CsvWriter(csv_file, columns) if csv_file else None
    for frame in frames:
        if csv_writer:
            csv_writer.write_rows(make_face_rows(frame, columns))
        if print_json:
            _print_json_line(get_frame_cells(frame) | {"ms": frame.ms, "faces": frame.faces})
        if is_terminal:
            sys.stdout.flush()


def _write_rows(
    rows: Iterable[Row], columns: Sequence[str], csv_file: TextIO | None, print_json: bool
) -> None:
    csv_writer = CsvWriter(csv_file, columns) if csv_file else None
    for row in rows:
        if csv_writer:
            csv_writer.write_rows([row])
        if print_json:
            _print_json_line(row)
        sys.stdout.flush()


def _print_json_line(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
