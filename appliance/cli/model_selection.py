"""Selects the model for a batch command: `model.name`, optionally with the daemon's user calibrations."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from msgspec.structs import replace

from emosense.appliance.batch.console import pluralize, print_stderr
from emosense.appliance.config import Settings
from emosense.common.errors import EmosenseError
from emosense.common.files import get_state_directory

calibrations_option = click.option(
    "--lessons", "use_calibrations", is_flag=True, help="Use the sensor's lessons too."
)


@contextmanager
def select_model(settings: Settings, use_calibrations: bool) -> Iterator[tuple[Settings, str]]:
    """Yield the settings to use and a description of their model, which is also printed to stderr.

    With `use_calibrations`, `model.name` is a temporary file that exists until the context exits.
    """
    model_name, state_directory = settings.model.name, find_calibrated_state_directory()
    if not use_calibrations:
        suffix = ", without the sensor's lessons (--lessons adds them)" if state_directory else ""
        print_stderr(f"model: {model_name}{suffix}")
        yield settings, model_name
        return
    from emosense.appliance.storage.calibration_store import CalibrationStore
    from emosense.models.classification.model_file import write_model_file

    if not state_directory or not _is_readable(state_directory):
        raise _make_no_calibrations_error(model_name)
    store = CalibrationStore(model_name, state_directory)
    for error in store.load_errors.values():
        raise error
    if not store.calibrations:
        raise _make_no_calibrations_error(model_name)
    description = f"{model_name} with {pluralize(len(store.calibrations), 'lesson')}"
    print_stderr(f"model: {description}")
    with TemporaryDirectory() as directory:  # worker processes load the model by path
        path = Path(directory, "personalized.npz")
        write_model_file(store.build_model().file, path)
        yield replace(settings, model=replace(settings.model, name=str(path))), description


def find_calibrated_state_directory() -> Path | None:
    """Return the first state directory that has calibrations: the user's own, then the system service's."""
    candidates = get_state_directory(), get_state_directory(prefer_service=True)
    return next((directory for directory in candidates if _list_calibration_files(directory)), None)


def _list_calibration_files(state_directory: Path) -> list[Path]:
    return list(state_directory.glob("taught/*/*.npz"))


def _is_readable(state_directory: Path) -> bool:
    return all(
        os.access(path, os.R_OK) for path in [state_directory, *_list_calibration_files(state_directory)]
    )


def _make_no_calibrations_error(model_name: str) -> EmosenseError:
    directory = get_state_directory(prefer_service=True)
    if directory.is_dir() and not _is_readable(directory):
        return EmosenseError(
            f"{directory}: permission denied; run this with sudo to use the sensor's lessons"
        )
    return EmosenseError(f"--lessons: the sensor has no lessons for the model {model_name}")
