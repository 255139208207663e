"""The options shared by the commands that read files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from emosense.media.image_reader import configure_pillow

configure_pillow()  # on import, so that it applies to every command that reads images


class NonEmptyPath(click.Path):
    """Rejects an empty string, as from an unset shell variable, which `Path` converts to `.`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "":
            self.fail("the path is empty; use . for the working directory", param, ctx)
        return super().convert(value, param, ctx)


# Click does not check that the path exists, because the file's reader gives a more specific error.
UNCHECKED_PATH = NonEmptyPath(path_type=Path, readable=False)


def _parse_labels(_context: click.Context, _option: click.Parameter, text: str) -> list[str]:
    return [label for label in text.split(",") if label.strip()]


def _parse_key_values(
    _context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str]:
    if malformed := [pair for pair in pairs if "=" not in pair]:
        raise click.BadParameter(f"expected KEY=VALUE, got {malformed[0]!r}")
    return {key.strip(): value.strip() for key, _, value in (pair.partition("=") for pair in pairs)}


cropped_option = click.option("--cropped", is_flag=True, help="Each image is one face crop.")
force_option = click.option(
    "--force", is_flag=True, help="Overwrite an image, a video, or a file that emosense did not write."
)
images_option = click.option(
    "--images",
    "image_directory",
    type=UNCHECKED_PATH,
    metavar="DIRECTORY",
    help="Where a table's images are (default: beside it).",
)
jobs_option = click.option(
    "--jobs",
    type=click.IntRange(0, 256),
    default=0,
    metavar="N",
    help="Processes to use (default: one per core).",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
labels_option = click.option(
    "--labels", default="", metavar="A,B,...", callback=_parse_labels, help="Use only these labels."
)
method_parameters_option = click.option(
    "-o",
    "--option",
    "method_options",
    multiple=True,
    callback=_parse_key_values,
    metavar="KEY=VALUE",
    help="One of the method's options.",
)
report_option = click.option(
    "--report", "report_path", type=UNCHECKED_PATH, metavar="FILE", help="Also write it as HTML, with plots."
)
seed_option = click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    metavar="N",
    help="Equal seeds give equal results.",
)
split_option = click.option(
    "--part",
    "split",
    type=click.Choice(["train", "valid", "test", "all"]),
    help="The split to use, if the dataset has splits.",
)


def add_evaluation_options(callback: Callable[..., None]) -> Callable[..., None]:
    """Add the options for loading a labelled dataset and reporting on it."""
    options_in_help_order = (
        json_option,
        report_option,
        force_option,
        cropped_option,
        images_option,
        labels_option,
        split_option,
        jobs_option,
    )
    for add_option in reversed(options_in_help_order):
        callback = add_option(callback)
    return callback
