"""The benchmark's input frames: synthetic scenes, or the user's files."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from emosense.firmware.capture.demo import load_portraits
from emosense.firmware.capture.frame import Luma
from emosense.firmware.kernels import ImagePyramid

Clip = Iterable[tuple[float, Luma]]  # (timestamp in seconds, pixels)
FPS = 15
FRAME_COUNT = 150
LOOP_FRAME_COUNT = 63  # one period of a synthetic scene's motion, so that it loops without a discontinuity
MAX_VIDEO_FRAMES = 600
NOISE_STD_LEVELS = 2.0  # typical of a small image sensor indoors
# (centre x, centre y, size) of each portrait, as fractions of the frame's width.
LAYOUTS = {
    "empty": (),
    "one face": ((0.5, 0.38, 0.6),),
    "four faces": ((0.25, 0.19, 0.37), (0.72, 0.19, 0.37), (0.3, 0.56, 0.37), (0.77, 0.56, 0.37)),
}


def _generate_background(width: int, height: int) -> Luma:
    """Return overlapping rectangles of many sizes; the cascade is unrealistically fast on a flat image."""
    rng = np.random.default_rng(0)
    background = np.full((height, width), 110.0)
    for x, y, width_factor, height_factor, brightness in rng.random((200, 5)):
        left, top = int(x * width), int(y * height)
        right = left + int(width_factor**3 * width / 2) + 2
        bottom = top + int(height_factor**3 * height / 2) + 2
        region = background[top:bottom, left:right]
        region += (20 + 215 * brightness - region) * 0.7
    return background.astype(np.uint8)


def generate_scene(layout: str, width: int, height: int) -> Iterator[tuple[float, Luma]]:
    """Yield FRAME_COUNT frames in which the portraits of `LAYOUTS[layout]` translate and rotate."""
    background = _generate_background(width, height)
    portraits = [ImagePyramid(pixels) for pixels in load_portraits().values()]
    rng = np.random.default_rng(1)
    noise = rng.normal(0, NOISE_STD_LEVELS, (height + FRAME_COUNT, width)).round().astype(np.int16)
    for frame_index in range(FRAME_COUNT):
        timestamp, frame = frame_index / FPS, background.copy()
        for index, (x, y, relative_size) in enumerate(LAYOUTS[layout]):
            portrait, size = portraits[index % 2], int(relative_size * width)
            centre, offset = portrait.width / 2, math.sin(1.5 * timestamp + index)
            left, top = int(x * width - size / 2), int(y * width - size / 2)
            box = centre + 12 * offset, centre + 5 * math.cos(timestamp), portrait.width, 0.12 * offset
            frame[top : top + size, left : left + size] = portrait.crop_box(box, size)
        yield timestamp, (frame + noise[frame_index : frame_index + height]).clip(0, 255).astype(np.uint8)


def resize_image(pixels: Luma, width: int, height: int) -> Luma:
    import cv2

    interpolation = cv2.INTER_AREA if pixels.shape[1] > width else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(pixels, (width, height), interpolation=interpolation))


def read_video_frames(path: Path, width: int, height: int) -> Iterator[tuple[float, Luma]]:
    from emosense.media.video_reader import read_video

    for timestamp, pixels in islice(read_video(path), MAX_VIDEO_FRAMES):
        yield timestamp, resize_image(pixels, width, height)


def read_image_frames(directory: Path, width: int, height: int) -> Iterator[tuple[float, Luma]]:
    """Yield up to FRAME_COUNT of the images under `directory`, sampled at a constant stride."""
    from emosense.media.file_types import detect_media_type, walk_files
    from emosense.media.image_reader import read_image

    files = (entry for entry in walk_files(directory) if isinstance(entry, Path))
    paths = [path for path in files if detect_media_type(path) == "image"]
    for path in paths[:: max(math.ceil(len(paths) / FRAME_COUNT), 1)]:
        yield 0.0, resize_image(read_image(path), width, height)
