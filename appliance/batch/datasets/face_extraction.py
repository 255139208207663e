"""Converts dataset items to examples: the largest face of each image, cropped and scaled to save memory."""

from collections.abc import Iterator, Sequence
from copy import replace
from typing import Any, NamedTuple

import numpy as np

from emosense.appliance.batch.console import FailureLog, pluralize, print_stderr, track_progress
from emosense.appliance.batch.datasets.items import DatasetItem, Pixels
from emosense.appliance.batch.parallel import map_parallel
from emosense.appliance.config.pipeline_settings import DetectorSettings
from emosense.appliance.pipeline.face_detector import FaceDetector
from emosense.common.errors import EmosenseError
from emosense.firmware.kernels import ImagePyramid
from emosense.models.classification.base import ModelRequirements
from emosense.models.detection.geometry import Detection, RotatedBox
from emosense.models.training.examples import ClipFrame, Example

CROP_RADIUS_FACE_SIZES = 1.0  # from the centre of the face to each edge of the crop
CROP_ALIGNMENT_PIXELS = 16  # of the crop's origin, so that its pyramid levels equal those of the full image
MAX_CLIP_BYTES = 1 << 30
MAX_LISTED_ITEMS = 5  # in the warning about items with no face

FaceFrame = tuple[float, Pixels, Detection]  # the float is the timestamp in seconds


class Dataset(NamedTuple):
    examples: list[Example]
    missed_labels: list[str]  # the label of each item in which no face was detected


class FaceExtractor:
    def __init__(self, settings: DetectorSettings, cropped: bool, requirements: ModelRequirements) -> None:
        self._settings, self._cropped, self._requirements = settings, cropped, requirements
        self._detector = FaceDetector(settings, cropped=cropped)

    def __reduce__(self) -> tuple[Any, ...]:
        """The detector cannot be pickled, so a spawned worker constructs its own."""
        return FaceExtractor, (self._settings, self._cropped, self._requirements)

    def extract_faces(self, item: DatasetItem) -> list[FaceFrame]:
        """Return the frames of `item` that contain a face. Unlike an `Example`, they are picklable."""
        face_frames: list[FaceFrame] = []
        level, is_clip = None, self._requirements.is_temporal
        frames = (
            _sample_frames(item, face_frames, self._requirements) if is_clip else [(0.0, item.read_pixels())]
        )
        for timestamp, pixels in frames:
            image, faces = self._detector.detect_faces(pixels)
            if not faces:
                continue
            if level is None:  # the first pyramid level at which the face is under twice the required size
                level = int(faces[0].rotated_box.size // (2 * self._requirements.face_size)).bit_length()
            reduced, face = image.get_octave(level), _transform_detection(faces[0], 0.5**level, 0, 0)
            if not is_clip:
                reduced, face = _crop_around_face(reduced, face)
            face_frames.append((timestamp, np.array(reduced), face))
            if len(face_frames) * reduced.size > MAX_CLIP_BYTES:
                raise EmosenseError(f"{item.name}: over {MAX_CLIP_BYTES >> 30} GiB of frames; shorten it")
        return face_frames


def _sample_frames(
    item: DatasetItem, face_frames: list[FaceFrame], requirements: ModelRequirements
) -> Iterator[tuple[float, Pixels]]:
    """Yield each sampling interval's frames until the caller appends one to `face_frames`.

    The last frame of the clip is always yielded.
    """
    get_index, skipped = requirements.get_sample_index, None
    for frame in item.read_frames():
        skipped = frame if face_frames and get_index(face_frames[-1][0]) == get_index(frame[0]) else None
        if not skipped:
            yield frame
    if skipped:
        yield skipped


def make_example(item: DatasetItem, face_frames: list[FaceFrame], is_clip: bool) -> Example:
    frames = [ClipFrame(timestamp, ImagePyramid(pixels), face) for timestamp, pixels, face in face_frames]
    _, image, face = frames[-1]
    return Example(image, face, item.label, item.vote_fractions, item.person, frames if is_clip else ())


def load_examples(
    items: Sequence[DatasetItem],
    failures: FailureLog,
    detector: DetectorSettings,
    requirements: ModelRequirements,
    *,
    cropped: bool = False,
    jobs: int = 0,
) -> Dataset:
    """Return an example for each item with a face, at the lowest resolution that meets `requirements`.

    Unreadable items are added to `failures`. With `cropped`, each image is treated as one face crop.
    """
    extractor = FaceExtractor(detector, cropped or items[0].cropped, requirements)
    results = map_parallel(extractor.extract_faces, items, jobs)
    examples, items_without_face, noun = [], [], "clip" if requirements.is_temporal else "image"
    title = f"Reading {pluralize(len(items), noun)}"
    for item, result in zip(items, track_progress(results, len(items), title), strict=True):
        if isinstance(result, EmosenseError):
            failures.add(result)
        elif result:
            examples.append(make_example(item, result, requirements.is_temporal))
        else:
            items_without_face.append(item)
    report_missing_faces(items_without_face, noun)
    if not examples:
        raise EmosenseError(f"no face to train on in {pluralize(len(items), noun)}")
    return Dataset(examples, [item.label for item in items_without_face])


def report_missing_faces(items: Sequence[DatasetItem], noun: str) -> None:
    if items:
        names = ", ".join(item.name for item in items[:MAX_LISTED_ITEMS])
        names += ", ..." if len(items) > MAX_LISTED_ITEMS else ""
        print_stderr(
            f"no face found in {pluralize(len(items), noun)} ({names}); if each is a face crop, add --cropped"
        )


def _crop_around_face(pixels: Pixels, face: Detection) -> tuple[Pixels, Detection]:
    """Return the crop, and `face` in its coordinates."""
    x, y, size, _ = face.rotated_box
    radius, alignment = size * CROP_RADIUS_FACE_SIZES, CROP_ALIGNMENT_PIXELS
    left, top = (max(int(centre - radius), 0) // alignment * alignment for centre in (x, y))
    crop = pixels[top : int(y + radius) + alignment, left : int(x + radius) + alignment]
    return crop, _transform_detection(face, 1, left, top)


def _transform_detection(face: Detection, scale: float, left: int, top: int) -> Detection:
    """Return `face` in the coordinates of an image scaled by `scale` and then cropped at `left` and `top`."""
    x, y, size, roll = face.rotated_box
    box = [round(value * scale) for value in face.box]
    return replace(
        face,
        rotated_box=RotatedBox(x * scale - left, y * scale - top, size * scale, roll),
        box=(box[0] - left, box[1] - top, box[2], box[3]),
        landmarks=tuple((u * scale - left, v * scale - top) for u, v in face.landmarks),
    )
