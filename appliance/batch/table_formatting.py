"""Formats tables of strings as plain text, Markdown or HTML."""

from collections.abc import Iterable, Sequence
from html import escape

Table = list[list[str]]  # the first row holds the column headings, and the first column the row names


def format_percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f} %"


def _get_column_widths(table: Table) -> list[int]:
    return [max(map(len, column)) for column in zip(*table, strict=True)]


def format_text_table(table: Table) -> str:
    """Return `table` with its first column left-aligned and the others right-aligned."""
    first_width, *widths = _get_column_widths(table)
    return "\n".join(
        "  ".join([row[0].ljust(first_width), *map(str.rjust, row[1:], widths)]) for row in table
    )


def iter_markdown_lines(rows: Iterable[Sequence[str]]) -> Iterable[str]:
    """Yield the lines lazily, because computing one row of an experiment can take minutes."""
    for index, row in enumerate(rows):
        yield f"| {' | '.join(row)} |"
        if index == 0:
            yield f"|{' --- |' * len(row)}"


def format_padded_markdown(table: Table) -> list[str]:
    """Return Markdown lines with the cells padded, so that the columns align in a terminal."""
    widths = _get_column_widths(table)
    headings, _, *body = iter_markdown_lines(list(map(str.ljust, row, widths)) for row in table)
    return [headings, "|" + "".join(f" {'-' * width} |" for width in widths), *body]


def format_html_table(table: Table) -> str:
    def format_row(tag: str, row: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"

    body = "".join(format_row("td", row) for row in table[1:])
    return f"<table>{format_row('th', table[0])}{body}</table>"
