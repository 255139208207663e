"""An entry of a labelled dataset, whose pixels are read on demand."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emosense.media.file_types import detect_media_type
from emosense.media.image_reader import read_image
from emosense.models.detection.geometry import Box

Pixels = NDArray[np.uint8]

_SPLIT_ALIASES = {
    "train": "train training fer2013train",
    "valid": "valid val validation publictest fer2013valid",
    "test": "test testing privatetest fer2013test",
}
_SPLIT_BY_ALIAS = {alias: split for split, aliases in _SPLIT_ALIASES.items() for alias in aliases.split()}


class DatasetItem(NamedTuple):
    source: Path | Pixels | tuple[Path, ...]  # an image or video, pixels from a table, or a clip's frames
    label: str
    person: str | None = None
    split: str | None = None  # train, valid or test; None if the dataset has no splits
    vote_fractions: dict[str, float] | None = None  # by label, if the dataset has several votes per image
    is_scorable: bool = True  # False for tied votes, and for a duplicate of a training image
    cropped: bool = False  # whether the image is known to be a face crop
    box: Box | None = None  # of the labelled face, if the dataset gives one
    annotation_files: tuple[Path, ...] = ()  # the files that the label was read from

    @property
    def files(self) -> tuple[Path, ...]:
        if isinstance(self.source, np.ndarray):
            return self.annotation_files
        return (*self.annotation_files, *(self.source if isinstance(self.source, tuple) else [self.source]))

    @property
    def name(self) -> str:
        if isinstance(self.source, np.ndarray):
            return "a row of the table"
        return str(self.source[0].parent if isinstance(self.source, tuple) else self.source)

    def read_pixels(self) -> Pixels:
        """Return the image or a clip's last frame, cropped to twice the size of `box` if that is set."""
        if isinstance(self.source, np.ndarray):
            return self.source
        pixels = read_image(self.source[-1] if isinstance(self.source, tuple) else self.source)
        if self.box is None:
            return pixels
        x, y, width, height = self.box
        crop = pixels[
            max(y - height // 2, 0) : y + height * 3 // 2, max(x - width // 2, 0) : x + width * 3 // 2
        ]
        return np.ascontiguousarray(crop) if crop.size else pixels

    def read_frames(self) -> Iterator[tuple[float, Pixels]]:
        """Yield (timestamp in seconds, pixels). A sequence of image files is spaced evenly from 0 to 1 s."""
        if isinstance(self.source, tuple):
            for index, path in enumerate(self.source):
                yield index / max(len(self.source) - 1, 1), read_image(path)
        elif isinstance(self.source, Path) and detect_media_type(self.source) == "video":
            from emosense.media.video_reader import read_video

            yield from read_video(self.source)
        else:
            yield 0.0, self.read_pixels()


def parse_split_name(name: str) -> str | None:
    """Return `train`, `valid` or `test` for a name such as `val_set`, or None if `name` is not a split."""
    return _SPLIT_BY_ALIAS.get(re.sub(r"[ _-]?(set|data|images)$", "", name.strip().casefold()))
