"""Messages, progress bars and per-input errors on standard error."""

import sys
from collections.abc import Iterable, Iterator

import click

from emosense.common.errors import EmosenseError

MAX_PROGRESS_UPDATES = 200


def print_stderr(text: str) -> None:
    click.echo(f"emosense: {text}", err=True)


def pluralize(count: int, noun: str) -> str:
    """Return `count` and `noun`, such as `1 file` or `1,200 files`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def track_progress[Item](items: Iterable[Item], length: int, label: str) -> Iterator[Item]:
    """Yield `items` while showing a progress bar, or only `label` if standard error is not a terminal."""
    update_interval = max(length // MAX_PROGRESS_UPDATES, 1)
    with click.progressbar(items, length, label, file=sys.stderr, update_min_steps=update_interval) as bar:
        yield from bar


class FailureLog:
    """Prints and records per-input errors, so that a command can process the other inputs and fail last."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    @property
    def count(self) -> int:
        return len(self.messages)

    def add(self, error: EmosenseError) -> None:
        self.messages.append(str(error))
        sys.stdout.flush()  # keeps the error in order with buffered results
        print_stderr(str(error))

    def raise_if_any(self) -> None:
        if self.count:
            raise EmosenseError(f"{pluralize(self.count, 'input')} failed")
