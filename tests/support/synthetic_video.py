"""Synthetic webcam clips: face images with a small sinusoidal motion and sensor noise."""

import cv2
import numpy as np

FPS = 15
WIDTH, HEIGHT = 320, 240
NOISE = np.random.default_rng(0).normal(0, 2.5, (HEIGHT + 997, WIDTH)).round().astype(np.int16)


def synthesize_clip(*segments, seed=0, image_height=130, fps=FPS):
    """Return the frames of `segments`, each an (image, duration_seconds) pair.

    An image is scaled to `image_height` pixels; None is an empty scene.
    """
    rng, frames = np.random.default_rng(seed), []
    phase = rng.uniform(0, 6, 3)
    for image, duration_seconds in segments:
        if image is not None:
            scale = image_height / len(image)
            image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        for _ in range(round(duration_seconds * fps)):
            motion = np.sin(phase + np.array([1.3, 1.9, 0.9]) * len(frames) / fps) * [6, 3, 3]
            frames.append(_render_frame(image, motion, rng))
    return frames


def _render_frame(image, motion, rng):
    """Return a noisy frame with `image` centred and then moved by `motion`: x and y pixels, roll degrees."""
    if image is None:
        frame = np.full((HEIGHT, WIDTH), 110, np.uint8)
    else:
        centre = np.array(image.shape[::-1]) / 2
        transform = cv2.getRotationMatrix2D(tuple(centre), motion[2], 1)
        transform[:, 2] += np.array([WIDTH, HEIGHT]) / 2 - centre + motion[:2]
        frame = cv2.warpAffine(image, transform, (WIDTH, HEIGHT), borderMode=cv2.BORDER_REPLICATE)
    first_row = rng.integers(len(NOISE) - HEIGHT)
    return cv2.add(frame, NOISE[first_row : first_row + HEIGHT], dtype=cv2.CV_8U)
