"""The overwrite policy for the output files of all commands.

An input is never overwritten. A table, a report or a model may overwrite one that emosense wrote. Any other
file, including every image and video, is overwritten only with --force.
"""

import csv
import os
import zipfile
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Literal

from emosense.appliance.batch.analysis.rows import STDOUT_PATH, is_own_header
from emosense.appliance.batch.reports.document import DOCUMENT_PREFIX
from emosense.common.errors import StorageError, UsageError
from emosense.media.file_types import detect_media_type, read_header, walk_files

OutputType = Literal["table", "report", "model", "image", "video"]
MAX_TABLE_HEADER_BYTES = 1 << 16  # enough for two columns for each of 100 labels


def _get_file_id(path: Path) -> tuple[int, int] | None:
    """Return (device, inode), which is equal for all hard and symbolic links to a file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _is_replaceable(path: Path, output_type: OutputType) -> bool:
    """Return whether `path` is a table, a report or a model that emosense wrote, and of `output_type`."""
    if detect_media_type(path):
        return False
    if output_type == "model" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return "model.json" in archive.namelist()
    header = read_header(path)  # raises if the file is unreadable
    if output_type == "table":
        with path.open("rb") as file:
            lines = file.readline(MAX_TABLE_HEADER_BYTES).decode(errors="replace").splitlines()
        return is_own_header(next(csv.reader(lines[:1])))
    return output_type == "report" and header.startswith(DOCUMENT_PREFIX.encode())


class OutputPathValidator:
    def __init__(self, input_paths: Iterable[Path], *, force: bool = False) -> None:
        """A directory in `input_paths` protects the images and videos under it."""
        self._input_paths, self._force = input_paths, force
        self._reserved_paths: set[str] = set()

    def reserve_path(self, path: Path, output_type: OutputType, option: str) -> None:
        """Raise unless `path` may be written. Call it before processing; `option` is named in the error."""
        is_stdout = output_type == "table" and path == STDOUT_PATH
        if (real_path := "-" if is_stdout else os.path.realpath(path)) in self._reserved_paths:
            raise UsageError(f"{option}: two outputs would both be written to {path}")
        self._reserved_paths.add(real_path)
        if is_stdout:
            return
        if path.is_dir():
            raise UsageError(f"{option} {path}: expected a file path, got a directory")
        if not path.exists():
            ancestor = next(parent for parent in path.absolute().parents if parent.exists())
            if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
                raise StorageError(f"{path}: cannot be saved: {ancestor} is not a writable directory")
        elif path.is_file():
            self._validate_overwrite(path, output_type, option)

    def _validate_overwrite(self, path: Path, output_type: OutputType, option: str) -> None:
        if _get_file_id(path) in self._input_file_ids:
            raise UsageError(f"{option} would overwrite {path}, which this command reads; use another path")
        if not (self._force or not path.stat().st_size or _is_replaceable(path, output_type)):
            media_type = detect_media_type(path)
            description = _add_article(media_type or output_type)
            description = description if media_type else f"not {description} that emosense wrote"
            raise UsageError(
                f"{option} would overwrite {path}, which is {description}; use another path, or add --force"
            )

    @cached_property
    def _input_file_ids(self) -> set[tuple[int, int] | None]:
        files = []
        for path in self._input_paths:
            files += (
                [entry for entry in walk_files(path) if isinstance(entry, Path) and detect_media_type(entry)]
                if path.is_dir()
                else [path]
            )
        return set(map(_get_file_id, files))


def _add_article(output_type: OutputType) -> str:
    return "an image" if output_type == "image" else f"a {output_type}"
