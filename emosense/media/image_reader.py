"""Decodes image files to upright 8-bit pixels. The format is detected from the contents."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from emosense.common.errors import EmosenseError, UsageError
from emosense.media.file_types import HEIC_BRANDS, get_iso_brand, read_header
from emosense.media.orientation import UPRIGHT, Orientation

MAX_IMAGE_PIXELS = 210_000_000  # above the 200 megapixels of the largest phone cameras
# An allowlist, so that Pillow never uses its rare decoders or runs Ghostscript.
FORMATS = ("JPEG", "PNG", "BMP", "PPM", "GIF", "WEBP", "TIFF", "AVIF", "JPEG2000")
EXIF_ORIENTATIONS = {
    2: Orientation(0, mirror=True),
    3: Orientation(180),
    4: Orientation(180, mirror=True),
    5: Orientation(90, mirror=True),
    6: Orientation(90),
    7: Orientation(270, mirror=True),
    8: Orientation(270),
}
STRIP_ROWS = 128
MAX_SPOOL_MEMORY_BYTES = 48 << 20  # 16 megapixels of BGR


def configure_pillow() -> None:
    """Raise Pillow's size limit to MAX_IMAGE_PIXELS. This is process-wide, so the API must not call it."""
    Image.MAX_IMAGE_PIXELS = MAX_IMAGE_PIXELS
    warnings.filterwarnings("ignore", module="PIL")  # warnings about image size and unused metadata


def read_image(path: Path | str) -> NDArray[np.uint8]:
    """Return luma, with EXIF orientation applied and alpha discarded."""
    with _open_image(Path(path)) as file:
        file.draft("L", None)  # makes the JPEG decoder skip chroma
        file.load()
        luma = file
        if file.mode != "L":
            luma = convert_to_8_bit(file).convert("L")
            luma.info = file.info
            file.close()  # frees the colour pixels before the copies below
        ImageOps.exif_transpose(luma, in_place=True)
        return np.asarray(luma)


def read_colour_image(path: Path | str, orientation: Orientation = UPRIGHT) -> NDArray[np.uint8]:
    """Return writable BGR, with EXIF orientation and then `orientation` applied, and alpha discarded.

    The pixels of a large image pass through a temporary file, so that only one copy is in memory at a time.
    """
    from tempfile import SpooledTemporaryFile  # `read_image` does not need this import

    with _open_image(Path(path)) as file, SpooledTemporaryFile(MAX_SPOOL_MEMORY_BYTES) as spool:
        file.load()
        exif_orientation = EXIF_ORIENTATIONS.get(file.getexif().get(ExifTags.Base.Orientation, 1), UPRIGHT)
        (width, height), image = file.size, convert_to_8_bit(file)
        for top in range(0, height, STRIP_ROWS):
            strip = image.crop((0, top, width, min(top + STRIP_ROWS, height)))
            spool.write(strip.convert("RGB").tobytes("raw", "BGR"))
        file.close()
        spool.seek(0)
        is_transposed = (exif_orientation.rotation + orientation.rotation) % 180
        pixels = np.empty((width, height, 3) if is_transposed else (height, width, 3), np.uint8)
        stored_view = exif_orientation.get_source_view(orientation.get_source_view(pixels))
        for top in range(0, height, STRIP_ROWS):
            rows = stored_view[top : top + STRIP_ROWS]
            rows[:] = np.frombuffer(spool.read(rows.size), np.uint8).reshape(rows.shape)
        return pixels


@contextmanager
def _open_image(path: Path) -> Iterator[Image.Image]:
    """Yield the undecoded image. Convert any exception, also from the block, to EmosenseError."""
    try:
        with closing(_identify_image(path)) as file:
            if file.width * file.height > MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError  # Pillow raises this only at twice the limit
            yield file
        return
    except Image.DecompressionBombError:
        limit_pixels = min(MAX_IMAGE_PIXELS, 2 * (Image.MAX_IMAGE_PIXELS or MAX_IMAGE_PIXELS))
        cause = f"larger than the limit of {limit_pixels // 10**6} megapixels"
    except MemoryError:
        cause = "too large for the available memory"
    except UnidentifiedImageError:
        cause = "not an image, or corrupt"
    except UsageError as error:  # an optional decoder is not installed
        cause = str(error)
    except EmosenseError:
        raise
    except Exception as error:  # Pillow's decoders raise many exception types for a corrupt file
        cause = getattr(error, "strerror", None) or f"truncated or corrupt ({str(error).strip()})"
    raise EmosenseError(f"{path}: {cause}")


def _identify_image(path: Path) -> Image.Image:
    try:
        return Image.open(path, formats=FORMATS)
    except UnidentifiedImageError:
        if get_iso_brand(read_header(path)) not in HEIC_BRANDS:
            raise
    from emosense.common.optional_dependencies import require_module

    require_module("pillow_heif", "HEIC")
    from pillow_heif import HeifImageFile

    # Constructed directly, because registering the plugin would change Pillow for the API's caller.
    image: Image.Image = HeifImageFile(path)
    return image


def convert_to_8_bit(image: Image.Image) -> Image.Image:
    """Scale high-bit-depth greyscale to 8 bits, which Pillow's own conversion would clip."""
    if image.mode == "LAB":
        return image.getchannel("L")
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.asarray(image)
    max_value = float(values.max())
    if image.mode == "F" and max_value <= 1:
        scaled = values * 255 + 0.5
    else:
        bit_depth = max(8, int(max_value).bit_length())  # machine-vision cameras store 10 or 12 bits unscaled
        scaled = values // (1 << (bit_depth - 8 if bit_depth <= 12 else max(8, bit_depth - 8)))
    return Image.fromarray(scaled.clip(0, 255).astype(np.uint8))
