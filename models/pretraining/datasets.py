"""The public data sets, model-labelled by YuNet and MediaPipe, and cached as arrays."""

import csv
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import cv2
import numpy as np

from emosense.models.classification.labels import LABELS
from emosense.models.pretraining.sample_set import Array

type FaceDataset = Literal["ferplus", "fairface"]
YUNET_FRAMING_PIXELS = {"ferplus": (64, 16), "fairface": (88, 20)}  # side of a crop, and its grey border
OLDER_AGE_GROUPS = "50-59", "60-69", "more than 70"
HELD_OUT_PER_GROUP = 1000
FAIRFACE_SIDE_PIXELS = 128


def read_grey_image(path: Path) -> Array:
    return np.asarray(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE))


def read_csv_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@dataclass
class Datasets:
    """docs/model-card.md gives the layout of `data_directory`. `mediapipe_python` can import MediaPipe."""

    data_directory: Path
    cache_directory: Path
    mediapipe_python: Path = Path(sys.executable)

    def load_faces(self, name: FaceDataset) -> dict[str, Array]:
        """Return `pixels`, and `votes`, `train` and `copy` for FER+ or `held_out` for FairFace.

        The votes are for LABELS, "unknown" and "not a face".
        """
        return self._load_cached(name, self._read_ferplus if name == "ferplus" else self._read_fairface)

    def load_with_landmarks(self, name: FaceDataset) -> dict[str, Array]:
        """Return the faces with YuNet's `landmarks` and `score`."""
        faces, (side, border) = self.load_faces(name), YUNET_FRAMING_PIXELS[name]
        return faces | self._load_cached(
            f"{name}-yunet", lambda: self._run_yunet(faces["pixels"], side, border)
        )

    def load_with_blend_shapes(self, name: FaceDataset) -> dict[str, Array]:
        """Return the faces with the arrays of `pseudo_labels.label_crops`."""
        faces = self.load_faces(name)
        return faces | self._load_cached(f"{name}-mediapipe", lambda: self.run_mediapipe(faces["pixels"]))

    def read_pet_images(self) -> Iterator[Array]:
        return map(read_grey_image, sorted((self.data_directory / "pets").glob("*.jpg")))

    def load_backgrounds(self) -> Array:
        """Return the 320x240 scenes in which YuNet detects no face."""
        return self._load_cached("backgrounds", self._read_backgrounds)["pixels"]

    def run_mediapipe(self, crops: Array) -> dict[str, Array]:
        """Return the arrays of `pseudo_labels.label_crops` for square grey `crops`."""
        with TemporaryDirectory() as directory:
            input_path, output_path = Path(directory, "crops.npy"), Path(directory, "labels.npz")
            np.save(input_path, crops)
            script, model = (
                Path(__file__).with_name("pseudo_labels.py"),
                self.data_directory / "face_landmarker.task",
            )
            subprocess.run([self.mediapipe_python, "-I", script, model, input_path, output_path], check=True)
            return dict(np.load(output_path))

    def _load_cached(self, name: str, compute_arrays: Callable[[], dict[str, Any]]) -> dict[str, Array]:
        path = self.cache_directory / f"{name}.npz"
        if not path.exists():
            self.cache_directory.mkdir(parents=True, exist_ok=True)
            np.savez(path, **compute_arrays())
        return dict(np.load(path))

    def _create_yunet(self, size: tuple[int, int], min_score: float) -> cv2.FaceDetectorYN:
        return cv2.FaceDetectorYN.create(str(self.data_directory / "yunet.onnx"), "", size, min_score)

    def _run_yunet(self, crops: Array, side: int, border: int) -> dict[str, Array]:
        """Return each crop's most central face, averaged with its mirror image's. Score 0 means none."""
        padded_side = side + 2 * border
        yunet = self._create_yunet((padded_side, padded_side), 0.4)
        detections = np.zeros((len(crops), 2, 11), np.float32)
        for index, crop in enumerate(crops):
            padded = np.pad(cv2.resize(crop, (side, side)), border, constant_values=128)
            for view, pixels in enumerate((padded, padded[:, ::-1])):
                faces = yunet.detect(cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR))[1]
                if faces is not None:
                    centre_distance = np.abs(faces[:, :2] + faces[:, 2:4] / 2 - padded_side / 2).sum(1)
                    detections[index, view] = faces[np.argmin(centre_distance - faces[:, 2] / 2), 4:]
        points = (detections[..., :10].reshape(-1, 2, 5, 2) - border) / side
        mirrored = points[:, 1][:, [1, 0, 2, 4, 3]] * [-1, 1] + [1, 0]
        views_agree = np.abs(points[:, 0] - mirrored).mean((1, 2)) < 0.08
        return {
            "landmarks": ((points[:, 0] + mirrored) / 2 * crops.shape[1]).astype(np.float32),
            "score": detections[..., 10].min(1) * views_agree,
        }

    def _read_ferplus(self) -> dict[str, Array]:
        directory = self.data_directory / "ferplus"
        rows, columns = read_csv_rows(directory / "votes.csv"), (*LABELS, "unknown", "not_a_face")
        return {
            "pixels": np.stack([read_grey_image(directory / row["file"]) for row in rows]),
            "votes": np.array([[int(row[name]) for name in columns] for row in rows]),
            "train": np.array([row["file"].startswith("train") for row in rows]),
            "copy": np.array([row["copy_of_train"] == "1" for row in rows]),
        }

    def _read_fairface(self) -> dict[str, Array]:
        directory = self.data_directory / "fairface"
        rows = [
            row
            for row in read_csv_rows(directory / "labels.csv")
            if (directory / Path(row["file"]).name).exists()
        ]
        size = (FAIRFACE_SIDE_PIXELS, FAIRFACE_SIDE_PIXELS)
        crops = (read_grey_image(directory / Path(row["file"]).name) for row in rows)
        pixels = np.stack([cv2.resize(crop, size, interpolation=cv2.INTER_AREA) for crop in crops])
        races, held_out = np.array([row["race"] for row in rows]), np.zeros(len(rows), bool)
        for race in np.unique(races):
            held_out[np.flatnonzero(races == race)[-HELD_OUT_PER_GROUP:]] = True
        is_older = np.isin([row["age"] for row in rows], OLDER_AGE_GROUPS)
        return {"pixels": pixels, "held_out": held_out, "is_older": is_older}

    def _read_backgrounds(self) -> dict[str, Array]:
        yunet = self._create_yunet((320, 240), 0.6)
        paths = sorted((self.data_directory / "backgrounds").glob("*.jpg"))
        scenes = [
            cv2.resize(read_grey_image(path), (320, 240), interpolation=cv2.INTER_AREA) for path in paths
        ]
        empty = [
            scene for scene in scenes if yunet.detect(cv2.cvtColor(scene, cv2.COLOR_GRAY2BGR))[1] is None
        ]
        return {"pixels": np.stack(empty)}
