"""Optical flow by the multichannel gradient model (Johnston, McOwan and Benton).

Each pixel is described by its Gaussian derivatives. Their gradients in x, y and time give a speed and an
inverse speed, parallel and orthogonal to each of eight orientations. The flow is a ratio of determinants.
"""

from functools import cache
from math import comb

import cv2
import numpy as np
from numpy.polynomial.hermite_e import hermeval

from emosense.models.classification.model_file import Array

MAX_DERIVATIVE_ORDER = 3
ORIENTATIONS_RADIANS = np.arange(8, dtype=np.float32)[:, None, None] * np.float32(np.pi / 8)
# A gradient measures a displacement of up to about one sigma, so each pass estimates the previous residual.
PASS_SIGMAS_PIXELS = (2.4, 1.6, 1.0, 1.0)
POOLING_SIGMA_RATIO = 1.5  # the sigma of the window that sums the products, relative to the derivatives'
MIN_ENERGY_FRACTION = 0.02  # of the mean gradient energy; estimates in flatter windows are attenuated


def compute_optical_flow(before: Array, after: Array) -> Array:
    """Return the displacement x + iy between two square images as complex64[side, side].

    It is sampled at the temporal midpoint.
    """
    side = len(before)
    before, after = _apply_high_pass(before), _apply_high_pass(after)
    coordinates = np.arange(side, dtype=np.float32)
    grid, flow = coordinates + 1j * coordinates[:, None], np.zeros((side, side), np.complex64)
    for sigma in PASS_SIGMAS_PIXELS:
        first, second = _sample_bilinear(before, grid - flow / 2), _sample_bilinear(after, grid + flow / 2)
        tensor = _compute_structure_tensor(first, second, _compute_validity_mask(grid, flow), sigma)
        step = _estimate_velocity(*tensor)
        flow += step / np.maximum(np.abs(step) / (1.5 * sigma), 1)
        # A blur weighted by gradient energy fills flat regions from their textured neighbors.
        blur, energy = _build_derivative_filters(side, sigma)[0], tensor[0] + tensor[2] + 1e-5
        flow = blur @ (flow * energy) @ blur.T / (blur @ energy @ blur.T)
    return flow


def _apply_high_pass(pixels: Array) -> Array:
    """Remove low-frequency illumination, whose changes would appear as motion, and normalize contrast."""
    blur = _build_derivative_filters(len(pixels), len(pixels) / 16)[0]
    detail = pixels - blur @ pixels @ blur.T
    return np.asarray(detail / (detail.std() + 1), np.float32)


def _compute_validity_mask(grid: Array, flow: Array) -> Array:
    """Return weights that fall from 1 to 0 where `flow` leaves either image, so that there is no match."""
    centre = (len(grid) - 1) / 2
    x_extent = np.abs(grid.real - centre) + np.abs(flow.real) / 2
    y_extent = np.abs(grid.imag - centre) + np.abs(flow.imag) / 2
    return np.asarray(np.clip((centre - np.maximum(x_extent, y_extent) - 1) / 3, 0, 1))


def _sample_bilinear(pixels: Array, positions: Array) -> Array:
    return cv2.remap(
        pixels, positions.real, positions.imag, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )


@cache
def _build_derivative_filters(side: int, sigma: float) -> Array:
    """Return Gaussian derivative matrices with edge replication, float32[order, side, side], from order 0."""
    radius = int(4 * sigma + 1)
    offsets = np.arange(-radius, radius + 1)
    gaussian = np.exp(-0.5 * (offsets / sigma) ** 2)
    taps = np.eye(side)[np.clip(np.arange(side)[:, None] + offsets, 0, side - 1)]
    kernels = [
        hermeval(offsets / sigma, [0] * order + [1]) * gaussian / sigma**order
        for order in range(MAX_DERIVATIVE_ORDER + 1)
    ]
    return np.asarray(np.einsum("nk,ikj->nij", np.array(kernels) / gaussian.sum(), taps), np.float32)


def _compute_structure_tensor(first: Array, second: Array, mask: Array, sigma: float) -> Array:
    """Return X.X, X.Y, Y.Y, X.T, Y.T and T.T, summed over the Taylor terms and over a Gaussian window."""
    filters = _build_derivative_filters(len(first), sigma)
    x_filters = filters.transpose(0, 2, 1)
    spatial, temporal = (
        (filters @ pixels)[:, None] @ x_filters for pixels in ((first + second) / 2, second - first)
    )
    y_orders, x_orders = np.array(
        [(j, i) for j in range(MAX_DERIVATIVE_ORDER) for i in range(MAX_DERIVATIVE_ORDER - j)]
    ).T
    # Binomial weights make the sums rotation-invariant, and therefore steerable.
    weights = [
        (comb(i + j, i) * sigma ** (2 * (i + j))) ** 0.5 for j, i in zip(y_orders, x_orders, strict=True)
    ]
    terms = np.stack(
        [spatial[y_orders, x_orders + 1], spatial[y_orders + 1, x_orders], temporal[y_orders, x_orders]]
    )
    x, y, t = terms * np.array(weights, np.float32)[:, None, None]
    sums = np.stack([(a * b).sum(0) for a, b in ((x, x), (x, y), (y, y), (x, t), (y, t), (t, t))])
    window = _build_derivative_filters(len(first), POOLING_SIGMA_RATIO * sigma)[0]
    return np.asarray(window @ (sums * mask) @ window.T)


def _estimate_velocity(xx: Array, xy: Array, yy: Array, xt: Array, yt: Array, tt: Array) -> Array:
    cos, sin = np.cos(ORIENTATIONS_RADIANS), np.sin(ORIENTATIONS_RADIANS)
    min_energy = MIN_ENERGY_FRACTION * (xx + yy).mean() / 2 + 1e-5
    cross_term = (cos * cos - sin * sin) * xy + cos * sin * (yy - xx)
    parallel = cos * cos * xx + 2 * cos * sin * xy + sin * sin * yy + min_energy
    orthogonal = xx + yy + 2 * min_energy - parallel
    temporal = -np.stack([cos * xt + sin * yt, cos * yt - sin * xt])
    energies = np.stack([parallel, orthogonal])
    speeds = temporal * energies / (energies * energies + cross_term * cross_term)
    inverse_speeds = temporal / (tt + 1e-9)
    (a, b), (c, d) = (speeds * cos).sum(1), (speeds * sin).sum(1)
    (e, f), (g, h) = (speeds[:, None] * inverse_speeds).sum(2)
    # The divisor is 1 for a pure translation of a textured pattern. Its lower bound limits the noise gain.
    norm = (len(ORIENTATIONS_RADIANS) / 2) ** 2
    speed = np.sqrt(np.abs(a * d - b * c) / norm / np.maximum(np.abs(e * h - f * g) / norm, 0.7))
    combined = speeds + inverse_speeds * speed**2
    direction = ((combined[0] + 1j * combined[1]) * (cos + 1j * sin)).sum(0)
    return np.asarray(direction * (speed / (np.abs(direction) + 1e-9)), np.complex64)
