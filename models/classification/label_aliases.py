"""Normalization and ordering of the label names in datasets and user input."""

import re
import unicodedata
from collections.abc import Iterable

from emosense.models.classification.labels import ABSENT, JOINERS, LABELS, UNSURE

_ALIASES = {
    "neutral": "neutrality",
    "happy": "happiness joy joyful",
    "surprise": "surprised suprise suprised",
    "sad": "sadness",
    "anger": "angry",
    "disgust": "disgusted",
    "fear": "fearful afraid scared",
    "contempt": "contemptuous",
}
_LABEL_BY_ALIAS = {alias: label for label in LABELS for alias in (label, *_ALIASES[label].split())}
# Joiners that lack a non-ASCII character before them, or after them.
_STRAY_JOINERS = re.compile(rf"(?<![^\0-\x7f])[{JOINERS}]+|[{JOINERS}]+(?![^\0-\x7f{JOINERS}])")


def normalize_label(name: str, known_labels: Iterable[str] = ()) -> str:
    """Return the standard label for a `name` such as `Happy`, `happiness` or `3_happy`.

    Otherwise return its case-insensitive match in `known_labels` or the reserved states (which
    `check_labels` rejects), or else `name` stripped and in NFC form. Unicode spaces become U+0020, and
    invisible format characters are removed, except for a joiner between two non-ASCII characters.
    """
    replacements = {"Zs": " ", "Cf": ""}  # by Unicode category
    name = "".join(
        character if character in JOINERS else replacements.get(unicodedata.category(character), character)
        for character in name
    )
    name = unicodedata.normalize("NFC", _STRAY_JOINERS.sub("", name)).strip()
    standard = _LABEL_BY_ALIAS.get(re.sub(r"^\d+[ ._-]+", "", name).casefold())
    candidates = (*known_labels, ABSENT, UNSURE)
    return standard or next((label for label in candidates if label.casefold() == name.casefold()), name)


def sort_labels(labels: set[str]) -> list[str]:
    """Return the standard labels in the order of LABELS, then the others alphabetically."""
    return [label for label in LABELS if label in labels] + sorted(labels - set(LABELS))
