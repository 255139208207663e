"""Plays recorded frames in real time, as a camera would deliver them."""

import time
from collections import deque
from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from emosense.common.errors import CameraError, EmosenseError
from emosense.firmware import board
from emosense.firmware.capture.capture_rate import CaptureRate
from emosense.firmware.capture.frame import Frame, FrameStream, Luma
from emosense.firmware.capture.frame_rate_limiter import FrameRateLimiter
from emosense.media.orientation import WHOLE_IMAGE, Region, crop_pixels

MAX_LAG_SECONDS = 0.5  # lag up to this is recovered by dropping frames; beyond it, playback slows instead
FILE_CHECK_INTERVAL_SECONDS = 1
READ_AHEAD_SECONDS, MAX_BATCH_SECONDS, MAX_BATCH_BYTES = 0.5, 0.015, 2 << 20
SOURCE_REMEDY = "set camera.source to auto, picamera, usb:N, a URL, demo, or a video that this user can read"

TimestampedFrames = Generator[tuple[float, Luma]]


def pace_frames(frames: TimestampedFrames, rate: CaptureRate, crop: Region = WHOLE_IMAGE) -> FrameStream:
    """Yield each of `frames` at its timestamp, or None for one that a slow consumer has missed."""
    started_at = previous_timestamp = None
    with closing(frames):
        for timestamp, pixels in frames:
            now = time.monotonic()
            if started_at is None or now - started_at - timestamp > MAX_LAG_SECONDS:
                started_at = now - timestamp
            due_at = started_at + timestamp
            is_missed = previous_timestamp is not None and now - due_at > timestamp - previous_timestamp
            previous_timestamp = timestamp
            while (delay_seconds := due_at - time.monotonic()) > rate.poll_interval_seconds:
                time.sleep(rate.poll_interval_seconds)
                yield None
            if delay_seconds > 0:
                time.sleep(delay_seconds)
            yield None if is_missed else Frame(crop_pixels(pixels, crop), due_at)


def loop_video(path: Path, rate: CaptureRate, aspect_ratio: float) -> TimestampedFrames:
    """Yield the frames of `path` repeatedly, with increasing timestamps. Raise CameraError on failure.

    Frames are skipped only while `rate` is idle: otherwise a file plays at its own rate.
    """
    try:
        yield from _read_ahead(_repeat_video(path, rate, aspect_ratio))
    except EmosenseError as error:
        raise CameraError(str(error), SOURCE_REMEDY) from error


def _read_ahead(frames: TimestampedFrames) -> TimestampedFrames:
    """Decode in batches: the decoder's code is then loaded into the CPU's caches once for several frames.

    A batch ends before it could delay its first frame. An error follows the frames that preceded it.
    """
    board.retain_free_memory(4 * MAX_BATCH_BYTES)
    batch: deque[tuple[float, Luma]] = deque()
    with closing(frames):
        while True:
            deadline = time.monotonic() + MAX_BATCH_SECONDS
            try:
                for frame in frames:
                    batch.append(frame)
                    is_full = len(batch) * frame[1].size >= MAX_BATCH_BYTES
                    if is_full or frame[0] - batch[0][0] >= READ_AHEAD_SECONDS or time.monotonic() > deadline:
                        break
            except EmosenseError:
                yield from batch
                raise
            while batch:
                yield batch.popleft()


def _repeat_video(path: Path, rate: CaptureRate, aspect_ratio: float) -> TimestampedFrames:
    """Never ends, except with an error."""
    from emosense.media.video_reader import read_frame_rate, read_video  # only file sources need FFmpeg here

    _require_regular_file(path)
    frame_interval_seconds, idle_limiter = 1 / read_frame_rate(path), FrameRateLimiter(rate)
    timestamp = offset_seconds = last_checked_at = 0.0

    def select_frame(file_timestamp: float) -> bool:
        nonlocal timestamp
        timestamp = offset_seconds + file_timestamp
        return not rate.is_idle or idle_limiter.accept_frame(timestamp)

    while True:
        _require_regular_file(path)
        for _, pixels in read_video(path, aspect_ratio=aspect_ratio, select_frame=select_frame):
            if timestamp - last_checked_at > FILE_CHECK_INTERVAL_SECONDS:
                last_checked_at = timestamp
                _require_regular_file(path)
            yield timestamp, pixels
        offset_seconds = timestamp + frame_interval_seconds


def _require_regular_file(path: Path) -> None:
    # Opening a pipe or a device could block the frame loop indefinitely.
    if not path.is_file():
        raise EmosenseError(f"{path}: {'not a regular file' if path.exists() else 'no such video file'}")
