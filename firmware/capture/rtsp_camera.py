"""Reads an RTSP camera through FFmpeg.

FFmpeg's messages include the URL with its password, so none of their text is propagated.
"""

import errno
import os
import re

import av
from av.container import InputContainer

from emosense.common.errors import CameraError
from emosense.firmware.capture import network_errors
from emosense.firmware.capture.ffmpeg_codec import decode_container
from emosense.firmware.capture.frame import CaptureConfig, RawFrameStream
from emosense.firmware.capture.stream_decoder import (
    CONNECT_TIMEOUT_SECONDS,
    READ_TIMEOUT_SECONDS,
    StreamDecoder,
)

# FFmpeg has one error code for most statuses, and gives the status itself only in its log.
STATUS_PATTERN = r"method \w+ failed: ([45]\d\d)"
REDIRECT_LOOP_MESSAGE = "Too many RTSP redirects"


class RtspCamera:
    def __init__(self, config: CaptureConfig, decoder: StreamDecoder) -> None:
        self._source, self._decoder = config.source, decoder
        self._is_verifying_tls = config.verify_tls and config.source.url.startswith("rtsps:")
        self._options = {
            "probesize": "32",  # probed packets are buffered, adding latency
            "analyzeduration": "1",
            "rtsp_flags": "prefer_tcp",
            "allowed_media_types": "video",
            "tls_verify": str(int(config.verify_tls)),  # even for rtsp://, which may redirect to rtsps://
        }
        if self._is_verifying_tls:
            import ssl  # plain RTSP does not need it

            self._options["ca_file"] = ssl.get_default_verify_paths().cafile or ""
        # FFmpeg would send TLS through this proxy, with the login. This is the capture process.
        os.environ.pop("http_proxy", None)

    def read_frames(self) -> RawFrameStream:
        """Connect, and yield frames until the connection closes. Raises CameraError."""
        return decode_container(self._open_container, self._decoder)

    def close(self) -> None:
        """Do nothing: no connection outlives `read_frames`."""

    def _open_container(self) -> InputContainer:
        options = {name: value for name, value in self._options.items() if value}
        av.logging.set_level(av.logging.ERROR)
        av.logging.set_skip_repeated(False)
        try:
            with av.logging.Capture() as records:
                # Format autodetection would parse a %40d in the password as an image sequence pattern.
                timeouts = CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS
                return av.open(self._source.url, "r", "rtsp", container_options=options, timeout=timeouts)
        except av.FFmpegError as error:
            raise self._convert_error(error, "".join(message for _, _, message in records)) from None
        finally:
            av.logging.set_level(None)

    def _convert_error(self, error: av.FFmpegError, log_text: str) -> CameraError | av.FFmpegError:
        if statuses := re.findall(STATUS_PATTERN, log_text):
            return network_errors.make_status_error(self._source, int(statuses[-1]))
        if REDIRECT_LOOP_MESSAGE in log_text:
            return network_errors.make_redirect_loop_error(self._source)
        if error.errno == errno.EIO and self._is_verifying_tls:
            predicate = "cannot be reached, or its certificate is not trusted"
            return network_errors.NetworkCameraError(self._source, predicate, network_errors.TLS_REMEDY)
        return error
