"""Builds the sample file: each face is aligned by the bundled verifier, as it would be at run time."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from cv2.data import haarcascades

from emosense.firmware.kernels import ImagePyramid
from emosense.models.classification.labels import LABELS
from emosense.models.detection.geometry import LANDMARK_TEMPLATE, RotatedBox
from emosense.models.detection.region_proposal import RegionProposer, build_scan_levels
from emosense.models.detection.verifier import MAX_LOGIT, Verifier
from emosense.models.pretraining.datasets import Datasets
from emosense.models.pretraining.geometry import to_box_coordinates, to_complex
from emosense.models.pretraining.sample_set import (
    ATTRIBUTES,
    BLEND_SHAPES,
    CANVAS_FACE_PIXELS,
    CANVAS_PIXELS,
    COVERED,
    MESH_POINT_COUNT,
    NO_FACE,
    ROLL,
    UPPER_EYELIDS,
    YAW,
    Array,
    Source,
    write_sample_file,
)

MIN_LABEL_VOTES = 6  # of ten; the other voters chose "unknown" or "not a face"
# Distance between MediaPipe's eyes and the verifier's, in face sizes, up to which each label is used.
MAX_EYE_ERROR_FOR_ATTRIBUTES, MAX_EYE_ERROR_FOR_MESH = 0.2, 0.07
PERSON_LOGIT = 7.0  # from this verifier logit on, a face in a pet image is taken to be a person's
NON_FACE_CROP_PIXELS, NON_FACE_SIZE_PIXELS = 58, 48


class Crops(NamedTuple):
    images: list[Array]
    boxes: Array
    labels: dict[str, Array]


def build_sample_file(path: Path, datasets: Datasets, proposer: RegionProposer, verifier: Verifier) -> None:
    ferplus, fairface = (
        datasets.load_with_blend_shapes("ferplus"),
        datasets.load_with_blend_shapes("fairface"),
    )
    votes = ferplus["votes"]
    runner_up, winner = np.sort(votes, 1)[:, -2:].T
    has_clear_label = (winner > runner_up) & (votes.argmax(1) < len(LABELS))
    is_usable = np.where(
        ferplus["train"],
        votes[:, : len(LABELS)].sum(1) >= MIN_LABEL_VOTES,
        has_clear_label & ~ferplus["copy"],
    )
    voted = _align_faces(ferplus, is_usable, Source.FERPLUS, verifier)
    voted.labels["votes"] = votes[is_usable, : len(LABELS)].astype(np.uint8)
    voted.labels["is_training"] = ferplus["train"][is_usable]
    unvoted = _align_faces(fairface, ~fairface["held_out"], Source.FAIRFACE, verifier)
    unvoted.labels["is_older"] = fairface["is_older"][~fairface["held_out"]]
    groups = [voted, unvoted, _collect_non_faces(datasets, proposer, verifier)]
    write_sample_file(
        path,
        [image for group in groups for image in group.images],
        np.concatenate([group.boxes for group in groups]),
        {name: np.concatenate([group.labels[name] for group in groups]) for name in voted.labels},
    )


def _create_default_labels(count: int, source: Source) -> dict[str, Array]:
    attributes = np.full((count, len(ATTRIBUTES)), np.nan, np.float16)
    attributes[:, NO_FACE] = source == Source.NON_FACE
    return {
        "sources": np.full(count, source, np.uint8),
        "is_training": np.ones(count, bool),
        "is_older": np.zeros(count, bool),
        "votes": np.zeros((count, len(LABELS)), np.uint8),
        "attributes": attributes,
        "landmarks": np.zeros((count, len(LANDMARK_TEMPLATE), 2), np.float16),
        "meshes": np.zeros((count, MESH_POINT_COUNT, 2), np.float32),
        "has_mesh": np.zeros(count, bool),
    }


def _align_faces(dataset: dict[str, Array], selected: Array, source: Source, verifier: Verifier) -> Crops:
    images, found = dataset["pixels"][selected], dataset["found"][selected]
    side = images.shape[1]
    detections = [verifier.align_crop(ImagePyramid(image)) for image in images]
    boxes = np.array([detection.rotated_box for detection in detections])
    mesh = to_box_coordinates(boxes, to_complex(dataset["mesh"][selected].astype(np.float32)) * side)
    landmarks = to_box_coordinates(boxes, to_complex(np.array([each.landmarks for each in detections])))
    eye_error = np.abs(mesh[:, UPPER_EYELIDS][..., [0, -1]].mean(-1) - landmarks[:, :2]).max(1)

    labels = _create_default_labels(len(images), source)
    attributes, shapes = labels["attributes"], dataset["shapes"][selected]
    for column, prefixes in enumerate(BLEND_SHAPES.values()):
        is_member = [name.startswith(tuple(prefixes.split())) for name in dataset["names"]]
        attributes[:, column] = np.sqrt(shapes[:, is_member].mean(1))
    attributes[:, YAW:COVERED] = dataset["angles"][selected]
    attributes[:, ROLL] -= np.degrees(boxes[:, 3])
    attributes[~found | (eye_error > MAX_EYE_ERROR_FOR_ATTRIBUTES), :COVERED] = np.nan
    # FER+ has hands over mouths, so there only an open mouth is known to be uncovered.
    attributes[
        (attributes[:, ATTRIBUTES.index("mouth_open")] > 0.35) | (source != Source.FERPLUS), COVERED
    ] = 0
    labels["has_mesh"] = found & (eye_error < MAX_EYE_ERROR_FOR_MESH)
    labels["meshes"][labels["has_mesh"]] = _to_canvas_pixels(mesh[labels["has_mesh"]])
    labels["landmarks"][:] = _to_canvas_pixels(landmarks)

    stored_side = min(side, CANVAS_PIXELS)
    boxes[:, :3] *= stored_side / side
    resized = [cv2.resize(image, (stored_side,) * 2, interpolation=cv2.INTER_AREA) for image in images]
    return Crops(resized, boxes, labels)


def _to_canvas_pixels(offsets: Array) -> Array:
    return np.asarray(np.stack([offsets.real, offsets.imag], -1) * CANVAS_FACE_PIXELS + CANVAS_PIXELS / 2)


def _collect_non_faces(datasets: Datasets, proposer: RegionProposer, verifier: Verifier) -> Crops:
    images = [
        image.crop_box(box.scale_size(NON_FACE_CROP_PIXELS / NON_FACE_SIZE_PIXELS), NON_FACE_CROP_PIXELS)
        for image, box in _find_hard_negatives(datasets, proposer, verifier)
    ]
    box = RotatedBox(NON_FACE_CROP_PIXELS / 2, NON_FACE_CROP_PIXELS / 2, NON_FACE_SIZE_PIXELS)
    return Crops(images, np.tile(box, (len(images), 1)), _create_default_labels(len(images), Source.NON_FACE))


def _find_hard_negatives(
    datasets: Datasets, proposer: RegionProposer, verifier: Verifier
) -> Iterator[tuple[ImagePyramid, RotatedBox]]:
    """Yield pets' faces, and the regions of scenes that the verifier comes closest to accepting."""
    cat_cascade = cv2.CascadeClassifier(str(Path(haarcascades, "haarcascade_frontalcatface.xml")))
    for is_pet, scenes in ((True, datasets.read_pet_images()), (False, datasets.load_backgrounds())):
        for scene in scenes:
            image = ImagePyramid(scene)
            proposals = proposer.propose_regions(image, build_scan_levels(image.width, image.height, 36, 0))
            detections = [
                verifier.refine_detection(image, RotatedBox(x, y, size), -1.0)
                for x, y, size, _ in proposals[:6]
            ]
            if is_pet:
                if any(detection and detection.score > PERSON_LOGIT for detection in detections):
                    continue
                detections += [
                    verifier.refine_detection(image, window, -MAX_LOGIT - 1)
                    for window in _detect_cats(cat_cascade, scene)
                ]
            yield from ((image, detection.rotated_box) for detection in detections if detection)


def _detect_cats(cascade: cv2.CascadeClassifier, scene: Array) -> list[RotatedBox]:
    halved = cv2.resize(scene, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    boxes = sorted(map(tuple, cascade.detectMultiScale(halved, 1.15, 2, minSize=(36, 36))))
    return [RotatedBox(2 * x + side, 2 * y + 1.2 * side, 1.7 * side) for x, y, side, _ in boxes]
