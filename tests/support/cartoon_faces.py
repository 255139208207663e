"""Cartoon faces, for training and evaluating methods without photographs."""

import cv2
import numpy as np

from emosense.firmware.kernels import ImagePyramid
from emosense.models.detection.geometry import Detection
from emosense.models.training.examples import ClipFrame, Example

IMAGE_SIZE = 96
FACE = Detection.from_box((0, 0, IMAGE_SIZE, IMAGE_SIZE))
# Downward offsets of the mouth corners, the lower lip and the inner brows, in pixels.
EXPRESSIONS = {"neutral": (0, 0, 0), "happy": (-6, 2, 0), "surprise": (1, 8, -5), "anger": (3, -1, 4)}


def draw_face(label, person, strength=1.0):
    """Return a grey image. `person` seeds the skin texture, the brightness and a sub-pixel offset."""
    rng = np.random.default_rng(person)
    skin = cv2.GaussianBlur(rng.normal(0, 25, (IMAGE_SIZE, IMAGE_SIZE)), (0, 0), 2) + rng.uniform(130, 190)
    pixels, offset = skin.clip(0, 255).astype(np.uint8), rng.uniform(-1, 1, 2)
    corners, lip, brows = np.array(EXPRESSIONS[label]) * strength

    def draw_polyline(*points, width=3):
        fixed_points = np.rint((np.array(points) + offset) * 16).astype(np.int32)
        cv2.polylines(pixels, [fixed_points], False, 40, width, cv2.LINE_AA, 4)

    for sign in (-1, 1):
        draw_polyline((48 + 15 * sign, 35), (48 + 23 * sign, 35), width=5)
        draw_polyline((48 + 8 * sign, 25 + brows), (48 + 28 * sign, 24 + min(brows, 0)))
    draw_polyline((44, 56), (52, 56), width=2)
    for lip_y in (73, 75 + lip):
        draw_polyline((33, 74 + corners), (42, lip_y), (54, lip_y), (63, 74 + corners))
    return pixels


def make_image_examples(people, labels=tuple(EXPRESSIONS)):
    return [
        Example(ImagePyramid(draw_face(label, person)), FACE, label, person=str(person))
        for person in people
        for label in labels
    ]


def make_clip_example(label, person, frame_count=5):
    """Return a clip in which the strength of `label` rises from 0 to 1 over one second."""
    frames = [
        ClipFrame(timestamp, ImagePyramid(draw_face(label, person, timestamp)), FACE)
        for timestamp in np.linspace(0, 1, frame_count).tolist()
    ]
    return Example(frames[-1].image, FACE, label, person=str(person), frames=frames)


def write_dataset(directory, people, labels=tuple(EXPRESSIONS)):
    """Write a subdirectory per label, with CK+ file names that identify the person. Return `directory`."""
    for label in labels:
        (directory / label).mkdir(parents=True)
        for person in people:
            cv2.imwrite(str(directory / label / f"S{person:03}_001_00000001.png"), draw_face(label, person))
    return directory
