"""The columns of the tables that `analyze` writes, the rows of its frames, and their CSV encoding."""

import codecs
import csv
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, TextIO, cast

from msgspec.structs import asdict

from emosense.appliance.pipeline.public_types import FaceRecord, FrameRecord
from emosense.common.files import open_atomic
from emosense.models.classification.labels import ABSENT, UNSURE
from emosense.models.classification.prediction import BACKBONE_CUES, CUES, EVENT_GESTURES, HeadPose

Row = dict[str, Any]

FRAME_COLUMNS = ("source", "frame", "seconds")
EVENT_COLUMNS = (*FRAME_COLUMNS, "seq", "face", "emotion", "previous", "confidence", "emoticon")
GESTURE_COLUMNS = (*FRAME_COLUMNS, "face", "gesture")
EPISODE_COLUMNS = ("source", "face", "emotion", "start", "end", "peak_confidence")
BOX_COLUMNS = ("x", "y", "width", "height")
LANDMARK_NAMES = ("left_eye", "right_eye", "nose", "left_mouth", "right_mouth")  # left is the image's left
LANDMARK_COLUMNS = tuple(f"{name}_{axis}" for name in LANDMARK_NAMES for axis in "xy")
PER_LABEL_PREFIXES = ("score_", "seconds_", "episodes_")
# Spreadsheets also accept the full-width forms of the operators.
FORMULA_PREFIXES = tuple("=+-@\t\r\n\uff1d\uff0b\uff0d\uff20")
STDOUT_PATH = Path("-")


def get_face_columns(labels: Sequence[str]) -> list[str]:
    """Append new columns at the end, because users' scripts may address columns by index."""
    score_columns = (f"score_{label}" for label in labels)
    attribute_columns = (*HeadPose._fields, "facing", *(f"cue_{name}" for name in BACKBONE_CUES))
    return [
        *FRAME_COLUMNS,
        "face",
        "emotion",
        "reason",
        "confidence",
        *BOX_COLUMNS,
        *score_columns,
        "fresh",
        *attribute_columns,
        "valence",
        "arousal",
        "speaking",
        *LANDMARK_COLUMNS,
        *(f"cue_{name}" for name in CUES if name not in BACKBONE_CUES),
        "gestures",
        "distance_m",
        "present_seconds",
        "facing_seconds",
    ]


def get_summary_columns(labels: Sequence[str]) -> list[str]:
    return [
        "source",
        "face",
        "seconds",
        *(f"seconds_{label}" for label in (*labels, UNSURE)),
        "episodes",
        *(f"episodes_{label}" for label in labels),
        "mean_valence",
        "mean_arousal",
        "start",
        "end",
        "classified_seconds",
        "speaking_seconds",
    ]


def is_own_header(columns: Sequence[str]) -> bool:
    """Return whether this release or an earlier one writes a table with `columns`, for any model's labels."""

    def drop_label_columns(names: Sequence[str]) -> list[str]:
        return [name for name in names if not name.startswith(PER_LABEL_PREFIXES)]

    names, face_columns = drop_label_columns(columns), get_face_columns(())
    if names == face_columns[: len(names)]:  # earlier releases wrote fewer columns
        return BOX_COLUMNS[-1] in names
    other_headers = EVENT_COLUMNS, GESTURE_COLUMNS, EPISODE_COLUMNS, get_summary_columns(())
    return names in map(drop_label_columns, other_headers)


def get_frame_cells(frame: FrameRecord) -> Row:
    return {"source": frame.source, "frame": frame.frame, "seconds": frame.seconds}


def make_face_rows(frame: FrameRecord, columns: Sequence[str]) -> list[Row]:
    """Return a row per face, or one row with the emotion `absent` if `frame` has no face."""
    template = dict.fromkeys(columns) | get_frame_cells(frame)
    return [template | _get_face_cells(face) for face in frame.faces] or [template | {"emotion": ABSENT}]


def _get_face_cells(face: FaceRecord) -> Row:
    return {
        "face": face.id,
        "emotion": face.emotion,
        "reason": face.reason,
        "confidence": face.confidence,
        **dict(zip(BOX_COLUMNS, face.box, strict=True)),
        **{f"score_{label}": score for label, score in face.scores.items()},
        "fresh": face.fresh,
        **(face.pose or {}),
        "facing": face.facing,
        **{f"cue_{name}": cue for name, cue in (face.cues or {}).items()},
        "valence": face.valence,
        "arousal": face.arousal,
        "speaking": face.speaking,
        **dict(zip(LANDMARK_COLUMNS, chain.from_iterable(face.landmarks), strict=False)),
        "gestures": " ".join(face.gestures),
        "distance_m": face.distance_m,
        "present_seconds": face.present_seconds,
        "facing_seconds": face.facing_seconds,
    }


def iter_event_rows(frames: Iterable[FrameRecord]) -> Iterator[Row]:
    """Yield a row per event. `seq` starts at 1 and is not reset between files."""
    events = ((frame, event) for frame in frames for event in frame.events)
    for seq, (frame, event) in enumerate(events, 1):
        yield get_frame_cells(frame) | {"seq": seq} | asdict(event)


def iter_gesture_rows(frames: Iterable[FrameRecord]) -> Iterator[Row]:
    """Yield a row per gesture event, which excludes plain blinks."""
    return (
        get_frame_cells(frame) | {"face": face.id, "gesture": gesture}
        for frame in frames
        for face in frame.faces
        for gesture in face.gestures
        if gesture in EVENT_GESTURES
    )


@contextmanager
def open_csv(path: Path) -> Iterator[TextIO]:
    """Yield stdout for STDOUT_PATH, and otherwise a UTF-8 file that is written atomically."""
    if path == STDOUT_PATH:
        yield sys.stdout
        return
    with open_atomic(path) as file:
        yield cast(TextIO, codecs.getwriter("utf-8")(file))


class CsvWriter:
    """Writes the header `columns` on construction. Each row's keys must be in the same order."""

    def __init__(self, file: TextIO, columns: Sequence[str]) -> None:
        self._writer = csv.writer(file)
        self._write_cells(columns)

    def write_rows(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self._write_cells(row.values())

    def _write_cells(self, cells: Iterable[Any]) -> None:
        # The apostrophe prevents formula injection when a spreadsheet opens the file.
        self._writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_PREFIXES) else cell
            for cell in cells
        )
