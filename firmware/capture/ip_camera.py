"""Captures from an IP camera, and reconnects to it indefinitely."""

import time
from contextlib import closing
from math import inf
from typing import Protocol

from emosense.common.errors import CameraError
from emosense.firmware.capture import network_errors
from emosense.firmware.capture.camera_source import CameraSource
from emosense.firmware.capture.capture_rate import CaptureRate
from emosense.firmware.capture.frame import CaptureConfig, RawFrame, RawFrameStream
from emosense.firmware.capture.stream_decoder import StreamDecoder

# Failures that follow a frame are retried for this long before they are reported, which would end the tracks.
GRACE_PERIOD_SECONDS, GRACE_RETRY_DELAY_SECONDS = 2.0, 0.2
RETRY_DELAY_SECONDS = 1.0
# After the first, the second and each later rejected login. Cameras lock an account after about five
# failures, for half an hour. This leaves attempts for the corrected password.
LOGIN_RETRY_DELAYS_SECONDS = (15.0, 300.0, 3600.0)
HEARTBEAT_INTERVAL_SECONDS = 10.0  # the daemon restarts a silent worker, which would retry the login


class _Camera(Protocol):
    def read_frames(self) -> RawFrameStream: ...
    def close(self) -> None: ...


def capture_frames(config: CaptureConfig, rate: CaptureRate) -> RawFrameStream:
    """Yield frames and errors.

    A connection that closes after a frame is reopened with no retry delay, as a snapshot URL needs.
    """
    decoder = StreamDecoder(config, rate)
    is_streaming, grace_ends_at, rejection_count = False, -inf, 0
    with closing(_create_camera(config, decoder)) as camera:
        while True:
            decoder.wait_for_next_frame()
            try:
                for item in _read_connection(camera, config.source):
                    if is_streaming := isinstance(item, RawFrame):
                        rejection_count = 0
                    yield item
            except CameraError as error:
                is_login_error = isinstance(error, network_errors.LoginError)
                if is_streaming:
                    grace_ends_at = time.monotonic() + GRACE_PERIOD_SECONDS
                elif is_login_error:
                    grace_ends_at = -inf
                is_streaming = False
                if time.monotonic() < grace_ends_at:
                    time.sleep(GRACE_RETRY_DELAY_SECONDS)
                elif is_login_error:
                    rejection_count = min(rejection_count + 1, len(LOGIN_RETRY_DELAYS_SECONDS))
                    yield from _repeat_error(error, LOGIN_RETRY_DELAYS_SECONDS[rejection_count - 1])
                else:
                    yield from _repeat_error(error, RETRY_DELAY_SECONDS)


def _create_camera(config: CaptureConfig, decoder: StreamDecoder) -> _Camera:
    """Import only the protocol's own libraries."""
    if config.source.uses_http:
        from emosense.firmware.capture.http_camera import HttpCamera

        return HttpCamera(config, decoder)
    from emosense.firmware.capture.rtsp_camera import RtspCamera

    return RtspCamera(config, decoder)


def _read_connection(camera: _Camera, source: CameraSource) -> RawFrameStream:
    """Yield the items of one connection. Raise CameraError if it fails, or ends without a frame."""
    has_frame = False
    for item in camera.read_frames():
        has_frame = has_frame or isinstance(item, RawFrame)
        yield item
    if not has_frame:
        raise network_errors.make_no_image_error(source)


def _repeat_error(error: CameraError, duration_seconds: float) -> RawFrameStream:
    """Sleep for `duration_seconds`, yielding `error` at once and then as a heartbeat."""
    while duration_seconds > 0:
        yield error
        time.sleep(min(duration_seconds, HEARTBEAT_INTERVAL_SECONDS))
        duration_seconds -= HEARTBEAT_INTERVAL_SECONDS
