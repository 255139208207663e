"""The research datasets of the comparison, each loaded on first use."""

import csv
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from emosense.appliance.batch.console import FailureLog
from emosense.appliance.batch.datasets.face_extraction import load_examples
from emosense.appliance.batch.datasets.items import DatasetItem
from emosense.appliance.batch.datasets.loader import find_items
from emosense.appliance.config import Settings
from emosense.common.errors import EmosenseError
from emosense.models.classification.base import ModelRequirements
from emosense.models.classification.labels import NEUTRAL
from emosense.models.classification.methods import motion
from emosense.models.training.examples import Example

REQUIRED_DIRECTORIES = ("ckplus", "kdef", "clips", "bioid")
BASIC_EXPRESSIONS = ("happy", "surprise", "sad", "anger", "disgust", "fear")
BASIC_LABELS = (NEUTRAL, *BASIC_EXPRESSIONS)
PEAK_LABELS = tuple(label for label in BASIC_EXPRESSIONS if label != "anger")  # anger has too few sequences
PEAK_FRACTION = 0.4  # the final fraction of a sequence, in which the expression is visible


class StudyDatasets:
    """`directory` contains REQUIRED_DIRECTORIES (see docs/methods.md). `methods` are those to compare."""

    def __init__(
        self, directory: Path, settings: Settings, failures: FailureLog, methods: Collection[str]
    ) -> None:
        if missing := [f"{name}/" for name in REQUIRED_DIRECTORIES if not (directory / name).is_dir()]:
            raise EmosenseError(f"{directory} lacks {', '.join(missing)}; see docs/methods.md for the layout")
        self._directory, self._failures = directory, failures
        self.settings, self.methods = settings, methods
        self.clip_paths = sorted((directory / "clips").glob("*.avi"))
        if not self.clip_paths:
            raise EmosenseError(f"{directory / 'clips'} contains no .avi clip of a neutral face")

    @cached_property
    def ckplus(self) -> list[Example]:
        return self._load_images("ckplus")

    @cached_property
    def kdef(self) -> list[Example]:
        return self._load_images("kdef")

    @cached_property
    def peak_frames(self) -> list[Example]:
        """The last PEAK_FRACTION of the frames of each CK+ sequence, as separate images."""
        items = [
            item._replace(source=frame)
            for item in self._find_sequences("ckplus_series", PEAK_LABELS)
            if isinstance(item.source, tuple)
            for frame in item.source[-round(PEAK_FRACTION * len(item.source)) :]
        ]
        return self._load_examples(items)

    @cached_property
    def frame_pairs(self) -> list[Example]:
        """The first and the last frame of each CK+ sequence, as a clip."""
        items = [
            item._replace(source=(item.source[0], item.source[-1]))
            for item in self._find_sequences("ckplus_pairs", BASIC_EXPRESSIONS)
            if isinstance(item.source, tuple)
        ]
        return self._load_examples(items, clips=True)

    @cached_property
    def sequences(self) -> list[Example]:
        return self._load_examples(self._find_sequences("ckplus_series", BASIC_EXPRESSIONS), clips=True)

    @cached_property
    def neutral_clips(self) -> list[Example]:
        items = [DatasetItem(path, NEUTRAL, path.stem) for path in self.clip_paths]
        return self._load_examples(items, clips=True)

    @cached_property
    def eye_annotations(self) -> list[tuple[Path, list[float]]]:
        """Each BioID image, with x and y of the eye on the image's left and then of the other eye."""
        directory = self._directory / "bioid"
        try:
            if (directory / "eyes.csv").exists():
                rows = list(csv.reader((directory / "eyes.csv").read_text("utf-8-sig").splitlines()))[1:]
                annotations = [
                    (directory / name, list(map(float, eyes))) for name, *eyes in filter(None, rows)
                ]
            else:
                annotations = list(map(_read_eye_file, sorted(directory.rglob("*.eye"))))
        except (OSError, ValueError, IndexError) as error:
            raise EmosenseError(f"{directory}: its eye annotations cannot be read ({error})") from error
        if not annotations:
            raise EmosenseError(f"{directory} contains neither .eye files nor an eyes.csv")
        return annotations

    def _load_images(self, name: str) -> list[Example]:
        """The published layouts have full images. A subdirectory per label is assumed to hold crops."""
        directory = self._directory / name
        items = find_items(directory, self._failures, labels=BASIC_LABELS)
        return self._load_examples(items, cropped=(directory / NEUTRAL).is_dir())

    def _find_sequences(self, name: str, labels: tuple[str, ...]) -> list[DatasetItem]:
        """Read the subdirectory `name` if it exists, and otherwise CK+ in its published layout."""
        directory = self._directory / (name if (self._directory / name).is_dir() else "ckplus")
        if (directory / NEUTRAL).is_dir() and directory.name != name:
            raise EmosenseError(
                f"{directory} contains no sequences: unpack CK+ there as published, or add {name}/"
            )
        return find_items(directory, self._failures, clips=True, labels=labels)

    def _load_examples(
        self, items: list[DatasetItem], *, cropped: bool = False, clips: bool = False
    ) -> list[Example]:
        requirements = motion.REQUIREMENTS if clips else ModelRequirements()
        dataset = load_examples(items, self._failures, self.settings.detector, requirements, cropped=cropped)
        return dataset.examples


def _read_eye_file(path: Path) -> tuple[Path, list[float]]:
    """A BioID `.eye` file has a header line, and lists the subject's left eye (the image's right) first."""
    values = path.read_text().splitlines()[1].split()
    return path.with_suffix(".pgm"), list(map(float, values[2:] + values[:2]))
