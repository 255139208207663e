"""Decodes an IP camera's video stream with FFmpeg.

FFmpeg's messages include the URL with its password, so none of their text is propagated.
"""

from collections.abc import Callable

import av
from av.container import InputContainer

from emosense.common.errors import CameraError
from emosense.firmware.capture import network_errors
from emosense.firmware.capture.camera_source import CameraSource
from emosense.firmware.capture.frame import RawFrameStream
from emosense.firmware.capture.stream_decoder import StreamDecoder
from emosense.media.frame_conversion import FrameConverter, FrameCropper
from emosense.media.frame_geometry import MAX_FRAME_PIXELS
from emosense.media.luma_plane import LumaPlane

type VideoPacket = av.Packet[av.VideoStream]


def decode_container(open_container: Callable[[], InputContainer], decoder: StreamDecoder) -> RawFrameStream:
    """Open a container, and yield the items of its first video stream. Raises CameraError."""
    try:
        with open_container() as container:
            for stream in container.streams.video[:1]:
                if stream.codec_context is not None:
                    packets = (packet for packet in container.demux(stream) if packet.size)
                    yield from decoder.decode_packets(FfmpegCodec(stream, decoder), packets)
    except av.FFmpegError as error:
        raise _convert_error(decoder.config.source, error) from None


class FfmpegCodec:
    """A `stream_decoder.Codec`."""

    def __init__(self, stream: av.VideoStream, decoder: StreamDecoder) -> None:
        self._context, self._time_base_seconds = stream.codec_context, float(stream.time_base or 0)
        self._config, self._rate = decoder.config, decoder.rate
        self._cropper, self._converter = FrameCropper(self._config.crop), FrameConverter()
        self.is_intra_only = self._context.codec.intra_only
        self._context.thread_count, self._context.options = 1, {"max_pixels": str(MAX_FRAME_PIXELS)}
        if self.is_intra_only:  # by default, a truncated JPEG is completed with an earlier frame's pixels
            self._context.options |= {"err_detect": "explode"}

    def is_key_frame(self, packet: VideoPacket) -> bool:
        return self.is_intra_only or packet.is_keyframe

    def get_stream_seconds(self, packet_or_image: VideoPacket | av.VideoFrame) -> float | None:
        pts = packet_or_image.pts
        return pts * self._time_base_seconds if pts is not None and self._time_base_seconds else None

    def decode_packet(self, packet: VideoPacket) -> av.VideoFrame | None:
        if not self.is_intra_only:
            self._context.skip_frame = "NONREF" if self._rate.is_idle else "DEFAULT"
        try:
            frames = self._context.decode(packet)
        except av.InvalidDataError:  # the decoder recovers at the next key frame
            return None
        return frames[-1] if frames else None

    def convert_image(self, image: av.VideoFrame) -> tuple[LumaPlane, float]:
        config, pixel_aspect_ratio = self._config, float(self._context.sample_aspect_ratio or 1)
        cropped = self._cropper.crop_frame(image)
        size = config.fit_crop(
            (image.width, image.height), (cropped.width, cropped.height), pixel_aspect_ratio
        )
        return self._converter.convert_to_plane(cropped, *size), cropped.height / size[1]


def _convert_error(source: CameraSource, error: av.FFmpegError) -> CameraError:
    match error:
        case av.HTTPUnauthorizedError() | av.HTTPForbiddenError():
            return network_errors.make_status_error(source, 401)
        case av.HTTPBadRequestError():  # FFmpeg logs only the statuses above 400
            return network_errors.make_status_error(source, 400)
        case av.InvalidDataError() | av.EOFError():
            return network_errors.make_no_image_error(source)
        case TimeoutError() | av.ExitError():
            return network_errors.make_timeout_error(source)
    return network_errors.make_unreachable_error(source, error.strerror)
