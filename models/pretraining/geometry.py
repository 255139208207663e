"""Vectorised rotated boxes: each row is centre x, centre y, size, and roll in radians."""

from collections.abc import Sequence

import numpy as np

from emosense.firmware.kernels import ImagePyramid
from emosense.models.detection.geometry import LANDMARK_TEMPLATE
from emosense.models.pretraining.sample_set import Array

MIRRORED_LANDMARK_ORDER = [1, 0, 2, 4, 3]


def to_complex(points: Array) -> Array:
    return np.asarray(points[..., 0] + 1j * points[..., 1])


def fit_boxes(landmarks: Array) -> Array:
    """Return the box of each float[5, 2] in `landmarks`.

    Yaw shortens the eye distance, so the size derived from it is at least 0.9 of the one derived from height.
    """
    points = to_complex(landmarks)
    eyes, mouth = points[:, :2].mean(1), points[:, 3:].mean(1)
    (eye_u, eye_v), mouth_v = LANDMARK_TEMPLATE[1], LANDMARK_TEMPLATE[4][1]
    x_axis = (points[:, 1] - points[:, 0]) / (2 * eye_u)
    y_axis = (mouth - eyes) / (mouth_v - eye_v)
    size = (abs(y_axis) + np.maximum(abs(x_axis), 0.9 * abs(y_axis))) / 2
    centre = eyes - eye_v * y_axis
    return np.stack([centre.real, centre.imag, size, np.angle(2 * x_axis - 1j * y_axis)], 1)


def to_box_coordinates(boxes: Array, points: Array) -> Array:
    """Return complex `points`, one row per box, as offsets from that box's centre in units of its size."""
    centre, axis = to_complex(boxes), boxes[:, 2] * np.exp(1j * boxes[:, 3])
    return np.asarray((points - centre[:, None]) / axis[:, None])


def jitter_boxes(
    rng: np.random.Generator, boxes: Array, shift: Array | float, zoom: Array | float, roll: Array | float
) -> Array:
    """Return `boxes` with Gaussian noise: `shift` in box sizes, `zoom` in log size and `roll` in radians."""
    noise = rng.standard_normal(boxes.shape).T
    x, y, size, angle = boxes.T
    centre = x + noise[0] * shift * size, y + noise[1] * shift * size
    return np.stack([*centre, size * np.exp(noise[2] * zoom), angle + noise[3] * roll], 1)


def crop_patches(
    images: Sequence[ImagePyramid], indices: Array, boxes: Array, side: int, zoom: float = 1.0
) -> Array:
    """Return uint8[n, side, side]: each of `boxes`, scaled by `zoom`, from the image at its index."""
    scaled = (boxes * [1, 1, zoom, 1]).tolist()
    return np.stack(
        [images[index].crop_box(box, side) for index, box in zip(indices.tolist(), scaled, strict=True)]
    )
