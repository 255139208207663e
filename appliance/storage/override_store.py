"""The settings that were changed at run time, on disk."""

from pathlib import Path

import msgspec

from emosense.appliance.config.edit_order import Overrides
from emosense.appliance.config.runtime_overrides import OVERRIDES_FILE_NAME, OverridesFile
from emosense.appliance.storage.health import StorageHealth
from emosense.appliance.storage.json_file import load_json_or_report, remove_quarantined_files
from emosense.common.errors import StorageError
from emosense.common.files import PRIVATE_FILE_MODE, write_atomically

CORRUPTION_REMEDY = "check the settings on the page, and save any change; or delete that file"


class OverrideStore:
    def __init__(self, state_directory: Path, health: StorageHealth) -> None:
        self._path, self._health = state_directory / OVERRIDES_FILE_NAME, health

    def load(self) -> Overrides:
        """Return the saved overrides. If the file is unreadable or corrupt, report it and return none."""
        saved = load_json_or_report(self._path, OverridesFile, self._health)
        self._check_corruption()
        return saved.changes if saved else {}

    def save(self, overrides: Overrides) -> None:
        """Save a change by the user, which also deletes the quarantined files. Raises StorageError."""
        self._write_overrides(overrides)
        remove_quarantined_files(self._path)
        self._check_corruption()

    def prune_overrides(self, remaining: Overrides) -> None:
        """Rewrite the file with only the `remaining` overrides. A failure is reported, not raised."""
        try:
            self._write_overrides(remaining)
        except StorageError as error:
            self._health.report_fault(self._path, error)

    def _write_overrides(self, overrides: Overrides) -> None:
        write_atomically(self._path, msgspec.json.encode(OverridesFile(1, overrides)), PRIVATE_FILE_MODE)
        self._health.report_ok(self._path)

    def _check_corruption(self) -> None:
        self._health.check_corruption(
            self._path, "the settings saved in the web UI are lost", CORRUPTION_REMEDY
        )
