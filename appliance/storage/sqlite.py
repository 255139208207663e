"""SQLite transactions that are atomic and durable across a power loss."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from emosense.common.errors import StorageError
from emosense.common.files import PRIVATE_FILE_MODE, quarantine_corrupt_file


@contextmanager
def open_transaction(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a connection, and commit if the block succeeds.

    If the database is corrupt or the block fails to decode it, quarantine it and raise CorruptFileError.
    Raise StorageError for an I/O error.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.touch(PRIVATE_FILE_MODE)  # SQLite gives the journal the database's mode
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.execute("PRAGMA synchronous = EXTRA")  # also syncs the removal of the journal
            database.execute("PRAGMA secure_delete = ON")
            database.execute("BEGIN")
            yield database
            database.execute("COMMIT")
    except (OSError, sqlite3.OperationalError) as error:
        raise StorageError(f"{path}: cannot be saved or read: {error}") from error
    except (sqlite3.DatabaseError, ValueError, TypeError, msgspec.DecodeError) as error:
        raise quarantine_corrupt_file(path, error) from error


def is_initialized(database: sqlite3.Connection, *supported_versions: int) -> bool:
    """Return False if the first transaction never committed. Raise ValueError for another format version."""
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version not in (0, *supported_versions):
        raise ValueError(f"format version is {version}, expected {' or '.join(map(str, supported_versions))}")
    return bool(version)
