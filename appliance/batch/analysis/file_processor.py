"""Runs image and video files through the pipeline, preserving their order."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from emosense.appliance.batch.analysis.inputs import InputFile, format_path
from emosense.appliance.batch.console import pluralize, track_progress
from emosense.appliance.batch.parallel import map_parallel
from emosense.appliance.batch.picklable_pipeline import PicklablePipeline
from emosense.appliance.pipeline.public_types import FrameRecord
from emosense.appliance.pipeline.results import FrameResult
from emosense.common.errors import EmosenseError
from emosense.media.file_types import MediaType, detect_media_type
from emosense.media.image_reader import read_image
from emosense.media.orientation import Orientation

if TYPE_CHECKING:
    from emosense.appliance.batch.analysis.annotation import Annotator


class FileProcessor:
    """Its attributes must be picklable, because `map_parallel` may send it to spawned workers."""

    def __init__(
        self, pipeline: PicklablePipeline, orientation: Orientation, annotator: "Annotator | None"
    ) -> None:
        self._pipeline, self._orientation, self._annotator = pipeline, orientation, annotator

    def process_files(
        self,
        inputs: Sequence[InputFile],
        jobs: int,
        show_progress: bool,
        on_error: Callable[[EmosenseError], None],
    ) -> Iterator[FrameRecord]:
        """Yield the frames of `inputs`, and call `on_error` for each file that fails.

        Up to `jobs` workers process the images. A video streams in this process, with `jobs` decoder threads.
        """
        outcomes = map_parallel(self._process_unless_video, inputs, jobs)
        if show_progress and len(inputs) > 1:
            outcomes = track_progress(outcomes, len(inputs), f"Reading {pluralize(len(inputs), 'file')}")
        for input_file, outcome in zip(inputs, outcomes, strict=True):
            if isinstance(outcome, EmosenseError):
                on_error(outcome)
            elif outcome is not None:
                yield from outcome
            else:
                path = Path(input_file.path)
                try:
                    yield from self._make_records(path, "video", self._process_video(path, jobs))
                except EmosenseError as error:
                    on_error(error)

    def _process_unless_video(self, input_file: InputFile) -> list[FrameRecord] | None:
        """Return an image's record, None for a video, and no records for a directory's other files."""
        path = Path(input_file.path)
        media_type = detect_media_type(path)
        if media_type == "video":
            return None
        if not (media_type or input_file.is_explicit):
            return []
        return list(self._make_records(path, "image", self._process_image(path)))

    def _make_records(
        self, path: Path, media_type: MediaType, results: Iterator[FrameResult]
    ) -> Iterator[FrameRecord]:
        source = format_path(path)
        records = (FrameRecord.from_result(source, index, result) for index, result in enumerate(results))
        return self._annotator.annotate_records(path, media_type, records) if self._annotator else records

    def _process_image(self, path: Path) -> Iterator[FrameResult]:
        yield self._pipeline.process_image(self._orientation.apply(read_image(path)))

    def _process_video(self, path: Path, thread_count: int) -> Iterator[FrameResult]:
        from emosense.media.video_reader import read_video

        self._pipeline.reset(reset_ids=True)
        for timestamp, pixels in read_video(path, thread_count=thread_count):
            yield self._pipeline.process_frame(self._orientation.apply(pixels), timestamp)
