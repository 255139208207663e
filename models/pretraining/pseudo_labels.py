"""Labels face crops with MediaPipe's Face Landmarker, the teacher of cues and head pose.

    python pseudo_labels.py MODEL CROPS.npy LABELS.npz

MediaPipe's OpenCV package would overwrite the product's, so this runs as a script in a separate
environment, and imports nothing from emosense.
"""

import sys
from typing import Any

import cv2
import mediapipe
import numpy as np
from numpy.typing import NDArray

SIDE_PIXELS, BORDER_PIXELS = 160, 40  # MediaPipe detects an enlarged crop with a grey border most often
MESH_POINT_COUNT = 478
BLEND_SHAPE_COUNT = 52


def compute_head_angles(rotation: NDArray[Any]) -> NDArray[Any]:
    """Return yaw, pitch and roll in degrees. Positive: nose to the image's right; up; clockwise."""
    yaw = np.arctan2(rotation[0, 2], rotation[2, 2])
    pitch = np.arcsin(rotation[1, 2].clip(-1, 1))
    roll = -np.arctan2(rotation[1, 0], rotation[1, 1])
    return np.asarray(np.degrees([yaw, pitch, roll]))


def label_crops(model: str, crops: NDArray[np.uint8]) -> dict[str, NDArray[Any]]:
    """Return `found`, blend `shapes` and their `names`, `angles`, and the `mesh` in crop sides."""
    vision = mediapipe.tasks.vision
    options = vision.FaceLandmarkerOptions(
        mediapipe.tasks.BaseOptions(model_asset_path=model),
        output_face_blendshapes=True,
        output_facial_transformation_matrixes=True,
    )
    found = np.zeros(len(crops), bool)
    shapes = np.zeros((len(crops), BLEND_SHAPE_COUNT), np.float32)
    angles = np.zeros((len(crops), 3), np.float32)
    mesh = np.zeros((len(crops), MESH_POINT_COUNT, 2), np.float16)
    names = []
    with vision.FaceLandmarker.create_from_options(options) as landmarker:
        for index, crop in enumerate(crops):
            enlarged = cv2.resize(crop, (SIDE_PIXELS, SIDE_PIXELS), interpolation=cv2.INTER_CUBIC)
            padded = cv2.cvtColor(np.pad(enlarged, BORDER_PIXELS, constant_values=128), cv2.COLOR_GRAY2RGB)
            result = landmarker.detect(mediapipe.Image(mediapipe.ImageFormat.SRGB, padded))
            if not result.face_landmarks:
                continue
            found[index] = True
            names = [shape.category_name for shape in result.face_blendshapes[0]]
            shapes[index] = [shape.score for shape in result.face_blendshapes[0]]
            angles[index] = compute_head_angles(result.facial_transformation_matrixes[0])
            points = np.array([(point.x, point.y) for point in result.face_landmarks[0]])
            mesh[index] = (points * len(padded) - BORDER_PIXELS) / SIDE_PIXELS
    return {"found": found, "shapes": shapes, "names": np.array(names), "angles": angles, "mesh": mesh}


if __name__ == "__main__":
    model_path, crops_path, labels_path = sys.argv[1:]
    labels: dict[str, Any] = label_crops(model_path, np.load(crops_path))
    np.savez(labels_path, **labels)
