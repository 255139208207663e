"""The detector's training images: faces pasted into scenes, and scenes with the same seams but no face."""

import cv2
import numpy as np
import torch

from emosense.firmware.kernels import ImagePyramid
from emosense.models.pretraining.augmentation import degrade_images
from emosense.models.pretraining.datasets import Datasets
from emosense.models.pretraining.geometry import (
    MIRRORED_LANDMARK_ORDER,
    crop_patches,
    fit_boxes,
    to_box_coordinates,
    to_complex,
)
from emosense.models.pretraining.sample_set import Array

SIDE_PIXELS = 80
FERPLUS_FACE_COUNT = 16_000  # for their expressions and hands; FairFace has the more accurate landmarks


def _paste_crop(
    rng: np.random.Generator,
    scene: Array,
    crop: Array,
    scale: float,
    corner: Array,
    replicate_probability: float,
) -> Array:
    """Return `scene` with `crop`, resized by `scale`, pasted at `corner` as an oval or a square.

    With `replicate_probability`, the crop's own border is extended in place of the scene.
    """
    side = round(len(crop) * scale)
    resized = cv2.resize(crop, (side, side), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
    translation, size = np.array([[1, 0, corner[0]], [0, 1, corner[1]]], np.float32), scene.shape[::-1]
    variant = rng.random()
    border = cv2.BORDER_REFLECT if variant < 0.25 and side < SIDE_PIXELS else cv2.BORDER_REPLICATE
    foreground = cv2.warpAffine(resized, translation, size, borderMode=border).astype(np.float32)
    if variant < replicate_probability:
        return foreground.astype(np.uint8)
    axis = np.abs(np.linspace(-1, 1, side, dtype=np.float32)) ** (3 if variant < 0.82 else 30)
    alpha = np.clip((1.1 - axis[:, None] - axis * rng.uniform(0.9, 1.2)) * 5, 0, 1).astype(np.float32)
    background = np.full(scene.shape, rng.uniform(0, 255)) if rng.random() < 0.2 else scene
    if rng.random() < 0.12:  # backlight
        foreground = foreground * rng.uniform(0.3, 0.7)
        background = 255 - (255 - background) * rng.uniform(0.1, 0.7)
    blended = background + (foreground - background) * cv2.warpAffine(alpha, translation, size)
    return np.asarray(blended).astype(np.uint8)


def _mask_to_head_outline(rng: np.random.Generator, scene: Array, size: float) -> Array:
    """Return the central face of `size` pixels as a short-haired head and neck on a lighter background."""
    axis = (np.arange(SIDE_PIXELS) + 0.5 - SIDE_PIXELS / 2) / size
    x, y = axis - rng.normal(0, 0.03), axis[:, None]
    width = rng.uniform(0.38, 0.5)
    head = np.minimum(
        np.abs(x / width) ** 2.6 + np.abs((y + 0.1) / 0.75) ** 2.6, (x / width * 1.3) ** 2 + (y < 0) * 9
    )
    wall = rng.uniform(120, 255) + 60 * rng.normal(0, 0.5) * x + rng.uniform(0, 0.3) * (scene[::-1].T - 128.0)
    blended = wall + (scene * rng.uniform(0.5, 1) - wall) * np.clip((1.1 - head) * 4, 0, 1)
    return np.asarray(blended).clip(0, 255).astype(np.uint8)


class DetectorSamples:
    """`faces[i]` is at `boxes[i]` and complex `landmarks[i]`; roughly unless `is_reliable[i]`."""

    def __init__(self, datasets: Datasets, rng: np.random.Generator) -> None:
        fairface, ferplus = datasets.load_with_landmarks("fairface"), datasets.load_with_landmarks("ferplus")
        backgrounds = datasets.load_backgrounds()
        is_upright = np.abs(fit_boxes(ferplus["landmarks"])[:, 3]) < 0.15  # YuNet underestimates a large roll
        is_usable = ferplus["train"] & is_upright & (ferplus["score"] > 0.75) & (ferplus["votes"][:, -1] == 0)
        self.faces: list[ImagePyramid] = []
        landmarks, reliability = [], []
        for dataset, indices in (
            (fairface, np.flatnonzero(~fairface["held_out"])),
            (ferplus, np.flatnonzero(is_usable)[:FERPLUS_FACE_COUNT]),
        ):
            pixels, points = dataset["pixels"][indices], dataset["landmarks"][indices]
            median = np.median(points, 0)
            deviation = np.abs(fit_boxes(points) - fit_boxes(median[None]))[:, :3].max(1)
            is_reliable = (deviation < 0.25 * pixels.shape[1]) & (dataset["score"][indices] > 0.6)
            points = np.where(is_reliable[:, None, None], points, median)
            for crop, crop_points, box in zip(pixels, points, fit_boxes(points), strict=True):
                scale = round(rng.uniform(26, 44) / box[2] * len(crop)) / len(crop)
                corner = np.round(SIDE_PIXELS / 2 - box[:2] * scale)
                x, y = rng.integers(0, 240 - SIDE_PIXELS, 2)
                scene = backgrounds[rng.integers(len(backgrounds)), y : y + SIDE_PIXELS, x : x + SIDE_PIXELS]
                image = _paste_crop(rng, scene, crop, scale, corner, 0.55)
                if rng.random() < 0.22:
                    image = _mask_to_head_outline(rng, image, box[2] * scale)
                self.faces.append(ImagePyramid(image))
                landmarks.append(crop_points * scale + corner)
            reliability.append(is_reliable)
        self.landmarks, self.boxes = to_complex(np.array(landmarks)), fit_boxes(np.array(landmarks))
        self.is_reliable = np.concatenate(reliability)
        self.negatives: list[ImagePyramid] = []
        heads = fairface["pixels"][~fairface["held_out"]]
        for scene in backgrounds:
            # An inverted head has the skin, hair and seams of a positive.
            head = heads[rng.integers(len(heads)), ::-1]
            image = _paste_crop(rng, scene[:, ::-1], head, rng.uniform(0.4, 0.9), rng.integers(0, 110, 2), 0)
            patch = backgrounds[rng.integers(len(backgrounds)), 60:180, 100:220]
            image = _paste_crop(
                rng, image, patch, rng.uniform(0.4, 0.9), rng.integers((180, 0), (230, 140)), 0
            )
            image[160:, 120:200] = _mask_to_head_outline(rng, image[160:, 120:200], rng.uniform(26, 44))
            for pixels in (scene, scene[::-1], scene.T, 255 - scene[:, ::-1], image):
                self.negatives.append(ImagePyramid(np.ascontiguousarray(pixels)))

    def sample_indices(self, rng: np.random.Generator, count: int) -> Array:
        """Return indices into `faces`. Those with unreliable landmarks are drawn half as often."""
        indices = rng.integers(len(self.faces), size=2 * count)
        return np.asarray(indices[self.is_reliable[indices] | (rng.random(2 * count) < 0.5)][:count])

    def crop_faces(self, indices: Array, windows: Array, side: int, zoom: float) -> tuple[Array, Array]:
        """Return patches, every second one mirrored, and their landmarks as offsets in `windows`."""
        patches = crop_patches(self.faces, indices, windows, side, zoom)
        points = to_box_coordinates(windows, self.landmarks[indices])
        patches[::2], points[::2] = patches[::2, :, ::-1], -points[::2, MIRRORED_LANDMARK_ORDER].conj()
        return patches, np.stack([points.real, points.imag], -1)


def degrade_patches(
    rng: np.random.Generator, patches: Array, max_cut_fraction: float, severity: float
) -> torch.Tensor:
    """Return degraded `patches`. In some, up to `max_cut_fraction` is a replicated image border."""
    for index in np.flatnonzero(rng.random(len(patches)) < 0.12):
        rotated = np.rot90(patches[index], int(rng.integers(4)))
        depth = int(rng.random() * max_cut_fraction * len(rotated))
        rotated[:depth] = rotated[depth]
    return degrade_images(torch.tensor(patches).float(), 0.25 * severity, severity)
