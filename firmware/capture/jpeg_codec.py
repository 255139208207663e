"""Decodes an HTTP camera's JPEGs with Pillow, which skips chroma and needs less memory than FFmpeg."""

from io import BytesIO
from math import ceil

from PIL import Image, JpegImagePlugin

from emosense.firmware.capture.frame import CaptureConfig
from emosense.media.frame_geometry import MAX_FRAME_PIXELS
from emosense.media.luma_plane import LumaPlane
from emosense.media.orientation import compute_pixel_bounds


class JpegCodec:
    """A `stream_decoder.Codec`. It also crops and reduces while it decodes."""

    is_intra_only = True

    def __init__(self, config: CaptureConfig) -> None:
        self._config = config

    def is_key_frame(self, packet: bytes) -> bool:
        return True

    def get_stream_seconds(self, packet_or_image: object) -> None:
        """Motion JPEG has no timestamps."""

    def decode_packet(self, packet: bytes) -> tuple[LumaPlane, float] | None:
        try:
            with JpegImagePlugin.JpegImageFile(BytesIO(packet)) as image:
                return self._decode_image(image) if image.width * image.height <= MAX_FRAME_PIXELS else None
        except (OSError, SyntaxError, ValueError):  # Pillow raises SyntaxError for a corrupt header
            return None

    def convert_image(self, image: tuple[LumaPlane, float]) -> tuple[LumaPlane, float]:
        return image

    def _decode_image(self, image: JpegImagePlugin.JpegImageFile) -> tuple[LumaPlane, float]:
        config, (width, height) = self._config, image.size
        x_density, y_density = image.info.get("jfif_density", (1, 1))
        pixel_aspect_ratio = x_density / y_density if x_density and y_density else 1
        left, top, crop_width, crop_height = compute_pixel_bounds(config.crop, width, height)
        size = config.fit_crop(image.size, (crop_width, crop_height), pixel_aspect_ratio)
        # libjpeg halves the image up to three times, at less than the cost of decoding it.
        draft = image.draft("L", (ceil(width * size[0] / crop_width), ceil(height * size[1] / crop_height)))
        scale = draft[1][2] / width if draft else 1
        box = left * scale, top * scale, (left + crop_width) * scale, (top + crop_height) * scale
        luma = image if image.mode == "L" else image.convert("L")
        if box != (0, 0, *size) or luma.size != size:
            luma = luma.resize(size, Image.Resampling.BILINEAR, box)
        return LumaPlane(memoryview(luma.tobytes()), *size, size[0]), crop_height / size[1]
