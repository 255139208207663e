"""Encodes frames with their own timestamps as H.264, with the audio of the video that they came from."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from av.container import InputContainer, OutputContainer
from av.video.reformatter import ColorRange
from numpy.typing import NDArray

from emosense.common.errors import StorageError
from emosense.common.files import open_atomic
from emosense.media.file_types import is_animated_image
from emosense.media.video_reader import DEFAULT_FPS, decode_frames, open_video, read_frame_rate

FAST_START = {"movflags": "faststart"}  # puts the index first, so that a browser can play while it loads
# Suffix -> (muxer, options).
CONTAINER_FORMATS = {
    ".mp4": ("mp4", FAST_START),
    ".mov": ("mov", FAST_START),
    ".mkv": ("matroska", {}),
    ".avi": ("avi", {"avoid_negative_ts": "disabled"}),  # or AAC's priming samples delay the video by a frame
}
MAX_NOMINAL_FPS = 240  # a browser's recording declares 1000, which would raise the H.264 level
TIME_BASE = Fraction(1, 90_000)
# Without B-frames, decoding order equals presentation order, so every container stores exact timestamps.
ENCODER_OPTIONS = {"preset": "veryfast", "crf": "20", "bf": "0"}
BT601_COLORSPACE = 6  # AVCOL_SPC_SMPTE170M, which FFmpeg's conversion from BGR uses
AUDIO_SAMPLE_RATE = 48_000


class AudioTranscoder:
    """Converts an audio stream to AAC, which every browser plays, in step with the video frames."""

    def __init__(
        self, source: InputContainer, stream: av.AudioStream, start_seconds: float, output: OutputContainer
    ) -> None:
        """`start_seconds` is the time in `source` that becomes 0 in `output`."""
        layout = "mono" if stream.codec_context.channels == 1 else "stereo"
        self._output, self._stream = output, output.add_stream("aac", AUDIO_SAMPLE_RATE, layout=layout)
        self._frames = (frame for frame in decode_frames(source, stream) if frame is not None)
        self._start_seconds = start_seconds
        self._position_seconds = 0.0  # the end of the last encoded frame
        self._next_pts = 0  # in samples at AUDIO_SAMPLE_RATE
        self._layout = layout
        self._resampler = av.AudioResampler("fltp", layout, AUDIO_SAMPLE_RATE)
        self._input_format: tuple[str, str, int] | None = None

    def write_until(self, end_seconds: float) -> None:
        """Encode the audio up to `end_seconds`, or to its end if that is earlier."""
        while self._position_seconds < end_seconds and (frame := next(self._frames, None)):
            timestamp = self._position_seconds if frame.time is None else frame.time - self._start_seconds
            duration_seconds = frame.samples / frame.sample_rate
            if timestamp + duration_seconds / 2 >= 0:
                self._encode_frame(frame, timestamp)
                self._position_seconds = timestamp + duration_seconds

    def flush(self) -> None:
        self.write_until(float("inf"))
        self._output.mux(self._stream.encode(None))

    def _encode_frame(self, frame: av.AudioFrame, timestamp: float) -> None:
        if (input_format := (frame.format.name, frame.layout.name, frame.sample_rate)) != self._input_format:
            self._input_format = input_format  # a resampler accepts only the format of its first frame
            self._resampler = av.AudioResampler("fltp", self._layout, AUDIO_SAMPLE_RATE)
        # A gap in the source is kept. The muxer rejects timestamps that decrease, so an overlap is not.
        self._next_pts = max(self._next_pts, round(timestamp * AUDIO_SAMPLE_RATE))
        for resampled in self._resampler.resample(frame):
            resampled.pts, resampled.time_base = self._next_pts, Fraction(1, AUDIO_SAMPLE_RATE)
            self._next_pts += resampled.samples
            self._output.mux(self._stream.encode(resampled))


class VideoWriter:
    """Construct it with `open_video_writer`."""

    def __init__(self, output: OutputContainer, width: int, height: int, fps: float) -> None:
        frame_rate = Fraction(fps if fps <= MAX_NOMINAL_FPS else DEFAULT_FPS).limit_denominator(1001)
        # AVI has no timestamps: it stores one chunk per tick of its time base.
        self._time_base = 1 / frame_rate if output.format.name == "avi" else TIME_BASE
        self._frame_duration = max(round(1 / frame_rate / self._time_base), 1)
        self._output = output
        self._stream = output.add_stream("libx264", frame_rate, ENCODER_OPTIONS, time_base=self._time_base)
        encoder = self._stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = width + width % 2, height + height % 2, "yuv420p"
        encoder.time_base = self._time_base
        encoder.colorspace, encoder.color_range = BT601_COLORSPACE, ColorRange.MPEG
        self._last_pts = -1
        self.audio: AudioTranscoder | None = None

    def write_frame(self, timestamp: float, pixels: NDArray[np.uint8]) -> None:
        """Encode the BGR `pixels`. A frame in the same tick of the time base as the last one is dropped."""
        if (pts := round(timestamp / self._time_base)) <= self._last_pts:
            return
        height, width = pixels.shape[:2]
        if height % 2 or width % 2:  # 4:2:0 chroma requires even dimensions
            pixels = np.asarray(cv2.copyMakeBorder(pixels, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE))
        frame = av.VideoFrame.from_ndarray(pixels, "bgr24").reformat(
            format="yuv420p", dst_colorspace="ITU601", dst_color_range="MPEG"
        )
        frame.pts, frame.time_base, self._last_pts = pts, self._time_base, pts
        if self.audio:
            self.audio.write_until(timestamp)
        self._encode_frame(frame)

    def flush(self) -> None:
        self._encode_frame(None)
        if self.audio:
            self.audio.flush()

    def _encode_frame(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._frame_duration  # without it, the last frame is not shown
            self._output.mux(packet)


@contextmanager
def open_video_writer(path: Path, source_path: Path, width: int, height: int) -> Iterator[VideoWriter]:
    """Yield a writer whose video atomically replaces `path` if the block exits without an exception.

    The suffix of `path` is a key of CONTAINER_FORMATS. `source_path` supplies the frame rate and the audio.
    """
    container_format, options = CONTAINER_FORMATS[path.suffix.lower()]
    try:
        with ExitStack() as stack:
            file = stack.enter_context(open_atomic(path))
            output = stack.enter_context(
                av.open(f"/dev/fd/{file.fileno()}", "w", container_format, container_options=options)
            )
            writer = VideoWriter(output, width, height, read_frame_rate(source_path))
            if not is_animated_image(source_path):
                source, video = stack.enter_context(open_video(source_path))
                audio = source.streams.best("audio")
                if isinstance(audio, av.AudioStream) and audio.codec_context is not None:
                    start_seconds = (video.start_time or 0) * float(video.time_base or 0)
                    writer.audio = AudioTranscoder(source, audio, start_seconds, output)
            yield writer
            writer.flush()
    except av.FFmpegError as error:
        raise StorageError(f"{path}: cannot be encoded: {error.strerror}") from error
