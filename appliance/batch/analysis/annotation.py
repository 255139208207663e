"""Writes copies of images and videos with each face's results drawn on them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import cv2

from emosense.appliance.batch.analysis.drawing import GestureRetainer, draw_faces
from emosense.appliance.batch.analysis.inputs import InputFile
from emosense.appliance.batch.output_paths import OutputPathValidator
from emosense.appliance.pipeline.public_types import FrameRecord
from emosense.common.errors import EmosenseError, StorageError, UsageError
from emosense.common.files import open_atomic
from emosense.media.file_types import MediaType, detect_media_type
from emosense.media.image_reader import read_colour_image
from emosense.media.orientation import Orientation
from emosense.media.video_reader import read_video
from emosense.media.video_writer import CONTAINER_FORMATS, open_video_writer

# The first of each is the default.
OUTPUT_SUFFIXES = {"image": (".jpg", ".jpeg", ".png", ".webp"), "video": tuple(CONTAINER_FORMATS)}
EXPLICIT_ONLY_SUFFIX = ".avi"  # no browser plays it, so it is written only if the user names such a file


class Annotator:
    """`target` is a file for one input, or a directory in which the inputs keep their relative paths.

    `paths` are the arguments as given, and `inputs` the files found under them.
    """

    def __init__(
        self,
        target: Path,
        paths: Sequence[Path],
        inputs: Sequence[InputFile],
        validator: OutputPathValidator,
        orientation: Orientation,
    ) -> None:
        self._target, self._orientation = target, orientation
        self._is_target_file = not target.is_dir() and any(
            target.suffix.lower() in suffixes for suffixes in OUTPUT_SUFFIXES.values()
        )
        if self._is_target_file and (len(paths) > 1 or paths[0].is_dir()):
            raise UsageError(f"--annotate {target}: several inputs require a directory")
        directories = (path if path.is_dir() else path.parent for path in paths)
        self._input_root = os.path.commonpath(list(map(os.path.abspath, directories)))
        for path in dict.fromkeys(Path(input_file.path) for input_file in inputs):
            if media_type := detect_media_type(path):
                validator.reserve_path(self._get_output_path(path, media_type), media_type, "--annotate")

    def annotate_records(
        self, path: Path, media_type: MediaType, records: Iterator[FrameRecord]
    ) -> Iterator[FrameRecord]:
        """Return an iterator that yields `records` unchanged, and writes the annotated copy of `path`."""
        output_path, suffixes = self._get_output_path(path, media_type), OUTPUT_SUFFIXES[media_type]
        if output_path.suffix.lower() not in suffixes:
            raise EmosenseError(f"{output_path}: the {media_type}'s name must end in {', '.join(suffixes)}")
        annotate = _annotate_image if media_type == "image" else _annotate_video
        return annotate(path, output_path, records, self._orientation)

    def _get_output_path(self, path: Path, media_type: MediaType) -> Path:
        if self._is_target_file:
            return self._target
        suffixes, suffix = OUTPUT_SUFFIXES[media_type], path.suffix.lower()
        added_suffix = "" if suffix in suffixes and suffix != EXPLICIT_ONLY_SUFFIX else suffixes[0]
        return self._target / (os.path.relpath(path, self._input_root) + added_suffix)


def _annotate_image(
    path: Path, output_path: Path, records: Iterator[FrameRecord], orientation: Orientation
) -> Iterator[FrameRecord]:
    (record,) = records  # exhausts the iterator, which frees the luma before the colour image is decoded
    yield record
    pixels = read_colour_image(path, orientation)
    draw_faces(pixels, record.faces)
    is_encoded, encoded = cv2.imencode(output_path.suffix, pixels)
    if not is_encoded:
        raise EmosenseError(f"{output_path}: the image is too large for {output_path.suffix}")
    with open_atomic(output_path) as file:
        file.write(encoded.data)


def _annotate_video(
    path: Path, output_path: Path, records: Iterator[FrameRecord], orientation: Orientation
) -> Iterator[FrameRecord]:
    writer, decode_error, gesture_retainer = None, None, GestureRetainer()
    with ExitStack() as stack:
        frames = stack.enter_context(closing(read_video(path, colour=True)))
        try:
            for record, (timestamp, frame) in zip(records, frames, strict=False):
                yield record
                pixels = orientation.apply(frame)
                draw_faces(pixels, gesture_retainer.get_faces(record))
                height, width = pixels.shape[:2]
                writer = writer or stack.enter_context(open_video_writer(output_path, path, width, height))
                writer.write_frame(timestamp, pixels)
        except StorageError:
            raise
        except EmosenseError as error:  # the decodable frames of a truncated video are still written
            decode_error = error
    if decode_error:
        raise decode_error
