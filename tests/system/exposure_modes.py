"""Compares libcamera's `normal` and `short` exposure modes, by simulating their motion blur and noise.

Usage: python -m tests.system.exposure_modes DIRECTORY, which has a subdirectory of images for each label.

The exposure tables and the noise model are the Camera Module 3's, from libcamera's imx708.json. The noise is
that of one binned sensor pixel, which overstates it: the ISP denoises, and averages 13 pixels into one.
"""

import sys
from pathlib import Path

import cv2
import numpy as np

from emosense.appliance.config import Settings
from emosense.appliance.pipeline.pipeline import Pipeline
from emosense.media.image_reader import read_image

# (shutter in ms, analogue gain) of the `normal` and the `short` mode, by approximate illuminance in lux.
EXPOSURES = {240: ((30, 2), (15, 4)), 120: ((60, 2), (20, 6)), 60: ((60, 4), (40, 6))}
NOISE_SLOPE, BINNING_FACTOR, GAMMA = 2.5, 2, 2.2
FACE_SIZE_PIXELS = 80
SPEEDS = (0, 0.5, 1.5, 3)  # in face widths per second
IMAGES_PER_LABEL = 60


def load_faces(directory, pipeline):
    """Yield (label, pixels) for images that have a face, scaled so that it spans FACE_SIZE_PIXELS."""
    for label in pipeline.model.labels:
        paths = sorted((directory / label).glob("*"))
        for path in paths[:: max(len(paths) // IMAGES_PER_LABEL, 1)]:
            if faces := pipeline.process_image(pixels := read_image(path)).faces:
                scale = FACE_SIZE_PIXELS / faces[0].detection.rotated_box.size
                yield label, cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def simulate_capture(pixels, blur_pixels, gain, rng):
    """Apply a linear motion blur in a random direction, and then shot noise, both in linear light."""
    light = (pixels / 255) ** GAMMA * 65535
    angle, (height, width) = rng.uniform(0, np.pi), pixels.shape
    shifted = [
        cv2.warpAffine(
            light,
            np.array([[1, 0, offset * np.cos(angle)], [0, 1, offset * np.sin(angle)]]),
            (width, height),
            borderMode=cv2.BORDER_REPLICATE,
        )
        for offset in np.linspace(-0.5, 0.5, 2 * int(blur_pixels / 2 + 1) + 1) * blur_pixels
    ]
    light = np.mean(shifted, axis=0)
    light += rng.normal(size=light.shape) * NOISE_SLOPE * np.sqrt(gain * light) / BINNING_FACTOR
    return ((light / 65535).clip(0, 1) ** (1 / GAMMA) * 255).round().astype(np.uint8)


def main(directory):
    pipeline = Pipeline(Settings())
    faces = list(load_faces(Path(directory), pipeline))
    print(f"{len(faces)} faces; correct labels in %, normal / short, at {SPEEDS} face widths per second")
    for lux, modes in EXPOSURES.items():
        cells = []
        for speed in SPEEDS:
            accuracies = []
            for shutter_ms, gain in modes:
                rng, blur_pixels = np.random.default_rng(0), speed * FACE_SIZE_PIXELS * shutter_ms / 1000
                correct_count = sum(
                    pipeline.process_image(simulate_capture(pixels, blur_pixels, gain, rng)).labels == [label]
                    for label, pixels in faces
                )
                accuracies.append(f"{100 * correct_count / len(faces):.0f}")
            cells.append(" / ".join(accuracies))
        print(f"{lux} lux:", "; ".join(cells))


if __name__ == "__main__":
    main(*sys.argv[1:])
