"""Renders an expression on a neutral face, by warping and shading it as the action units would.

No set that may be trained on shows one person both neutral and with an expression. Synthetic pairs do.
"""

import cv2
import numpy as np

from emosense.models.pretraining.action_units import (
    ACTION_UNITS,
    EXPRESSIONS,
    MESH_REGIONS,
    Crease,
    Intensities,
)
from emosense.models.pretraining.sample_set import LOWER_EYELIDS, UPPER_EYELIDS, Array

MESH_INDICES = [index for indices in MESH_REGIONS.values() for index in indices]
_POINT_REGIONS = [name for name, indices in MESH_REGIONS.items() for _ in indices]
_ROWS = {name: [row for row, other in enumerate(_POINT_REGIONS) if other == name] for name in MESH_REGIONS}
_SIDE_SIGNS = np.array(
    [sign for indices in MESH_REGIONS.values() for sign in ((-1, 1) if len(indices) == 2 else (0,))]
)
MIN_INTENSITY, MAX_INTENSITY = 0.35, 1.2  # factor on a variant's typical intensities
HEAD_ROTATION_SIGMA_RADIANS = 0.11  # in yaw and in pitch
TOOTH_HEIGHT_FRACTION = 0.045  # of the face's size


def sample_intensities(rng: np.random.Generator, expression: str) -> Intensities:
    """Return the action units' intensities for one random instance of `expression`."""
    upper, lower = (variants[rng.integers(len(variants))] for variants in EXPRESSIONS[expression])
    overall = rng.uniform(MIN_INTENSITY, MAX_INTENSITY)
    return {name: typical * overall * rng.uniform(0.65, 1.25) for name, typical in (upper | lower).items()}


def render_expression(
    rng: np.random.Generator, pixels: Array, mesh: Array, size: float, intensities: Intensities
) -> Array:
    """Return an upright, neutral face with the action units applied. `mesh` and `size` are in pixels."""
    start = mesh[MESH_INDICES].astype(np.float32)
    displacements = np.zeros_like(start)
    for name, intensity in intensities.items():
        asymmetry = 1 + _SIDE_SIGNS * rng.normal(0, 0.12)
        for regions, (outwards, down) in ACTION_UNITS[name].displacements.items():
            rows = [
                row
                for region in ([regions] if isinstance(regions, str) else regions)
                for row in _ROWS[region]
            ]
            direction = np.column_stack([_SIDE_SIGNS[rows] * outwards, np.full(len(rows), down)])
            displacements[rows] += (
                direction * asymmetry[rows, None] * intensity * size * rng.uniform(0.8, 1.2)
            )
    # A small head rotation displaces each point in proportion to its depth.
    nose_distance = np.linalg.norm(start - start[_ROWS["nose tip"]], axis=1, keepdims=True) / size
    depth = 0.25 * np.exp(-((nose_distance / 0.45) ** 2)) + 0.1 * np.exp(-((nose_distance / 0.1) ** 2))
    end = (start + displacements + depth * size * rng.normal(0, HEAD_ROTATION_SIGMA_RADIANS, 2)).astype(
        np.float32
    )
    for upper, lower in (
        ("upper lid", "lower lid"),
        ("upper seam", "lower seam"),
        ("upper seam side", "lower seam side"),
    ):
        end[_ROWS[upper], 1] = np.minimum(end[_ROWS[upper], 1], end[_ROWS[lower], 1])
    grid = np.indices(pixels.shape, np.float32)[::-1].reshape(2, -1).T + 0.5
    face = _draw_creases(rng, _warp_pixels(pixels, grid, start, end), grid, end, size, intensities)
    face = _draw_open_mouth(rng, face, grid, start, end, size, intensities)
    return face.reshape(pixels.shape).clip(0, 255).astype(np.uint8)


def render_eye_closure(
    rng: np.random.Generator, pixels: Array, mesh: Array, size: float, closures: tuple[float, float]
) -> Array:
    """Return `pixels` with the lids of the image's left and right eye closed by `closures`, from 0 to 1."""
    coordinates: Array = np.indices(pixels.shape, np.float32) + 0.5
    y, x = coordinates
    source_y, shade = y.copy(), np.ones(pixels.shape, np.float32)
    lash_height, lid_height, sag = size * rng.uniform((0.004, 0.035, -0.006), (0.022, 0.06, 0.014))
    lash_darkness, lash_width = rng.uniform(0.1, 0.65), size * rng.uniform(0.007, 0.015)
    for upper_indices, lower_indices, closure in zip(UPPER_EYELIDS, LOWER_EYELIDS, closures, strict=True):
        upper, lower = (np.interp(x[0], *mesh[indices].T) for indices in (upper_indices, lower_indices))
        left, right = mesh[upper_indices][[0, -1], 0]
        extent = (1 - ((2 * x[0] - left - right) / (1.25 * (right - left) + 1e-3)) ** 2).clip(0, 1) ** 0.5
        edge = upper + (np.maximum(lower - upper, 0) + (sag + 0.008 * size) * extent) * closure
        # The skin between `anchor` and the lashes stretches, and the lashes move down unscaled.
        anchor, lashes = upper - lash_height - lid_height, edge - lash_height
        stretched = anchor + (y - anchor) * lid_height / np.maximum(lashes - anchor, 1e-3)
        on_lid = np.where(y < lashes, stretched, y - (edge - upper))
        source_y = np.where((y > anchor) & (y < edge) & (extent > 0), on_lid, source_y)
        shade *= 1 - lash_darkness * closure * extent * np.exp(-(((y - edge) / lash_width) ** 2) / 2)
    warped = cv2.remap(pixels, x - 0.5, source_y.astype(np.float32) - 0.5, cv2.INTER_LINEAR)
    return np.asarray(warped * shade).astype(np.uint8)


def _draw_creases(
    rng: np.random.Generator, face: Array, grid: Array, points: Array, size: float, intensities: Intensities
) -> Array:
    gain = rng.uniform(0.2, 1.5)  # young skin hardly creases
    for name, intensity in intensities.items():
        for crease in ACTION_UNITS[name].creases:
            depth = min(crease.depth * intensity * gain * rng.uniform(0.6, 1.4), 0.6)
            face = face * (1 - _compute_crease_mask(grid, points, crease, size) * depth)
    return face


def _warp_pixels(pixels: Array, grid: Array, start: Array, end: Array) -> Array:
    """Return the flattened image with points `start` moved to `end`, by inverse distance weighting."""
    weights = (grid[:, :1] - end[:, 0]) ** 2 + (grid[:, 1:] - end[:, 1]) ** 2 + 1
    weights = 1 / (weights * weights)
    source = grid - 0.5 - weights @ (end - start) / (weights.sum(1, keepdims=True) + 2e-5)
    positions = source.reshape(*pixels.shape, 2).astype(np.float32)
    warped = cv2.remap(
        pixels, positions[..., 0], positions[..., 1], cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    return np.asarray(warped, np.float32).ravel()


def _compute_crease_mask(grid: Array, points: Array, crease: Crease, size: float) -> Array:
    """Return a flat mask that is 1 on the crease, on both sides of the face, and falls to 0 beside it."""
    starts, ends = points[_ROWS[crease.start]], points[_ROWS[crease.end]]
    if crease.start == crease.end:
        ends = ends[::-1]
    mask = np.zeros(len(grid), np.float32)
    for first, last in zip(*np.broadcast_arrays(starts, ends), strict=True):
        direction, offset = last - first, grid - first
        offset -= (offset @ direction / (direction @ direction + 1e-6)).clip(0, 1)[:, None] * direction
        squared_distance = offset[:, 0] ** 2 + offset[:, 1] ** 2
        mask = np.maximum(mask, np.exp(-squared_distance / (2 * (crease.width * size) ** 2)))
    return mask


def _draw_open_mouth(
    rng: np.random.Generator,
    face: Array,
    grid: Array,
    start: Array,
    end: Array,
    size: float,
    intensities: Intensities,
) -> Array:
    """Paint teeth and shadow between parted lips. Teeth are visible as far as a lip is retracted."""

    def interpolate_seam(points: Array, lip: str) -> Array:
        rows = [*_ROWS["corner"], *_ROWS[f"{lip} seam side"], *_ROWS[f"{lip} seam"]]
        return np.asarray(np.interp(grid[:, 0], *points[rows][np.argsort(points[rows, 0])].T))

    top, bottom, y = interpolate_seam(end, "upper"), interpolate_seam(end, "lower"), grid[:, 1]
    if (bottom - top).max() - (
        interpolate_seam(start, "lower") - interpolate_seam(start, "upper")
    ).max() < 0.5:
        return face
    overlap = (0.15 * (bottom - top)).clip(0, 0.6)  # covers the stretched line between the lips
    interior = (np.minimum(y + 0.5, bottom + overlap) - np.maximum(y - 0.5, top - overlap)).clip(0, 1)
    upper_exposure = (
        intensities.get("upper lip raiser", 0) + intensities.get("corner puller", 0) + rng.uniform(-0.1, 0.5)
    )
    lower_exposure = intensities.get("lower lip depressor", 0) * rng.uniform(0.2, 1.1)
    tooth_height = TOOTH_HEIGHT_FRACTION * size
    teeth = np.maximum(
        top + min(upper_exposure, 1) * tooth_height - y + 0.5,
        y + 0.5 - bottom + lower_exposure * tooth_height * 0.7,
    ).clip(0, 1)
    left, right = end[_ROWS["corner"], 0]
    teeth *= (1 - ((2 * grid[:, 0] - left - right) / (right - left)) ** 2).clip(0, 1) ** 0.7
    skin = np.quantile(face[np.abs(grid - end[_ROWS["nose tip"]]).max(1) < 0.2 * size], 0.7)
    shadow = skin * rng.uniform(0.08, 0.36)
    return np.asarray(face + (shadow + teeth * (skin * rng.uniform(0.75, 1.3) - shadow) - face) * interior)
