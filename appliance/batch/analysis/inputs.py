"""Expands path arguments into a list of input files."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from emosense.common.errors import EmosenseError
from emosense.common.validation import may_contain_credentials
from emosense.media.file_types import detect_media_type, walk_files


def format_path(path: str | os.PathLike[str]) -> str:
    """Return `path` as valid Unicode, with backslash escapes for bytes that are not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


class InputFile(NamedTuple):
    path: str
    is_explicit: bool  # given as an argument, so an unknown type is an error; in a directory it is skipped


def find_inputs(paths: Iterable[Path], on_error: Callable[[EmosenseError], None]) -> list[InputFile]:
    """Return the files in and under `paths`, and call `on_error` for each path that cannot be used."""
    inputs = []
    for path in paths:
        for entry in _expand_path(path):
            if isinstance(entry, EmosenseError):
                on_error(entry)
            else:
                inputs.append(entry)
    return inputs


def _expand_path(path: Path) -> Iterator[InputFile | EmosenseError]:
    try:
        mode = path.stat().st_mode
    except OSError as error:
        if may_contain_credentials(str(path)):  # so the message must not quote it
            yield EmosenseError("expected a file, got a URL; for a network camera, use `emosense run`")
        else:
            yield EmosenseError(f"{path}: {error.strerror}")
        return
    if stat.S_ISREG(mode):
        yield InputFile(str(path), is_explicit=True)
    elif not stat.S_ISDIR(mode):
        yield EmosenseError(f"{path}: not a file or directory; for a camera, use `emosense run`")
    else:
        has_output = False  # a media file, or an error
        for entry in walk_files(path):
            has_output = has_output or isinstance(entry, EmosenseError) or bool(detect_media_type(entry))
            yield entry if isinstance(entry, EmosenseError) else InputFile(str(entry), is_explicit=False)
        if not has_output:
            yield EmosenseError(f"{path}: contains no images or videos")
