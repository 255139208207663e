"""Replaces generated tables in a Markdown file. Each follows a marker line `<!-- table: NAME -->`."""

import re
from pathlib import Path

from emosense.common.errors import EmosenseError, UsageError
from emosense.common.files import write_atomically


def find_table(path: Path, name: str) -> re.Match[str]:
    """Return the match of the table `name` in the file `path`. It is empty if only the marker exists."""
    try:
        text = path.read_text("utf-8")
    except (OSError, UnicodeError) as error:
        raise EmosenseError(f"{path}: cannot be read ({error})") from error
    if not (match := re.search(rf"(?<=<!-- table: {name} -->\n)(\|.*\n)*", text)):
        raise UsageError(f"{path} has no marker line <!-- table: {name} -->")
    return match


def replace_table(path: Path, name: str, lines: list[str], *, merge: bool) -> None:
    """With `merge`, each of `lines` replaces the row with the same first cell, and other rows are kept."""
    match = find_table(path, name)
    if merge:
        lines = list({line.split("|")[1]: line for line in match[0].splitlines() + lines}.values())
    before, after = match.string[: match.start()], match.string[match.end() :]
    write_atomically(path, "".join([before, *(f"{line}\n" for line in lines), after]).encode())
