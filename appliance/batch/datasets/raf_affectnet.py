"""RAF-DB and AffectNet, whose labels are numeric codes in separate annotation files."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from emosense.appliance.batch.datasets.items import DatasetItem, parse_split_name
from emosense.common.errors import EmosenseError

RAF_LABEL_FILE = "list_patition_label.txt"  # misspelt in the distribution
RAF_IMAGE_PATTERN = re.compile(r"(train|test)_\d+(_aligned)?\.")
RAF_CODES = dict(
    zip("1234567", ("surprise", "fear", "disgust", "happy", "sad", "anger", "neutral"), strict=True)
)
AFFECTNET_CODES = dict(
    zip(
        "01234567",
        ("neutral", "happy", "sad", "surprise", "fear", "disgust", "anger", "contempt"),
        strict=True,
    )
)
AFFECTNET_UNLABELLED_CODES = ("8", "9", "10")  # none, uncertain, not a face


def read_raf_db(path: Path, image_directory: Path | None) -> Iterator[DatasetItem]:
    """Yield the items of the label file `path`: the aligned crops if they exist, else the original images."""
    root = path.parent.parent / "Image"
    directory = image_directory or (root / "aligned" if (root / "aligned").is_dir() else root / "original")
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise EmosenseError(f"{path}: cannot be read ({error})") from error
    for line_number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        name, _, code = line.strip().rpartition(" ")
        if code not in RAF_CODES:
            raise EmosenseError(
                f"{path}, line {line_number}: expected a RAF-DB basic label from 1 to 7, got {code[:20]!r}"
            )
        original_path = directory / name.strip()
        aligned_path = original_path.with_stem(f"{original_path.stem}_aligned")
        cropped = directory.name == "aligned" or aligned_path.exists()
        yield DatasetItem(
            aligned_path if cropped else original_path,
            RAF_CODES[code],
            split=parse_split_name(name.partition("_")[0]),
            cropped=cropped,
            annotation_files=(path,),
        )


def read_affectnet_crops(annotation_paths: list[Path]) -> Iterator[DatasetItem]:
    """Read the small release, where `SPLIT/annotations/N_exp.npy` labels the crop `SPLIT/images/N.jpg`."""
    for path in annotation_paths:
        try:
            label = AFFECTNET_CODES[str(np.load(path))]
        except (OSError, ValueError, KeyError, EOFError) as error:
            raise EmosenseError(f"{path}: expected an AffectNet expression code from 0 to 7") from error
        split_directory = path.parent.parent
        image_path = split_directory / "images" / path.name.replace("_exp.npy", ".jpg")
        split = parse_split_name(split_directory.name)
        yield DatasetItem(image_path, label, split=split, cropped=True, annotation_files=(path,))
