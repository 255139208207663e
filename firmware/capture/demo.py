"""The built-in demo: synthetic video of two public-domain portraits that appear, move and disappear."""

import math
from collections.abc import Iterable
from itertools import count
from pathlib import Path

import numpy as np

from emosense.firmware.capture.frame import Luma
from emosense.firmware.capture.playback import TimestampedFrames

BACKGROUND_LEVEL = 110
SCENE_DURATION_SECONDS = 3
SCENES = (("happy",), ("happy", "neutral"), ("neutral",), ())
PORTRAIT_POSITIONS = {"happy": (40, 120), "neutral": (360, 110)}


def load_portraits() -> dict[str, Luma]:
    """Return Eileen Collins (NASA) and Grace Hopper (US Navy) by label: 240x240, with 100-pixel faces."""
    directory = Path(__file__).with_name("portraits")
    return {"happy": np.load(directory / "collins.npy"), "neutral": np.load(directory / "hopper.npy")}


def compose_frame(layers: Iterable[tuple[Luma, int, int]], width: int = 640, height: int = 480) -> Luma:
    """Return a uniform background with each (image, left, top) of `layers` drawn on it, clipped to fit."""
    frame = np.full((height, width), BACKGROUND_LEVEL, np.uint8)
    for image, x, y in layers:
        visible = image[max(-y, 0) : max(height - y, 0), max(-x, 0) : max(width - x, 0)]
        frame[max(y, 0) :, max(x, 0) :][: visible.shape[0], : visible.shape[1]] = visible
    return frame


def generate_frames(fps: float) -> TimestampedFrames:
    portraits = load_portraits()
    for frame_index in count():
        timestamp = frame_index / fps
        dx, dy = round(20 * math.sin(timestamp)), round(8 * math.sin(1.7 * timestamp))
        layers = []
        for label in SCENES[int(timestamp / SCENE_DURATION_SECONDS) % len(SCENES)]:
            x, y = PORTRAIT_POSITIONS[label]
            layers.append((portraits[label], x + dx, y + dy))
        yield timestamp, compose_frame(layers)
