"""Renders the basis images and the prototypes of an `ica` model."""

import io

import numpy as np
from PIL import Image

from emosense.common.errors import UsageError
from emosense.models.classification.methods.ica import CROP_HEIGHT_PIXELS, CROP_WIDTH_PIXELS
from emosense.models.classification.model_file import Array, ModelFile

MAX_COLUMNS = 15
PADDING_PIXELS = 2


def render_montages(file: ModelFile) -> dict[str, bytes]:
    """Return PNGs by file name: the basis images by descending discriminability, and the label prototypes."""
    if file.method != "ica":
        raise UsageError(f"only an ica model has basis images and prototypes, got a {file.method} model")
    if "basis" in file.arrays:
        basis = file.arrays["basis"].astype(int) + 128
    else:  # features=grey selects pixels, which are shown as a mask
        basis = 255 * np.isin(np.arange(CROP_HEIGHT_PIXELS * CROP_WIDTH_PIXELS), file.arrays["chosen"])
    return {"basis.png": _render_montage(basis), "prototypes.png": _render_montage(file.arrays["prototypes"])}


def _render_montage(images: Array) -> bytes:
    tiles = images.reshape(-1, CROP_HEIGHT_PIXELS, CROP_WIDTH_PIXELS).astype(np.uint8)
    column_count = min(len(tiles), MAX_COLUMNS)
    padding = (0, -len(tiles) % column_count), (0, PADDING_PIXELS), (0, PADDING_PIXELS)
    tiles = np.pad(tiles, padding, constant_values=255)
    montage = np.vstack([np.hstack(list(row)) for row in tiles.reshape(-1, column_count, *tiles.shape[1:])])
    buffer = io.BytesIO()
    Image.fromarray(montage).save(buffer, "PNG")
    return buffer.getvalue()
