"""Datasets described by CSV tables: FER2013, FER+, Roboflow exports, AffectNet and plain file lists."""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np

from emosense.appliance.batch.console import FailureLog, pluralize
from emosense.appliance.batch.datasets.items import DatasetItem, Pixels, parse_split_name
from emosense.appliance.batch.datasets.raf_affectnet import (
    AFFECTNET_CODES,
    AFFECTNET_UNLABELLED_CODES,
    RAF_LABEL_FILE,
    read_raf_db,
)
from emosense.common.errors import EmosenseError
from emosense.media.file_types import read_header
from emosense.models.classification.label_aliases import normalize_label
from emosense.models.classification.labels import LABELS

Row = dict[str, str]

FER2013_FILE = "fer2013.csv"
FERPLUS_FILE = "fer2013new.csv"
FERPLUS_SPLIT_FILE = "label.csv"
VOTES_FILE = "votes.csv"
ROBOFLOW_FILE = "_classes.csv"  # every column but the first is a label, with the value 0 or 1
FER_CODES = dict(
    zip("0123456", ("anger", "disgust", "fear", "happy", "sad", "surprise", "neutral"), strict=True)
)
FERPLUS_DIRECTORIES = {"train": "FER2013Train", "valid": "FER2013Valid", "test": "FER2013Test"}
NON_LABEL_COLUMNS = ("unknown", "not_a_face")
FERPLUS_SPLIT_COLUMNS = ["file", "box", *LABELS, *NON_LABEL_COLUMNS]  # label.csv has no header
COLUMN_ALIASES = {"image_name": "file", "filename": "file", "image": "file", "path": "file"}
COLUMN_ALIASES |= {"emotion": "label", "expression": "label", "nf": "not_a_face", "split": "usage"}
COLUMN_ALIASES |= {"subdirectory_filepath": "file"}
AFFECTNET_BOX_COLUMNS = ("face_x", "face_y", "face_width", "face_height")
AFFECTNET_IMAGE_DIRECTORY = "Manually_Annotated_Images"
# Glob patterns for a directory's tables. The first group with a match is used.
TABLE_PATTERNS = (
    (VOTES_FILE,),
    (FERPLUS_FILE,),
    (FER2013_FILE,),
    (f"FER2013*/{FERPLUS_SPLIT_FILE}",),
    (ROBOFLOW_FILE, f"*/{ROBOFLOW_FILE}"),
    (f"EmoLabel/{RAF_LABEL_FILE}",),
    (f"basic/EmoLabel/{RAF_LABEL_FILE}",),
)
AFFECTNET_TABLE_PATTERNS = ("training.csv", "validation.csv", "Manually_Annotated_file_lists/*.csv")
MAX_CROP_SIZE_PIXELS = 128  # a vote table whose first image is no larger is assumed to list face crops
MAX_HEADER_LINE = 10  # title lines may precede the header


def find_tables(directory: Path) -> list[Path]:
    """Return the tables that describe `directory`. If it has none, descend into its only subdirectory."""
    for patterns in TABLE_PATTERNS:
        matches = (path for pattern in patterns for path in directory.glob(pattern))
        if tables := sorted(filter(Path.is_file, matches)):
            return tables
    candidates = (path for pattern in AFFECTNET_TABLE_PATTERNS for path in directory.glob(pattern))
    if tables := sorted(path for path in candidates if b"subDirectory_filePath" in read_header(path)):
        return tables
    subdirectories = [path for path in directory.glob("[!._]*") if path.is_dir() and not path.is_symlink()]
    return find_tables(subdirectories[0]) if len(subdirectories) == 1 else []


def read_table(path: Path, failures: FailureLog, image_directory: Path | None = None) -> list[DatasetItem]:
    """Return the items of the table `path`, and add its invalid rows to `failures`.

    File names are relative to `image_directory`, which defaults to the table's directory.
    """
    if path.name == RAF_LABEL_FILE:
        return list(read_raf_db(path, image_directory))
    affectnet_roots = (parent / AFFECTNET_IMAGE_DIRECTORY for parent in (path.parent, path.parent.parent))
    root = image_directory or next(filter(Path.is_dir, affectnet_roots), path.parent)
    # FER+ has votes but no pixels: its row n describes row n of FER2013.
    fer2013_path = path.with_name(FER2013_FILE)
    fer2013_pixels = (
        (row.get("pixels", "") for _, row in _read_rows(fer2013_path)) if fer2013_path.is_file() else None
    )
    items, row_errors = [], []
    for line_number, row in _read_rows(path):
        is_ferplus = {"usage", *NON_LABEL_COLUMNS} <= row.keys()
        pixel_text = row.get("pixels", next(fer2013_pixels, "") if is_ferplus and fer2013_pixels else None)
        if is_ferplus and row.get("file") == "":
            continue  # FER+ marks a removed image with an empty file name
        try:
            if pixel_text is not None:
                source: Path | Pixels = _parse_pixels(pixel_text)
            elif not row["file"]:
                raise ValueError("the file name is empty")
            elif is_ferplus:
                source = _find_ferplus_image(root, path, row)
            else:
                source = root / row["file"].replace("\\", "/")
            if item := _parse_item(path, row, source):
                items.append(item._replace(annotation_files=(path, fer2013_path) if is_ferplus else (path,)))
        except ValueError as error:
            row_errors.append((line_number, str(error)))
    _report_row_errors(path, row_errors, failures)
    is_vote_table = path.name != ROBOFLOW_FILE and items and items[0].vote_fractions
    if is_vote_table and not items[0].cropped and _is_crop_sized(items[0]):
        return [item._replace(cropped=True) for item in items]
    return items


def _is_crop_sized(item: DatasetItem) -> bool:
    with suppress(EmosenseError):
        return bool(max(item.read_pixels().shape) <= MAX_CROP_SIZE_PIXELS)
    return False


def _report_row_errors(path: Path, row_errors: list[tuple[int, str]], failures: FailureLog) -> None:
    """Add one failure per group of messages that differ only in numbers and quoted cells."""
    errors_by_cause = defaultdict(list)
    for line_number, message in row_errors:
        errors_by_cause[re.sub(r"\d+|'.*'", "", message)].append((line_number, message))
    for (line_number, message), *others in errors_by_cause.values():
        suffix = f" (and {pluralize(len(others), 'more row')} like it)" if others else ""
        failures.add(EmosenseError(f"{path}, line {line_number}: {message}{suffix}"))


def _read_rows(path: Path) -> Iterator[tuple[int, Row]]:
    """Yield (line number, cells by canonical column name) for each non-empty data row."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            first_lines = list(islice(file, MAX_HEADER_LINE))
            data_offset, delimiter, columns = _parse_header(path, first_lines)
            lines = chain(first_lines[data_offset:], file)
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            for cells in reader:
                cells = [cell.strip() for cell in cells]
                if any(cells):
                    row = dict(zip(columns, cells + [""] * len(columns), strict=False))
                    yield data_offset + reader.line_num, row
    except OSError as error:
        raise EmosenseError(f"{path}: {error.strerror}") from error
    except UnicodeError as error:
        raise EmosenseError(f"{path}: expected a directory, or a CSV table in UTF-8") from error
    except csv.Error as error:
        raise EmosenseError(f"{path}: {error}") from error


def _parse_header(path: Path, first_lines: list[str]) -> tuple[int, str, list[str]]:
    """Return the number of lines before the data, the delimiter, and the canonical column names."""
    for line_number, line in enumerate(first_lines, 1):
        for delimiter in ",;\t":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [re.sub(r"[\s-]+", "_", normalize_label(cell).casefold()) for cell in cells]
            columns = [COLUMN_ALIASES.get(name, name) for name in names]
            if path.name == ROBOFLOW_FILE and columns[:1] == ["file"] and len(columns) > 1:
                return line_number, delimiter, ["file", *map(normalize_label, cells[1:])]
            if {"file", "pixels"} & set(columns) and {"label", *LABELS} & set(columns):
                return line_number, delimiter, columns
    if path.name == FERPLUS_SPLIT_FILE:
        return 0, ",", FERPLUS_SPLIT_COLUMNS
    raise EmosenseError(
        f"{path}: the header needs `file` or `pixels`, and `label` or one column of votes per label"
    )


def _parse_pixels(text: str) -> Pixels:
    try:
        values = np.fromstring(text, np.int32, sep=" ")
    except ValueError:
        raise ValueError("the pixels are not integers") from None
    size = math.isqrt(len(values))
    if size < 8 or size * size != len(values) or values.min() < 0 or values.max() > 255:
        raise ValueError(f"{len(values)} values are not a square of pixels from 0 to 255")
    return values.astype(np.uint8).reshape(size, size)


def _find_ferplus_image(root: Path, table_path: Path, row: Row) -> Path:
    split_directory = FERPLUS_DIRECTORIES.get(parse_split_name(row["usage"]) or "", "")
    for base in (root, root / "data"):
        if (image_path := base / split_directory / row["file"]).is_file():
            return image_path
    raise EmosenseError(
        f"{table_path}: FER+ contains only votes; put {FER2013_FILE}, which has the pixels, beside it"
    )


def _parse_item(table_path: Path, row: Row, source: Path | Pixels) -> DatasetItem | None:
    """Return None if the row has no votes, or if its top vote or its code is not an expression."""
    if row.get("usage"):
        split = parse_split_name(row["usage"])
    else:
        directory_name = source.parent.name if isinstance(source, Path) else ""
        split = parse_split_name(directory_name) or parse_split_name(table_path.stem)
    item = DatasetItem(source, "", row.get("person") or None, split)
    if table_path.name == ROBOFLOW_FILE:
        columns = [name for name in row if name.casefold() not in ("file", "unlabeled")]
    elif "label" in row:
        return _apply_label_column(item, row)
    else:
        columns = [name for name in (*LABELS, *NON_LABEL_COLUMNS) if name in row]
    votes = {name: _parse_count(name, row[name]) for name in columns}
    label = max(votes, key=votes.__getitem__)
    if label in NON_LABEL_COLUMNS or not votes[label]:
        return None
    label_votes = {name: count for name, count in votes.items() if count and name not in NON_LABEL_COLUMNS}
    total = sum(label_votes.values())
    is_tied = list(votes.values()).count(votes[label]) > 1
    return item._replace(
        label=label,
        vote_fractions={name: count / total for name, count in label_votes.items()},
        is_scorable=not is_tied and not _parse_count("copy_of_train", row.get("copy_of_train", "")),
        cropped="pixels" in row or set(NON_LABEL_COLUMNS) <= row.keys(),  # these columns identify FER+
    )


def _apply_label_column(item: DatasetItem, row: Row) -> DatasetItem | None:
    label = row["label"]
    if set(AFFECTNET_BOX_COLUMNS) <= row.keys() and label.isdigit():
        if label in AFFECTNET_UNLABELLED_CODES:
            return None
        if label not in AFFECTNET_CODES:
            raise ValueError(f"expected an AffectNet code from 0 to 10, got {label[:20]!r}")
        x, y, width, height = (round(_parse_count(name, row[name])) for name in AFFECTNET_BOX_COLUMNS)
        return item._replace(label=AFFECTNET_CODES[label], box=(x, y, width, height))
    if not label:
        raise ValueError("the label is empty")
    label = FER_CODES.get(label, label) if "pixels" in row else label
    return item._replace(label=normalize_label(label), cropped="pixels" in row)


def _parse_count(column: str, cell: str) -> float:
    """Return 0 for an empty cell."""
    with suppress(ValueError):
        if 0 <= (count := float(cell or 0)) < math.inf:
            return count
    raise ValueError(f"{column} must be a non-negative number, got {cell[:20]!r}")
