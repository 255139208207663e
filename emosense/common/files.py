"""The state directory, and file operations that are safe against power loss and a full disk."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import BinaryIO

import msgspec

from emosense.common.errors import CorruptFileError, StorageError

SERVICE_STATE_DIRECTORY = Path("/var/lib/emosense")
PRIVATE_FILE_MODE = 0o600  # of every file in the state directory


def can_use_system_service() -> bool:
    """Return False if RUNTIME_DIRECTORY or STATE_DIRECTORY selects a separate sensor instance."""
    return not {"RUNTIME_DIRECTORY", "STATE_DIRECTORY"} & os.environ.keys()


def get_state_directory(*, prefer_service: bool = False) -> Path:
    """Return the state directory of a daemon started with this environment. It may not exist yet.

    With `prefer_service`, return SERVICE_STATE_DIRECTORY instead if it exists and the environment does not
    select a separate instance.
    """
    if prefer_service and can_use_system_service() and SERVICE_STATE_DIRECTORY.is_dir():
        return SERVICE_STATE_DIRECTORY
    if directories := os.environ.get("STATE_DIRECTORY"):
        return Path(directories.split(":")[0])
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "emosense"


@contextmanager
def open_atomic(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Yield a temporary file that atomically replaces `path` if the block exits without an exception.

    Parent directories are created, the umask applies to `mode`, and a symbolic link is followed.
    """
    target_path = Path(os.path.realpath(path))
    temporary_path = target_path.with_name(f".{os.urandom(6).hex()}.part")
    try:
        if path.exists() and not path.is_file():  # a pipe or a device has no contents to preserve
            with path.open("wb") as stream:
                yield stream
            return
        target_path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        try:
            with os.fdopen(descriptor, "wb") as file:
                yield file
                file.flush()
                os.fsync(descriptor)
                temporary_path.replace(target_path)
                # FAT stores the first cluster and size in the directory entry, which a rename does not flush.
                os.fsync(descriptor)
        finally:
            temporary_path.unlink(missing_ok=True)
        _sync_directory(target_path.parent)
    except BrokenPipeError:
        raise  # the reader closed the pipe, which is not a storage failure
    except OSError as error:
        raise StorageError(f"{path}: cannot be saved: {error.strerror}") from error


def write_atomically(path: Path, contents: bytes, mode: int = 0o666) -> None:
    """Write `contents` so that `path` is always either the old file or the complete new one."""
    with open_atomic(path, mode) as file:
        file.write(contents)


def load_json[T](path: Path, value_type: type[T]) -> T | None:
    """Return `path` decoded as `value_type`, or None if it does not exist.

    If it cannot be decoded, quarantine it and raise CorruptFileError.
    """
    try:
        return msgspec.json.decode(path.read_bytes(), type=value_type)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise StorageError(f"{path}: {error.strerror}") from error
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise quarantine_corrupt_file(path, error) from error


def remove_file(path: Path) -> None:
    """Delete `path` if it exists, and sync its directory so that the deletion survives power loss."""
    try:
        path.unlink()
        _sync_directory(path.parent)
    except FileNotFoundError:
        pass
    except OSError as error:
        raise StorageError(f"{path}: cannot be removed: {error.strerror}") from error


def remove_temporary_files(directory: Path) -> None:
    """Delete files left under `directory` by interrupted `open_atomic` calls. None may be in progress."""
    for temporary_path in directory.rglob(f".{'[0-9a-f]' * 12}.part"):
        remove_file(temporary_path)


def remove_directory(directory: Path) -> None:
    """Delete `directory` recursively if it exists, and sync its parent."""
    try:
        if may_exist(directory):
            shutil.rmtree(directory)
            _sync_directory(directory.parent)
    except OSError as error:
        raise StorageError(f"{directory}: cannot be removed: {error.strerror}") from error


def quarantine_file(path: Path) -> Path:
    """Rename `path` to the first unused `NAME.damaged-N`, so that it is not overwritten. Return that path."""
    candidates = (path.with_name(f"{path.name}.damaged-{number}") for number in count(1))
    try:
        return path.rename(next(candidate for candidate in candidates if not candidate.exists()))
    except OSError as error:
        raise StorageError(f"{path}: corrupt, and cannot be quarantined: {error.strerror}") from error


def quarantine_corrupt_file(path: Path, cause: Exception) -> CorruptFileError:
    """Quarantine `path`, and return the error to raise, which names `cause` and the new file name."""
    return CorruptFileError(f"{path} is corrupt ({cause}); quarantined as {quarantine_file(path).name}")


def list_quarantined_files(path: Path) -> list[Path]:
    """Return the files that `quarantine_file(path)` has created, sorted by name."""
    return sorted(path.parent.glob(f"{path.name}.damaged-*"))


def may_exist(path: Path) -> bool:
    """Return True if `path` exists, or if an error such as EACCES prevents the check."""
    try:
        path.lstat()
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
    return True


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
