"""Makes the state files private that an earlier release wrote, or that a user restored from a backup."""

import stat
from contextlib import suppress
from pathlib import Path

# Only these, since the user chooses the state directory, and it may hold other files.
STATE_FILE_PATTERNS = (
    "settings.json*",
    "rules.json*",
    "zones.*json*",
    "outbox.*",
    "totals.db*",
    "pause*",
    "taught/*/*",
)


def restrict_state_files(state_directory: Path) -> None:
    """Remove the permissions of the group and of others. A file that has none is not written."""
    for pattern in STATE_FILE_PATTERNS:
        for path in state_directory.glob(pattern):
            with suppress(OSError):  # a read-only file system, or one without permissions
                mode = path.lstat().st_mode
                if stat.S_ISREG(mode) and mode & (stat.S_IRWXG | stat.S_IRWXO):
                    path.chmod(mode & stat.S_IRWXU)
