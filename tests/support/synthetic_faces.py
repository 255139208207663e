"""Synthetic faces: the demo's neutral portrait, warped per person and deformed by simulated action units.

`person` seeds the warp and the skin tone. hopper-mesh.npy is MediaPipe's mesh of that portrait
(model-labelled).
"""

from functools import cache
from pathlib import Path

import cv2
import numpy as np

from emosense.firmware.capture.demo import load_portraits
from emosense.models.pretraining import expression_synthesis
from emosense.models.pretraining.action_units import EXPRESSIONS
from emosense.models.pretraining.occlusion import occlude_mouth

PORTRAIT = load_portraits()["neutral"][30:190, 40:200]
MESH = np.load(Path(__file__).with_name("hopper-mesh.npy")).astype(np.float32)
FACE_SIZE_PIXELS = 100
BASIC_EXPRESSIONS = ("happy", "surprise", "sad", "anger", "disgust", "fear")


def _apply_identity(pixels, person):
    """Return `pixels` with a warp and a gamma seeded by `person`, mirrored if `person` is odd."""
    rng = np.random.default_rng(person)
    displacement = cv2.resize(rng.normal(0, 1.5, (4, 4, 2)), pixels.shape, interpolation=cv2.INTER_CUBIC)
    y, x = (np.indices(pixels.shape) + displacement.transpose(2, 0, 1)).astype(np.float32)
    warped = cv2.remap(pixels, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    adjusted = (255 * (warped / 255) ** rng.uniform(0.75, 1.35)).astype(np.uint8)
    return adjusted[:, ::-1].copy() if person % 2 else adjusted


def make_neutral_face(person=0):
    return _apply_identity(PORTRAIT, person)


def make_deformed_face(person=0, **action_units):
    """Return a face deformed by `action_units`: strengths by name, with `_` for a space."""
    strengths = {name.replace("_", " "): strength for name, strength in action_units.items()}
    rng = np.random.default_rng(person)
    return _apply_identity(
        expression_synthesis.render_expression(rng, PORTRAIT, MESH, FACE_SIZE_PIXELS, strengths), person
    )


@cache
def make_expression_face(expression, person=0, strength=1.0):
    """Return a face with `expression`. `person` also selects the variant of the expression, cyclically."""
    upper, lower = (variants[person % len(variants)] for variants in EXPRESSIONS[expression])
    strengths = {name: default * strength for name, default in (upper | lower).items()}
    return make_deformed_face(person, **strengths)


def make_occluded_face(person=0):
    """Return a face with a mask or a hand over the mouth."""
    rng = np.random.default_rng(person)
    return _apply_identity(occlude_mouth(rng, PORTRAIT, MESH, FACE_SIZE_PIXELS, PORTRAIT), person)
