"""Aligned faces with their labels, and the compact file that carries them to the training host."""

from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from emosense.models.pretraining.action_units import MESH_REGIONS

type Array = NDArray[Any]

CANVAS_PIXELS, CANVAS_FACE_PIXELS = 96, 80  # side of a sample's image, and size of its upright, centred face

# Regression targets, each with the prefixes of the MediaPipe blend shapes that it averages. The first five
# are the public cues; the others are auxiliary targets that make the features describe more muscles.
BLEND_SHAPES = {
    "smile": "mouthSmile", "brow_raise": "browInnerUp browOuterUp", "brow_lower": "browDown",
    "mouth_open": "jawOpen", "eyes_closed": "eyeBlink",
    "inner_brow": "browInnerUp", "squint": "eyeSquint", "wide_eyes": "eyeWide", "upper_lip": "mouthUpperUp",
    "lower_lip": "mouthLowerDown", "press": "mouthPress", "stretch": "mouthStretch",
    "shrug": "mouthShrugLower", "pucker": "mouthPucker", "frown": "mouthFrown",
}  # fmt: skip
ATTRIBUTES = (*BLEND_SHAPES, "yaw", "pitch", "roll", "covered", "no_face")
YAW, PITCH, ROLL, COVERED, NO_FACE = range(len(BLEND_SHAPES), len(ATTRIBUTES))

# Indices into MediaPipe's mesh. An eyelid runs from left to right in the image, and so do the two eyes.
UPPER_EYELIDS = ([33, 160, 159, 158, 133], [362, 385, 386, 387, 263])
LOWER_EYELIDS = ([33, 144, 145, 153, 133], [362, 380, 374, 373, 263])
INNER_LIPS = [13, 14]
JAW_LINE = [93, 132, 58, 172, 136, 150, 176, 152, 400, 379, 365, 397, 288, 361, 323]
MESH_POINT_COUNT = 478
STORED_MESH_POINTS = np.unique(
    np.concatenate([*MESH_REGIONS.values(), *UPPER_EYELIDS, *LOWER_EYELIDS, JAW_LINE])
)
MESH_STEPS_PER_PIXEL = 6
JPEG_QUALITY = 90


class Source(IntEnum):
    FERPLUS = 0
    FAIRFACE = 1
    NON_FACE = 2


class SampleSet(NamedTuple):
    """One row per sample. Positions are (x, y) in canvas pixels."""

    canvases: Array  # uint8[n, CANVAS_PIXELS, CANVAS_PIXELS]
    sources: Array  # `Source` values
    is_training: Array  # false for FER+ validation faces
    is_older: Array  # known to be of age 50 or over
    votes: Array  # [n, labels]; zeros except for FER+
    attributes: Array  # [n, ATTRIBUTES]: square roots of blend shapes, degrees and flags; NaN if unknown
    landmarks: Array  # [n, 5, 2], from the verifier
    meshes: Array  # [n, MESH_POINT_COUNT, 2], set at STORED_MESH_POINTS
    has_mesh: Array  # the mesh's eyes agree with the verifier's

    def get_attribute(self, name: str) -> Array:
        """Return the column of `attributes`, with a blend shape on MediaPipe's own scale from 0 to 1."""
        column = self.attributes[:, ATTRIBUTES.index(name)]
        return column**2 if name in BLEND_SHAPES else column


def write_sample_file(path: Path, crops: list[Array], boxes: Array, labels: dict[str, Array]) -> None:
    """Store each crop as JPEG with its face's rotated box. `labels` has the other fields of `SampleSet`."""
    encoded = [cv2.imencode(".jpg", crop, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1] for crop in crops]
    steps = np.rint(labels["meshes"][:, STORED_MESH_POINTS] * MESH_STEPS_PER_PIXEL).astype(np.int16)
    arrays: dict[str, Any] = labels | {
        "jpeg": np.concatenate(encoded),
        "jpeg_ends": np.cumsum([len(data) for data in encoded]),
        "boxes": boxes.astype(np.float32),
        "meshes": np.ascontiguousarray(steps.T),  # with one coordinate per row it compresses to a third
    }
    np.savez_compressed(path, **arrays)


def read_sample_file(path: Path) -> SampleSet:
    arrays = dict(np.load(path))
    encoded = np.split(arrays.pop("jpeg"), arrays.pop("jpeg_ends")[:-1])
    canvases = [
        warp_to_canvas(np.asarray(cv2.imdecode(data, cv2.IMREAD_GRAYSCALE)), *box)
        for data, box in zip(encoded, arrays.pop("boxes"), strict=True)
    ]
    meshes = np.zeros((len(canvases), MESH_POINT_COUNT, 2), np.float32)
    meshes[:, STORED_MESH_POINTS] = arrays.pop("meshes").T / MESH_STEPS_PER_PIXEL
    return SampleSet(np.stack(canvases), meshes=meshes, **arrays)


def warp_to_canvas(image: Array, x: float, y: float, size: float, roll: float = 0.0) -> Array:
    """Return the canvas of the face whose rotated box in `image` is (`x`, `y`, `size`, `roll` in radians)."""
    axis = size / CANVAS_FACE_PIXELS * np.exp(1j * roll)
    origin = complex(x - 0.5, y - 0.5) - axis * (CANVAS_PIXELS - 1) / 2 * (1 + 1j)
    matrix = np.array([[axis.real, -axis.imag, origin.real], [axis.imag, axis.real, origin.imag]])
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, (CANVAS_PIXELS,) * 2, flags=flags, borderMode=cv2.BORDER_REPLICATE)


def compute_eye_apertures(meshes: Array) -> Array:
    """Return float[n, 2]: the mean gap between each eye's lids, in face sizes."""
    gaps = meshes[:, UPPER_EYELIDS, 1] - meshes[:, LOWER_EYELIDS, 1]
    return np.asarray(-gaps[..., 1:-1].mean(-1) / CANVAS_FACE_PIXELS)


def compute_lip_gaps(meshes: Array) -> Array:
    """Return float[n]: the gap between the inner lips, in face sizes."""
    return np.asarray(np.diff(meshes[:, INNER_LIPS, 1])[:, 0].clip(0) / CANVAS_FACE_PIXELS)
