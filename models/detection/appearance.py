"""Appearance distance between thumbnails of a face in consecutive frames. It cannot identify a person."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from emosense.firmware.kernels import project_vector
from emosense.models import WEIGHTS_DIRECTORY
from emosense.models.detection.input_specs import THUMBNAIL_SPEC

THUMBNAIL_SIDE_PIXELS = THUMBNAIL_SPEC.side
THUMBNAIL_PIXEL_FRACTION = THUMBNAIL_SPEC.zoom / THUMBNAIL_SPEC.side  # one pixel, relative to the face size
Thumbnail = bytes  # int8 pixels


@cache
def _load_projection() -> NDArray[np.int8]:
    """Return axes with high variance between people, and low variance from expression, light or alignment."""
    projection: NDArray[np.int8] = np.load(WEIGHTS_DIRECTORY / "appearance.npy")
    return projection


def compute_cosine_distance(first: Thumbnail, second: Thumbnail) -> float:
    """Return 0 for identical thumbnails, and about 0.7 for thumbnails of different people."""
    a, b = (
        project_vector(_load_projection(), np.frombuffer(thumbnail, np.int8)).astype(float)
        for thumbnail in (first, second)
    )
    return float(1 - a @ b / np.sqrt((a @ a) * (b @ b) + 1))
