"""The public Python API. `emosense analyze` is built on it."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from numbers import Real
from pathlib import Path
from typing import Any, NoReturn, TypedDict, Unpack

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from emosense.appliance.batch.analysis.aggregation import Aggregator
from emosense.appliance.batch.analysis.file_processor import FileProcessor
from emosense.appliance.batch.analysis.inputs import find_inputs
from emosense.appliance.batch.analysis.rows import get_face_columns, make_face_rows
from emosense.appliance.batch.analysis.summary import (
    SummaryPaths,
    iter_episode_rows,
    iter_summary_rows,
    write_summary_outputs,
)
from emosense.appliance.batch.output_paths import OutputPathValidator
from emosense.appliance.batch.picklable_pipeline import PicklablePipeline
from emosense.appliance.batch.pipeline_pool import PipelineLease
from emosense.appliance.config import Settings, loader
from emosense.appliance.config.pipeline_settings import ModelSettings
from emosense.appliance.pipeline.public_types import EventRecord as Event
from emosense.appliance.pipeline.public_types import FaceRecord as Face
from emosense.appliance.pipeline.public_types import FrameRecord as Frame
from emosense.common.errors import EmosenseError, UsageError
from emosense.media.array_conversion import convert_to_grey

__all__ = [
    "Analysis",
    "EmosenseError",
    "Event",
    "Face",
    "Frame",
    "Summary",
    "Tracker",
    "UsageError",
    "analyze",
    "rows",
    "summarize",
]

FilePath = str | os.PathLike[str]
Source = FilePath | NDArray[Any] | Iterable[FilePath] | Iterable[NDArray[Any]]

_EXHAUSTED = object()


class PipelineOptions(TypedDict, total=False):
    """The options for detection and classification."""

    model: FilePath
    """A bundled model's name, or the path of a model file. The default is `default`."""
    settings: Mapping[str, Any] | Settings
    """Settings by the daemon's keys, such as `{"detector.min_face": 60}`. No settings file is read."""
    cropped: bool
    """Treat each image as one face crop, which always yields one face."""
    every_frame: bool
    """Classify each face on each frame of a video, with no smoothing or hold."""


class Options(PipelineOptions, total=False):
    """The pipeline options, and those that apply only to files."""

    jobs: int
    """The number of worker processes for images; 0 is one per core. The default, 1, starts none."""
    annotate: FilePath | None
    """A file, or for several inputs a directory, for copies with the faces and labels drawn on them."""
    force: bool
    """Let an output overwrite an image, a video, or a file that emosense did not write; never an input."""
    progress: bool
    """Show a progress bar on standard error."""
    on_error: Callable[[EmosenseError], None]
    """Receives the error of each file that fails, after which processing continues. The default raises it."""


class Analysis(Iterator[Frame]):
    """A lazy iterator of frames."""

    def __init__(self, frames: Iterator[Frame], labels: tuple[str, ...]) -> None:
        self._frames = frames
        self.labels = labels
        """The model's labels, which are the keys of each face's scores."""
        self.count = 0
        """The number of frames yielded so far."""

    def __next__(self) -> Frame:
        frame = next(self._frames)
        self.count += 1
        return frame


def analyze(source: Source, **options: Unpack[Options]) -> Analysis:
    """Return an iterator of the frames in `source`, each with its faces and their expressions.

    `source` is an image file, a video, a directory or an array, or an iterable of paths or of arrays. An
    array is one uint8 image: grey, or BGR as in OpenCV. An image yields one `Frame`, and a video yields one
    per frame. Each file or array starts with no tracks.

    The options are `model`, `settings`, `cropped` and `every_frame`; for files, also `jobs`, `annotate`,
    `force`, `progress` and `on_error`. `emosense.api.Options` describes them.

    Raises `UsageError` for an invalid argument, and `EmosenseError` for a file that cannot be read.
    """
    _check_option_names(options, Options.__optional_keys__)
    settings = _resolve_settings(options)
    lease = PipelineLease(settings, options.get("cropped", False), options.get("every_frame", False))
    pipeline, orientation = lease.pipeline, settings.camera.orientation
    paths, images = _split_source(source)
    if images is None:
        frames = _process_files(pipeline, settings, paths, options) if paths else iter(())
    elif options.get("annotate"):
        raise UsageError("annotate requires source to be paths, got an array")
    else:
        frames = (
            Frame.from_result(None, index, pipeline.process_image(orientation.apply(image)))
            for index, image in enumerate(images)
        )
    return Analysis(lease.release_after(frames), pipeline.model.labels)


def rows(source: Source, **options: Unpack[Options]) -> Iterator[dict[str, Any]]:
    """Return the results of `analyze` as the flat rows of `emosense analyze --csv`, for `pandas.DataFrame`.

    There is a row for each face. A frame with no face has one row, whose `emotion` is `absent`.
    """
    frames = analyze(source, **options)
    columns = get_face_columns(frames.labels)
    return (row for frame in frames for row in make_face_rows(frame, columns))


@dataclass(frozen=True)
class Summary:
    """Two tables, each a list of rows for `pandas.DataFrame`."""

    episodes: list[dict[str, Any]]
    """The rows of `emosense analyze --episodes`: one per episode."""
    faces: list[dict[str, Any]]
    """The rows of `emosense analyze --summary`: one per face of each source."""


def summarize(
    source: Source,
    *,
    episodes: FilePath | None = None,
    summary: FilePath | None = None,
    report: FilePath | None = None,
    **options: Unpack[Options],
) -> Summary:
    """Analyze all of `source`, and return its episodes and the totals of each face.

    `episodes`, `summary` and `report` are optional output files, as for `emosense analyze`. The other
    arguments and the exceptions are those of `analyze`.
    """
    output_paths = SummaryPaths(
        _convert_output_path(episodes, "episodes"),
        _convert_output_path(summary, "summary"),
        _convert_output_path(report, "report"),
    )
    paths, images = _split_source(source)
    output_paths.reserve_paths(_make_validator(_resolve_settings(options), paths, options))
    aggregator, on_error = Aggregator(), options.get("on_error", _raise_error)

    def record_error(error: EmosenseError) -> None:
        on_error(error)
        aggregator.add_error(error)

    options["on_error"] = record_error
    analysis = analyze(images or paths, **options)
    for _ in aggregator.observe_frames(analysis):
        pass
    write_summary_outputs(aggregator, analysis.labels, output_paths)
    return Summary(list(iter_episode_rows(aggregator)), list(iter_summary_rows(aggregator, analysis.labels)))


class Tracker:
    """Tracks faces through frames that you supply, as the daemon does. An instance is not thread-safe.

    The options are `model`, `settings`, `cropped` and `every_frame`, as for `analyze`.
    """

    def __init__(self, **options: Unpack[PipelineOptions]) -> None:
        _check_option_names(options, PipelineOptions.__optional_keys__)
        settings = _resolve_settings(options)
        self._pipeline = PicklablePipeline(
            settings, cropped=options.get("cropped", False), every_frame=options.get("every_frame", False)
        )
        self._orientation = settings.camera.orientation
        self._frame_count = 0
        self._last_seconds = -math.inf

    def update(self, array: NDArray[Any], seconds: float) -> Frame:
        """Return the result for the next frame, `array`: uint8 grey, or BGR as in OpenCV.

        `seconds` is the frame's timestamp, on any clock. If it is less than the previous one, the frame
        starts a new clip, as in a new `Tracker`: all tracks are discarded without events, and ids restart.
        """
        if not isinstance(seconds, Real) or not math.isfinite(seconds):
            raise UsageError(f"seconds must be a finite number, got {seconds!r}")
        pixels = self._orientation.apply(convert_to_grey(array))
        if seconds < self._last_seconds:
            self._pipeline.reset(reset_ids=True)
            self._frame_count = 0
        self._last_seconds = float(seconds)
        result = self._pipeline.process_frame(pixels, self._last_seconds)
        self._frame_count += 1
        return Frame.from_result(None, self._frame_count - 1, result)


def _check_option_names(options: Mapping[str, object], allowed_names: frozenset[str]) -> None:
    if unknown_names := options.keys() - allowed_names:
        raise UsageError(
            f"unknown option {', '.join(sorted(unknown_names))}; allowed: {', '.join(sorted(allowed_names))}"
        )


def _resolve_settings(options: PipelineOptions) -> Settings:
    settings = options.get("settings") or {}
    if not isinstance(settings, Settings):
        settings = loader.build_settings(settings)
    if model := options.get("model"):
        return replace(settings, model=ModelSettings(os.fspath(model)))
    return settings


def _split_source(source: Source) -> tuple[list[Path], Iterator[NDArray[np.uint8]] | None]:
    """Return (paths, None), or if `source` holds arrays, ([], a lazy iterator of greyscale images)."""
    is_single = isinstance(source, str | bytes | os.PathLike | np.ndarray) or not isinstance(source, Iterable)
    items: Iterator[Any] = iter([source] if is_single else source)  # type: ignore[arg-type, list-item]
    if (first := next(items, _EXHAUSTED)) is _EXHAUSTED:
        return [], None
    if isinstance(first, str | os.PathLike):
        return [_convert_to_path(item, "each item of source") for item in (first, *items)], None
    # The first array is converted eagerly, so that an invalid one raises from the public function's call.
    return [], chain([convert_to_grey(first)], map(convert_to_grey, items))


def _convert_to_path(value: object, name: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"{name} must be a path, got {type(value).__name__}")
    if not os.fspath(value):
        raise UsageError(f'{name} must be a path, got an empty string; use "." for the working directory')
    return Path(value)


def _convert_output_path(value: FilePath | None, name: str) -> Path | None:
    return None if value is None else _convert_to_path(value, name)


def _make_validator(settings: Settings, paths: list[Path], options: Options) -> OutputPathValidator:
    return OutputPathValidator([*settings.referenced_files, *paths], force=options.get("force", False))


def _raise_error(error: EmosenseError) -> NoReturn:
    raise error


def _process_files(
    pipeline: PicklablePipeline, settings: Settings, paths: list[Path], options: Options
) -> Iterator[Frame]:
    on_error = options.get("on_error", _raise_error)
    inputs, annotator = find_inputs(paths, on_error), None
    if annotation_path := _convert_output_path(options.get("annotate"), "annotate"):
        from emosense.appliance.batch.analysis.annotation import Annotator  # imports OpenCV

        validator = _make_validator(settings, paths, options)
        annotator = Annotator(annotation_path, paths, inputs, validator, settings.camera.orientation)
    processor = FileProcessor(pipeline, settings.camera.orientation, annotator)
    return processor.process_files(inputs, options.get("jobs", 1), options.get("progress", False), on_error)
