"""Converts an array from the Python API's caller to a greyscale image."""

import numpy as np
from numpy.typing import NDArray

from emosense.common.errors import UsageError

CHANNEL_COUNTS = (1, 3, 4)  # grey, BGR and BGRA


def convert_to_grey(array: object) -> NDArray[np.uint8]:
    """Return contiguous luma from a grey, BGR or BGRA `array` (OpenCV's order), which is not modified."""
    if not isinstance(array, np.ndarray):
        raise UsageError(f"array must be a NumPy array, got {type(array).__name__}")
    has_image_shape = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in CHANNEL_COUNTS)
    if array.dtype != np.uint8 or not has_image_shape or not array.size:
        raise UsageError(
            "array must be uint8 with shape (height, width) for grey or (height, width, 3) for BGR, "
            f"got shape {array.shape} and dtype {array.dtype}"
        )
    pixels = np.ascontiguousarray(array)
    if pixels.size == pixels.shape[0] * pixels.shape[1]:
        return pixels.reshape(pixels.shape[:2])
    import cv2  # a large import, which greyscale input does not need

    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY))
