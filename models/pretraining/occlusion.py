"""Draws a mask or a hand over the mouth of an upright face."""

import cv2
import numpy as np

from emosense.models.pretraining.sample_set import JAW_LINE, Array

NOSE_ROOT, NOSE_TIP, MOUTH = 168, 1, 13  # indices into MediaPipe's mesh
SUPERSAMPLING = 2  # shapes are drawn this many times larger, and downscaled


def occlude_mouth(rng: np.random.Generator, pixels: Array, mesh: Array, size: float, texture: Array) -> Array:
    """Return `pixels` with the mouth covered. `mesh` and `size` are in pixels; `texture` is any image."""
    side = len(pixels) * SUPERSAMPLING
    if rng.random() < 0.65:
        alpha, shade = _draw_mask(rng, side, mesh * SUPERSAMPLING, size * SUPERSAMPLING, texture)
    else:
        x, y = mesh[NOSE_TIP].round().astype(int).clip(8, len(pixels) - 8)
        skin = np.quantile(pixels[y - 8 : y + 4, x - 8 : x + 8], 0.65)
        alpha, shade = _draw_hand(rng, side, mesh[MOUTH] * SUPERSAMPLING, size * SUPERSAMPLING)
        shade *= skin * rng.uniform(0.7, 1.25)
    shade *= np.exp(_sample_smooth_noise(rng, side, 3) * rng.uniform(0.03, 0.25))
    shadow = np.roll(cv2.GaussianBlur(alpha, (0, 0), 0.03 * side), rng.integers(-3, 4, 2).tolist(), (0, 1))
    alpha, shade, shadow = (
        cv2.resize(layer, pixels.shape, interpolation=cv2.INTER_AREA) for layer in (alpha, shade, shadow)
    )
    background = pixels * (1 - shadow * rng.uniform(0, 0.5))
    return np.asarray(background + (shade - background) * alpha).clip(0, 255).astype(np.uint8)


def _sample_smooth_noise(rng: np.random.Generator, side: int, count: int) -> Array:
    """Return float[side, side]: Gaussian noise interpolated from a `count` by `count` grid."""
    return np.asarray(
        cv2.resize(rng.normal(0, 1, (count, count)), (side, side), interpolation=cv2.INTER_CUBIC)
    )


def _draw_mask(
    rng: np.random.Generator, side: int, mesh: Array, size: float, texture: Array
) -> tuple[Array, Array]:
    """Return a mask's alpha from 0 to 1, and its grey levels: plain, pleated or printed."""
    peak = mesh[NOSE_ROOT] + (mesh[NOSE_TIP] - mesh[NOSE_ROOT]) * rng.uniform(0.1, 1.25)
    jaw = mesh[JAW_LINE] + (mesh[JAW_LINE] - mesh[MOUTH]) * rng.uniform(-0.22, 0.1)
    jaw[:, 1] = np.maximum(jaw[:, 1], peak[1] + rng.uniform(0, 0.14) * size)
    upper_edge = [(peak + corner) / 2 + (0, rng.uniform(-0.03, 0.04) * size) for corner in (jaw[-1], jaw[0])]
    alpha = np.zeros((side, side), np.float32)
    cv2.fillPoly(alpha, [np.array([*jaw, upper_edge[0], peak, upper_edge[1]]).round().astype(np.int32)], (1,))
    y, x = (np.indices((side, side)) - mesh[NOSE_TIP][::-1, None, None]) / size
    shade = np.exp(
        rng.uniform(0, 0.5) * np.exp(-(x**2 + y**2) / 0.03) + rng.normal(0, 0.12) * np.tanh(x * 20)
    )
    if rng.random() < 0.5:
        pleats = np.sin((y + rng.uniform(-0.3, 0.9) * x**2) * rng.uniform(35, 75) + rng.uniform(0, 6))
        shade *= 1 - rng.uniform(0.05, 0.3) * pleats.clip(0) ** 3
    if rng.random() < 0.25:
        span = rng.integers(30, len(texture))
        shade *= np.exp((cv2.resize(texture[:span, :span], (side, side)) / 128 - 1) * rng.uniform(0.3, 1.2))
    shade *= np.exp(_sample_smooth_noise(rng, side, 9) * rng.uniform(0, 0.1))
    return alpha, shade * rng.choice([rng.uniform(8, 50), rng.uniform(50, 150), rng.uniform(130, 220)])


def _draw_hand(rng: np.random.Generator, side: int, mouth: Array, size: float) -> tuple[Array, Array]:
    """Return the alpha and the relative brightness of four fingers and the back of a hand."""
    alpha, shade = np.zeros((side, side), np.float32), np.ones((side, side), np.float32)
    heading = np.exp(1j * rng.uniform(-np.pi - 0.3, 0.3))  # from the wrist to the fingertips
    centre = complex(*mouth) + size * complex(rng.normal(0, 0.03), rng.normal(0.04, 0.03))
    width, gap = size * rng.uniform(0.1, 0.135), rng.uniform(0.4, 0.85)

    def draw_stroke(start: complex, end: complex, thickness: float, level: float) -> None:
        first, last = ((round(point.real), round(point.imag)) for point in (start, end))
        cv2.line(alpha, first, last, (1,), round(thickness))
        cv2.line(shade, first, last, (level,), round(thickness))

    draw_stroke(centre - heading * size * 0.45, centre - heading * size, 4 * width, 0.95)
    extension = rng.uniform(0.12, 0.2 + 0.2 * abs(heading.real))
    for finger in (-1.5, 1.5, -0.5, 0.5):
        base = centre + heading * (1j * finger * width - size * rng.uniform(0.2, 0.3))
        length = size * (0.28 + extension - 0.05 * abs(finger))
        tip = base + heading * np.exp(1j * finger * rng.uniform(-0.02, 0.08)) * length
        draw_stroke(base + heading * width, tip, width * 1.15, gap)
        draw_stroke(base, tip, width * 0.8, rng.uniform(0.92, 1.08))
    return alpha, np.asarray(cv2.GaussianBlur(shade, (0, 0), 0.1 * width))
