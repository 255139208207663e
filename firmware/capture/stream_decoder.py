"""Decodes an IP camera's packets to cropped and reduced frames, at the requested rate."""

import time
from collections.abc import Iterator
from math import inf
from typing import Protocol

from emosense.firmware.capture.capture_rate import CaptureRate
from emosense.firmware.capture.frame import CaptureConfig, RawFrame, RawFrameStream
from emosense.firmware.capture.frame_rate_limiter import FrameRateLimiter
from emosense.firmware.capture.freeze_detector import FreezeDetector, FrozenCameraError
from emosense.firmware.capture.network_errors import NetworkCameraError, make_timeout_error
from emosense.firmware.capture.packet_dropper import PacketDropper
from emosense.firmware.capture.stream_clock import StreamClock
from emosense.media.luma_plane import LumaPlane

CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS = 8.0, 4.0
CORRUPT_TIMEOUT_SECONDS = 2.0  # corrupt JPEGs are a fault after this long without a good one
MIN_FROZEN_TIMEOUT_SECONDS = 20.0  # a snapshot URL may serve a cached image for several seconds
# A wait for a key frame is reported after this long, at the start of a stream and later in it. Both are below
# the daemon's timeouts, which would blame the network and restart the stream.
FIRST_KEY_FRAME_TIMEOUT_SECONDS, KEY_FRAME_TIMEOUT_SECONDS = 6.0, 4.0
BURST_SECONDS = 1.0  # of a stream without timestamps
BURST_SPEED = (
    2  # a burst is delivered at this multiple of the frame rate, so that the daemon reads each frame
)
CORRUPT_IMAGE_REMEDY = "check its network and power supply, or lower its resolution or JPEG quality"
KEY_FRAME_REMEDY = (
    "the sensor keeps waiting; to shorten the wait, turn off the camera's smart codec (H.264+, H.265+), "
    "lower its I-frame interval, or use its smaller stream"
)


class Codec[Packet, Image](Protocol):
    @property
    def is_intra_only(self) -> bool: ...

    def is_key_frame(self, packet: Packet) -> bool: ...

    def get_stream_seconds(self, packet_or_image: Packet | Image) -> float | None:
        """Return the timestamp on the camera's clock, or None if there is none."""

    def decode_packet(self, packet: Packet) -> Image | None:
        """Return None if `packet` is corrupt, or completes no image."""

    def convert_image(self, image: Image) -> tuple[LumaPlane, float]:
        """Return the cropped and reduced luma, and the factor of the reduction."""


class StreamDecoder:
    """Its state spans connections, because a snapshot URL needs one request for each frame."""

    def __init__(self, config: CaptureConfig, rate: CaptureRate) -> None:
        self.config, self.rate = config, rate
        self._rate_limiter = FrameRateLimiter(rate, BURST_SECONDS)
        timeout_seconds = config.frozen_timeout_seconds
        self._freeze_detector = FreezeDetector(
            timeout_seconds and max(timeout_seconds, MIN_FROZEN_TIMEOUT_SECONDS)
        )
        self._delivered_at = -inf

    def wait_for_next_frame(self) -> None:
        """Sleep until the rate limiter would accept a frame."""
        while (delay_seconds := self._rate_limiter.next_frame_at - time.monotonic()) > 0:
            self.rate.sleep(delay_seconds)

    def decode_packets[Packet, Image](
        self, codec: Codec[Packet, Image], packets: Iterator[Packet]
    ) -> RawFrameStream:
        """Yield the frames that the rate limiter accepts, and an error while no key frame arrives.

        Raise CameraError for a timeout, and for frozen or corrupt JPEGs.
        """
        source, dropper, clock = self.config.source, PacketDropper(), StreamClock()
        last_decoded_at = read_started_at = time.monotonic()
        report_wait_at, is_corrupt, paced_seconds = (
            last_decoded_at + FIRST_KEY_FRAME_TIMEOUT_SECONDS,
            False,
            0.0,
        )
        for packet in packets:
            arrived_at = time.monotonic()
            # After a read timeout, FFmpeg returns its buffered data instead of an error.
            if arrived_at - read_started_at >= READ_TIMEOUT_SECONDS:
                raise make_timeout_error(source)
            is_key = codec.is_key_frame(packet)
            is_dropped = dropper.should_drop(read_started_at - paced_seconds, arrived_at, is_key=is_key)
            timestamp, image, paced_seconds = None, None, 0.0
            if is_dropped:
                if arrived_at > report_wait_at:
                    report_wait_at = arrived_at + KEY_FRAME_TIMEOUT_SECONDS
                    yield NetworkCameraError(
                        source, "is streaming, but has not sent a key frame yet", KEY_FRAME_REMEDY
                    )
            elif not codec.is_intra_only:
                if (image := codec.decode_packet(packet)) is not None:
                    timestamp = self._select_timestamp(clock, codec.get_stream_seconds(image), arrived_at)
            elif (
                timestamp := self._select_timestamp(clock, codec.get_stream_seconds(packet), arrived_at)
            ) is not None:
                is_corrupt = (image := codec.decode_packet(packet)) is None
                if is_corrupt and arrived_at - last_decoded_at > CORRUPT_TIMEOUT_SECONDS:
                    break
            if image is not None:
                last_decoded_at, report_wait_at = arrived_at, arrived_at + KEY_FRAME_TIMEOUT_SECONDS
            if image is not None and timestamp is not None:
                plane, reduction = codec.convert_image(image)
                # An inter-frame codec, such as H.264, repeats the frames of a static scene exactly.
                if codec.is_intra_only and not self._freeze_detector.accept_frame(plane, timestamp):
                    raise FrozenCameraError
                paced_seconds = self._pace_delivery()
                yield RawFrame(plane, timestamp, reduction=reduction)
            read_started_at = time.monotonic()
        if is_corrupt:
            raise NetworkCameraError(source, "sends truncated or corrupt images", CORRUPT_IMAGE_REMEDY)

    def _select_timestamp(
        self, clock: StreamClock, stream_seconds: float | None, arrived_at: float
    ) -> float | None:
        """Return a frame's capture time, or None if the rate limiter drops it."""
        timestamp = (
            arrived_at if stream_seconds is None else clock.convert_timestamp(stream_seconds, arrived_at)
        )
        return timestamp if self._rate_limiter.accept_frame(timestamp) else None

    def _pace_delivery(self) -> float:
        """Sleep if the previous frame was delivered too recently, and return the seconds slept."""
        now = time.monotonic()
        delay_seconds = max(self._delivered_at + 1 / (BURST_SPEED * self.rate.active_fps) - now, 0)
        if delay_seconds:
            time.sleep(delay_seconds)
        self._delivered_at = now + delay_seconds
        return delay_seconds
