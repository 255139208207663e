"""The pause state on disk.

Each flag is the existence of an empty file: it needs no free block, and corruption cannot resume the sensor.
"""

from pathlib import Path
from typing import NamedTuple, Self

from emosense.common import files


class PauseState(NamedTuple):
    is_paused: bool = False
    is_published: bool = False  # whether the broker has acknowledged the state message of this pause
    # Not stored. Incremented by each pause and resume, to detect a late acknowledgement of an earlier pause.
    revision: int = 0

    def with_paused(self, is_paused: bool) -> Self:
        return self._replace(is_paused=is_paused, is_published=False, revision=self.revision + 1)


class PauseStore:
    def __init__(self, state_directory: Path) -> None:
        self._paused_path = state_directory / "paused"
        self._published_path = state_directory / "pause-published"
        self._exists = {
            self._paused_path: files.may_exist(self._paused_path),
            self._published_path: self._published_path.exists(),
        }
        self.state = PauseState(self._exists[self._paused_path], all(self._exists.values()))

    def flush(self) -> None:
        """Write the flags of `state` that differ from the disk. Raises StorageError; it can be retried."""
        # In this order, a power loss cannot leave a new pause with the published flag of an earlier one.
        if not self.state.is_published:
            self._write_flag(self._published_path, False)
        self._write_flag(self._paused_path, self.state.is_paused)
        self._write_flag(self._published_path, self.state.is_published)

    def _write_flag(self, path: Path, value: bool) -> None:
        if value == self._exists[path]:
            return
        if value:
            files.write_atomically(path, b"", files.PRIVATE_FILE_MODE)
        else:
            files.remove_file(path)
        self._exists[path] = value
