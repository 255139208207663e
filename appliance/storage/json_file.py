"""JSON state files whose loss must not prevent start-up."""

from pathlib import Path

from emosense.appliance.storage.health import StorageHealth
from emosense.common import files
from emosense.common.errors import CorruptFileError, StorageError


def load_json_or_report[Contents](
    path: Path, contents_type: type[Contents], health: StorageHealth
) -> Contents | None:
    """Return the decoded file, or None if it is missing, unreadable or corrupt.

    A read error is reported with `path` as its source. A corrupt file is quarantined, so that the caller's
    `check_corruption` reports it.
    """
    try:
        return files.load_json(path, contents_type)
    except CorruptFileError:
        return None
    except StorageError as error:
        health.report_fault(path, error)
        return None


def remove_quarantined_files(path: Path) -> None:
    for copy in files.list_quarantined_files(path):
        files.remove_file(copy)
