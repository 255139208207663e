"""The HTML document that encloses every report."""

from collections.abc import Iterable
from html import escape

# This identifies a report as emosense's own output, also one from an earlier release, so it must not change.
DOCUMENT_PREFIX = (
    '<!doctype html><html lang="en">\n'
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1"><title>'
)


def render_document(title: str, stylesheet: str, sections: Iterable[str]) -> str:
    """`title` is plain text, and `sections` are HTML."""
    head = f"{DOCUMENT_PREFIX}{escape(title)}</title><style>{stylesheet}</style>"
    return "\n".join([head, f"<h1>{escape(title)}</h1>", *sections, "</html>\n"])
