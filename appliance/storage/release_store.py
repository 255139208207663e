"""The presses that await their release, so that the next start can send it after a crash.

Each is the existence of an empty file, named by a hash of its rule. The release itself always comes from the
settings, so the state directory holds no command, URL or expression.
"""

import hashlib
import json
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from emosense.appliance.config.outputs import Action
from emosense.appliance.storage.health import StorageHealth
from emosense.common import files
from emosense.common.errors import StorageError

FILE_PREFIX = "release-"
log = logging.getLogger(__name__)


class ReleaseMarker:
    """The file of one rule. A write error is reported as a fault, and is not raised."""

    def __init__(self, state_directory: Path, rule: Action, health: StorageHealth) -> None:
        self._path, self._health = state_directory / _compute_file_name(rule), health
        self.was_set_at_start = files.may_exist(self._path)
        self._is_synced = self.was_set_at_start

    def create_file(self) -> None:
        """Survives a crash of the process. It skips fsync, which would delay the press."""
        self._apply_change(self._touch_file)

    def sync_file(self) -> None:
        """Make the file survive a power loss too."""
        if not self._is_synced:
            self._is_synced = self._apply_change(
                partial(files.write_atomically, self._path, b"", files.PRIVATE_FILE_MODE)
            )

    def remove_file(self) -> None:
        if self._is_synced:
            self._apply_change(partial(files.remove_file, self._path))
        else:
            self._apply_change(partial(self._path.unlink, missing_ok=True))
        self._is_synced = False

    def _touch_file(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.touch(files.PRIVATE_FILE_MODE)

    def _apply_change(self, change: Callable[[], None]) -> bool:
        """Call `change`, and return whether it succeeded."""
        try:
            change()
        except OSError as error:
            self._health.report_fault(self, StorageError(f"{self._path}: cannot be saved: {error.strerror}"))
        except StorageError as error:
            self._health.report_fault(self, error)
        else:
            self._health.report_ok(self)
            return True
        return False


def remove_orphaned_markers(state_directory: Path, rules: Sequence[Action]) -> None:
    """Delete, with a warning, the markers whose release is not among `rules`."""
    file_names = set(map(_compute_file_name, rules))
    for path in state_directory.glob(f"{FILE_PREFIX}*"):
        if path.name not in file_names:
            log.warning(
                "a press from before the restart cannot be released: its action was changed or removed"
            )
            with suppress(StorageError):
                files.remove_file(path)


def _compute_file_name(rule: Action) -> str:
    """Only the fields that determine the release count, so tuning or reordering a rule keeps its name."""
    subject = rule.cue or rule.gesture or rule.turn or rule.rule
    identity = json.dumps([rule.expression, subject, rule.release_command, rule.release_webhook])
    return FILE_PREFIX + hashlib.sha256(identity.encode()).hexdigest()[:16]
