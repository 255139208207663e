"""Detects a dataset's layout, and lists its items for one split and a subset of its labels."""

import os
from collections.abc import Sequence
from pathlib import Path

from emosense.appliance.batch.console import FailureLog, pluralize, print_stderr
from emosense.appliance.batch.datasets.csv_layouts import VOTES_FILE, find_tables, read_table
from emosense.appliance.batch.datasets.directory_layouts import read_directory
from emosense.appliance.batch.datasets.items import DatasetItem, parse_split_name
from emosense.common.errors import EmosenseError, UsageError
from emosense.models.classification.label_aliases import normalize_label, sort_labels

# The default splits, in order of preference.
TRAINING_SPLITS = ("train",)
SCORING_SPLITS = ("test", "valid", "train")


def find_items(
    path: Path,
    failures: FailureLog,
    *,
    scoring: bool = False,
    split: str | None = None,
    clips: bool = False,
    labels: Sequence[str] = (),
    image_directory: Path | None = None,
) -> list[DatasetItem]:
    """Return the items of the dataset at `path`, for training or, with `scoring`, for evaluation.

    `split` defaults to the one intended for that purpose, and `labels` to all labels. With `clips`, an item
    is a video or a sequence of frames. `image_directory` is the base of the file names in a table.
    """
    if not path.exists():
        raise EmosenseError(f"{path}: no such file or directory")
    if not path.is_dir():
        items = read_table(path, failures, image_directory)
    elif tables := find_tables(path):
        items = [item for table in tables for item in read_table(table, failures, image_directory)]
    elif parse_split_name(path.name) and (path.parent / VOTES_FILE).is_file():
        items = read_table(path.parent / VOTES_FILE, failures, image_directory)
        split = parse_split_name(path.name)
    else:
        items = read_directory(path, clips, failures)
    items = [item for item in _select_split(path, items, split, scoring) if item.is_scorable or not scoring]
    if not items:
        raise EmosenseError(f"{path}: no labelled images; expected a subdirectory of images for each label")
    items = _drop_missing_images(items, failures)
    items = normalize_labels(items, [item.label for item in items])
    return _select_labels(path, items, labels) if labels else items


def list_dataset_files(path: Path, items: Sequence[DatasetItem]) -> list[Path]:
    """Return `path` and every file that `items` are read from, without duplicates."""
    return list(dict.fromkeys([path, *(file for item in items for file in item.files)]))


def _drop_missing_images(items: list[DatasetItem], failures: FailureLog) -> list[DatasetItem]:
    """Drop the items whose annotation names a missing file, and add one failure for all of them."""
    present: list[DatasetItem] = []
    missing: list[DatasetItem] = []
    for item in items:
        is_missing = (
            item.annotation_files and isinstance(item.source, Path) and not os.path.lexists(item.source)
        )
        (missing if is_missing else present).append(item)
    if not missing:
        return items
    table_path, first_name = missing[0].annotation_files[0], missing[0].name
    if not present:
        raise EmosenseError(
            f"{table_path}: none of its images exists; the first was expected at {first_name}. "
            "Specify their directory with --images"
        )
    failures.add(
        EmosenseError(f"{table_path}: {pluralize(len(missing), 'image')} not found, such as {first_name}")
    )
    return present


def normalize_labels(items: list[DatasetItem], labels: Sequence[str]) -> list[DatasetItem]:
    """Return `items` with each label replaced by its first case-insensitive match in `labels`, if any."""
    normalized = {label: normalize_label(label, labels) for label in {item.label for item in items}}
    return [item._replace(label=normalized[item.label]) for item in items]


def _select_split(
    path: Path, items: list[DatasetItem], split: str | None, scoring: bool
) -> list[DatasetItem]:
    """The messages call a split a "part", as the option --part does."""
    splits = {item.split for item in items if item.split}
    if split and split != "all" and split not in splits:
        raise UsageError(f"{path} has no {split} part; it has {', '.join(sorted(splits)) or 'no parts'}")
    defaults = SCORING_SPLITS if scoring else TRAINING_SPLITS
    split = split or next((name for name in defaults if name in splits), "all")
    selected = [item for item in items if split in (item.split, "all")]
    if len(selected) < len(items):
        print_stderr(f"using the {split} part of {path}")
    return selected


def _select_labels(path: Path, items: list[DatasetItem], labels: Sequence[str]) -> list[DatasetItem]:
    available = {item.label.casefold(): item.label for item in items}
    requested = {normalize_label(label).casefold() for label in labels}
    if missing := sorted(requested - available.keys()):
        names = ", ".join(sort_labels(set(available.values())))
        raise UsageError(
            f"{path} has no {', '.join(missing)}; its {pluralize(len(available), 'label')}: {names}"
        )
    return [item for item in items if item.label.casefold() in requested]
