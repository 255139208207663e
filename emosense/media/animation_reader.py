"""Decodes animated GIF, PNG, WebP and AVIF files to upright frames with timestamps."""

from collections.abc import Generator
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, ImageSequence

from emosense.common.errors import EmosenseError
from emosense.media.file_types import ANIMATION_FORMATS
from emosense.media.frame_geometry import MAX_FRAME_PIXELS
from emosense.media.image_reader import convert_to_8_bit

# As in browsers, a frame that declares at most MAX_IGNORED_DURATION_MS is shown for DEFAULT_DURATION_MS.
MAX_IGNORED_DURATION_MS, DEFAULT_DURATION_MS = 10, 100


def read_animation(path: Path, *, colour: bool = False) -> Generator[tuple[float, NDArray[np.uint8]]]:
    """Yield (seconds from the start, pixels) for each frame of one loop, as `read_video` does."""
    elapsed_ms = 0.0
    try:
        with Image.open(path, formats=ANIMATION_FORMATS) as file:
            # A PNG file may start with a fallback image that is not part of the animation.
            first_index = int(file.info.get("default_image", False))
            for frame in islice(ImageSequence.Iterator(file), first_index, None):
                if frame.width * frame.height > MAX_FRAME_PIXELS:
                    raise Image.DecompressionBombError
                image = convert_to_8_bit(ImageOps.exif_transpose(frame)).convert("RGB" if colour else "L")
                yield elapsed_ms / 1000, np.asarray(image)[..., ::-1].copy() if colour else np.asarray(image)
                duration_ms = frame.info.get("duration", 0)
                elapsed_ms += duration_ms if duration_ms > MAX_IGNORED_DURATION_MS else DEFAULT_DURATION_MS
    except Image.DecompressionBombError:
        raise EmosenseError(
            f"{path}: frames larger than the limit of {MAX_FRAME_PIXELS // 10**6} megapixels"
        ) from None
    except Exception as error:  # Pillow's decoders raise many exception types for a corrupt file
        raise EmosenseError(f"{path}: truncated or corrupt after {elapsed_ms / 1000:.1f} s") from error
