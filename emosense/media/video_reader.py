"""Decodes video files to upright frames with square pixels and per-frame timestamps."""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, overload

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from emosense.common.errors import EmosenseError
from emosense.media.file_types import is_animated_image, read_header
from emosense.media.frame_conversion import FrameConverter
from emosense.media.frame_geometry import MAX_FRAME_PIXELS, compute_display_width
from emosense.media.orientation import UPRIGHT, Orientation
from emosense.media.truncation import is_truncated

DEFAULT_FPS = 25.0  # for a stream that declares no plausible frame rate


def read_video(
    path: Path | str,
    *,
    colour: bool = False,
    thread_count: int = 1,
    aspect_ratio: float = 0,
    select_frame: Callable[[float], bool] | None = None,
) -> Generator[tuple[float, NDArray[np.uint8]]]:
    """Yield (seconds from the start, pixels) for each frame: luma, or BGR if `colour` is true.

    `path` may also be an animated image. A truncated or corrupt file yields its decodable frames and then
    raises EmosenseError. `aspect_ratio`, if not 0, replaces the width over height that a video declares.

    `select_frame` receives each timestamp. A frame that it rejects is skipped, and is not even decoded if the
    codec is intra-only.
    """
    if is_animated_image(path := Path(path)):
        from emosense.media.animation_reader import read_animation  # imports Pillow

        animation = read_animation(path, colour=colour)
        yield from (frame for frame in animation if not select_frame or select_frame(frame[0]))
        return
    converter = FrameConverter()
    convert_frame = converter.convert_to_bgr if colour else converter.convert_to_luma
    orientation: Orientation | None = None
    is_corrupt = False
    with open_video(path) as (container, stream):
        stream.codec_context.thread_type, stream.codec_context.thread_count = "AUTO", thread_count
        pixel_aspect_ratio = float(stream.sample_aspect_ratio or 1)
        timeline = _Timeline(stream, select_frame)
        selects_packets = bool(select_frame) and thread_count == 1 and stream.codec_context.codec.intra_only
        for frame in decode_frames(container, stream, timeline.advance_to if selects_packets else None):
            if frame is None:
                is_corrupt = True
            elif selects_packets or timeline.advance_to(frame.pts):
                orientation = orientation or _read_orientation(frame)
                width = round(frame.height * aspect_ratio) or compute_display_width(
                    frame.width, pixel_aspect_ratio
                )
                yield timeline.timestamp, orientation.apply(convert_frame(frame, width, frame.height))
    if timeline.timestamp < 0:
        raise EmosenseError(f"{path}: no frame could be decoded")
    if is_truncated(path):
        raise EmosenseError(f"{path}: truncated after {timeline.timestamp:.1f} s")
    if is_corrupt:
        raise EmosenseError(f"{path}: corrupt; some frames could not be decoded")


class _Timeline:
    """Gives a stream's frames increasing timestamps, even where its own are missing or decrease."""

    def __init__(self, stream: av.VideoStream, select_frame: Callable[[float], bool] | None) -> None:
        self.timestamp = -math.inf  # of the latest frame, in seconds from the start
        self._select_frame, self._frame_interval_seconds = select_frame, 1 / _get_frame_rate(stream)
        self._start_pts, self._time_base_seconds = stream.start_time or 0, float(stream.time_base or 0)

    def advance_to(self, pts: int | None) -> bool:
        """Update `timestamp` for the next frame, and return whether that frame is selected."""
        declared_timestamp = max(((pts or 0) - self._start_pts) * self._time_base_seconds, 0)
        is_later = declared_timestamp > self.timestamp
        self.timestamp = declared_timestamp if is_later else self.timestamp + self._frame_interval_seconds
        return not self._select_frame or self._select_frame(self.timestamp)


def read_frame_rate(path: Path) -> float:
    """Return the average frames per second. For an animated image, return the rate of its first frame."""
    if is_animated_image(path):
        with closing(read_video(path)) as frames:
            timestamps = [timestamp for timestamp, _ in islice(frames, 2)]
        return 1 / timestamps[1] if len(timestamps) > 1 else DEFAULT_FPS
    with open_video(path) as (_, stream):
        return _get_frame_rate(stream)


@overload
def decode_frames(
    container: InputContainer, stream: av.VideoStream, select_pts: Callable[[int | None], bool] | None = None
) -> Iterator[av.VideoFrame | None]: ...
@overload
def decode_frames(container: InputContainer, stream: av.AudioStream) -> Iterator[av.AudioFrame | None]: ...
def decode_frames(
    container: InputContainer,
    stream: av.VideoStream | av.AudioStream,
    select_pts: Callable[[int | None], bool] | None = None,
) -> Iterator[Any]:
    """Yield each frame, and None for each demuxing or decoding error. `select_pts` may reject a packet."""
    try:
        for packet in container.demux(stream):
            if select_pts and packet.size and not select_pts(packet.pts):
                continue
            try:
                yield from stream.decode(packet)
            except av.FFmpegError:
                yield None
    except av.FFmpegError:
        yield None


def _read_orientation(frame: av.VideoFrame) -> Orientation:
    """Decompose the display matrix, which maps (x, y) to (a x + c y, b x + d y), with y pointing down."""
    if (side_data := frame.side_data.get("DISPLAYMATRIX")) is None:
        return UPRIGHT
    (a, b, _), (c, d, _), _ = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3).tolist()
    is_mirrored = a * d < b * c
    degrees = math.degrees(math.atan2(b, -a if is_mirrored else a))
    return Orientation(round(degrees / 90) % 4 * 90, is_mirrored)


def _get_frame_rate(stream: av.VideoStream) -> float:
    fps = float(stream.average_rate or stream.guessed_rate or 0)
    return fps if 0 < fps <= 1000 else DEFAULT_FPS


@contextmanager
def open_video(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """Yield the container and its main video stream."""
    read_header(path)  # raises for an empty or unreadable file
    # Opened by descriptor, because FFmpeg parses "a:b" as a URL and "%d" as an image sequence pattern.
    try:
        with path.open("rb") as file:
            container = av.open(f"/dev/fd/{file.fileno()}", "r")
    except av.FFmpegError:
        raise _make_open_error(path) from None
    with container:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
            raise _make_open_error(path)
        if stream.codec_context.width * stream.codec_context.height > MAX_FRAME_PIXELS:
            raise EmosenseError(
                f"{path}: frames larger than the limit of {MAX_FRAME_PIXELS // 10**6} megapixels"
            )
        yield container, stream


def _make_open_error(path: Path) -> EmosenseError:
    return EmosenseError(f"{path}: {'truncated' if is_truncated(path) else 'not a video, or corrupt'}")
