"""Reads an HTTP camera: Motion JPEG, FLV, or a URL that returns one JPEG per request."""

import re
import ssl
from collections.abc import Iterator
from contextlib import closing, suppress
from http.client import HTTPException, HTTPResponse, IncompleteRead
from itertools import chain

from emosense.common.errors import CameraError
from emosense.firmware.capture import network_errors
from emosense.firmware.capture.frame import CaptureConfig, RawFrameStream
from emosense.firmware.capture.http_client import HttpClient
from emosense.firmware.capture.jpeg_codec import JpegCodec
from emosense.firmware.capture.jpeg_splitter import JPEG_SIGNATURE, split_jpegs
from emosense.firmware.capture.stream_decoder import (
    CONNECT_TIMEOUT_SECONDS,
    READ_TIMEOUT_SECONDS,
    StreamDecoder,
)

FLV_SIGNATURE = b"FLV\x01"
# FLV declares its streams only with their first packets, so FFmpeg must read ahead a little.
FLV_OPTIONS = {"analyzeduration": "300000", "fpsprobesize": "0"}
CHUNK_BYTES = 64 << 10
MAX_TEXT_BYTES = 64 << 10
HTML_PATTERN = rb"(?i)<(!doctype html|html|body|form|script)"
LOGIN_PATTERN = rb"(?i)log[ _-]?[io]n|sign[ _-]?in|passw|unauthori[sz]ed|authenticat|credential"
LOGIN_PAGE_REMEDY = (
    "the sensor cannot fill in a form: copy the stream or snapshot URL from the camera's manual into "
    f"camera.source, with the login in it; {network_errors.RETRY_NOTE}"
)


class HttpCamera:
    def __init__(self, config: CaptureConfig, decoder: StreamDecoder) -> None:
        self._source, self._decoder, self._jpeg_codec = config.source, decoder, JpegCodec(config)
        self._client = HttpClient(config, CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS)

    def read_frames(self) -> RawFrameStream:
        """Send one request, and yield frames until its response ends. Raises CameraError."""
        is_complete = False
        try:
            with closing(self._client.open_response()) as response:
                yield from self._decode_response(response)
                is_complete = response.isclosed() or response.length == 0
        except (OSError, HTTPException, ValueError) as error:
            raise self._convert_error(error) from None
        finally:
            if not is_complete:
                self._client.close()

    def close(self) -> None:
        self._client.close()

    def _decode_response(self, response: HTTPResponse) -> RawFrameStream:
        """Select the format by content, because cameras mislabel it."""
        chunks, head = _read_chunks(response), b""
        for chunk in chunks:
            head += chunk
            if head.startswith(FLV_SIGNATURE):
                yield from self._decode_flv(chain([head], chunks))
                return
            if JPEG_SIGNATURE in head:
                yield from self._decoder.decode_packets(self._jpeg_codec, split_jpegs(chain([head], chunks)))
                return
            if len(head) > MAX_TEXT_BYTES:
                break
        raise self._describe_text(head)

    def _decode_flv(self, chunks: Iterator[bytes]) -> RawFrameStream:
        import av  # a JPEG camera does not need FFmpeg

        from emosense.firmware.capture.ffmpeg_codec import decode_container

        reader = _ChunkReader(chunks)
        return decode_container(
            lambda: av.open(reader, "r", "flv", container_options=FLV_OPTIONS), self._decoder
        )

    def _describe_text(self, text: bytes) -> CameraError:
        is_html, mentions_login = re.search(HTML_PATTERN, text), re.search(LOGIN_PATTERN, text)
        if is_html and mentions_login:
            return network_errors.LoginError(
                self._source, "answers with a login page instead of an image", LOGIN_PAGE_REMEDY
            )
        if mentions_login:  # for example, Reolink's JSON with status 200
            return network_errors.make_status_error(self._source, 401)
        return network_errors.make_no_image_error(self._source)

    def _convert_error(self, error: Exception) -> CameraError:
        """An exception's text may quote the URL, so only `strerror` is used."""
        match error:
            case ssl.SSLCertVerificationError():
                predicate = f"has a certificate that is not trusted ({error.verify_message})"
                return network_errors.NetworkCameraError(self._source, predicate, network_errors.TLS_REMEDY)
            case TimeoutError():
                return network_errors.make_timeout_error(self._source)
            case OSError():
                cause = error.strerror or "it closed the connection"
                return network_errors.make_unreachable_error(self._source, cause)
            case ValueError():
                return network_errors.make_unreachable_error(self._source, "invalid host or port")
        return network_errors.make_no_image_error(self._source)


def _read_chunks(response: HTTPResponse) -> Iterator[bytes]:
    """Yield the body as it arrives. A truncated body ends like a complete one."""
    with suppress(IncompleteRead):
        while chunk := response.read1(CHUNK_BYTES):
            yield chunk


class _ChunkReader:
    """The file interface that FFmpeg reads. `read` returns what has arrived, without waiting for `size`."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._remainder = chunks, b""

    def read(self, size: int) -> bytes:
        data = self._remainder or next(self._chunks, b"")
        self._remainder = data[size:]
        return data[:size]
