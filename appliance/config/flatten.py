"""Converts between nested settings (one table per section) and flat ones (keyed by "section.key")."""

from collections.abc import Iterable
from typing import Any

Table = dict[str, Any]


def flatten_settings(tables: Iterable[Table]) -> Table:
    """Return the values of nested `tables`, keyed by "section.key". Later tables override earlier ones."""
    values: Table = {}
    for table in tables:
        for name, entry in table.items():
            if isinstance(entry, dict):
                values |= {f"{name}.{key}": value for key, value in entry.items()}
            else:
                values[name] = entry
    return values


def unflatten_settings(values: Table) -> Table:
    """Return `values`, which are keyed by "section.key", as one table per section."""
    table: Table = {}
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        (table.setdefault(section, {}) if section else table)[name] = value
    return table
