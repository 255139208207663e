"""Detection and classification metrics on images."""

from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from emosense.models.classification.labels import LABELS
from emosense.models.pretraining.datasets import (
    FAIRFACE_SIDE_PIXELS,
    HELD_OUT_PER_GROUP,
    read_csv_rows,
    read_grey_image,
)
from tests.system.scores.real_video import NEGATIVE_LABELS
from tests.system.scores.run_analyze import analyze_images, read_bioid_eyes, resize_image, run_analyze

AGE_GROUP_CORRECTIONS = {"03-Sep": "3-9", "Oct-19": "10-19"}  # a spreadsheet converted these to dates


def rotate_image(pixels, centre, degrees):
    """Return the rotated image and its 2x3 affine transform."""
    transform = cv2.getRotationMatrix2D(tuple(centre), degrees, 1)
    return cv2.warpAffine(pixels, transform, pixels.shape[::-1], borderMode=cv2.BORDER_REPLICATE), transform


def compute_classification_metrics(faces_by_image, true_labels):
    """Score each image's first face. The top score counts even when unsure; no face counts as an error."""
    y_true, faces = np.array(true_labels), [faces[0] if faces else None for faces in faces_by_image]
    y_pred = np.array([max(face["scores"], key=face["scores"].get) if face else "" for face in faces])
    is_confident = np.array([bool(face) and face["emotion"] != "unsure" for face in faces])
    confidence, is_correct = np.array([face["confidence"] if face else 0 for face in faces]), y_pred == y_true
    recall = {label: is_correct[y_true == label].mean() for label in LABELS if label in y_true}
    error_by_bin = np.bincount((confidence * 10).astype(int), is_correct - confidence)
    return {
        "pictures": len(y_true),
        "accuracy": is_correct.mean(),
        "mean_recall_of_seven": np.mean([recall[label] for label in recall if label != "contempt"]),
        "answered": is_confident.mean(),
        "right_when_answered": is_correct[is_confident].mean(),
        "calibration_error": np.abs(error_by_bin).sum() / len(y_true),
        "recall": recall,
        "precision_when_answered": {
            label: is_correct[is_confident & (y_pred == label)].mean()
            for label in LABELS
            if label in y_pred[is_confident]
        },
    }


def read_ferplus_validation(data_directory):
    """Yield (image, label) for validation rows that have one top label and duplicate no training image."""
    for row in read_csv_rows(data_directory / "ferplus/votes.csv"):
        ranking = sorted((int(row[column]), column) for column in (*LABELS, "unknown", "not_a_face"))
        (second_votes, _), (top_votes, label) = ranking[-2:]
        if (
            row["file"].startswith("valid")
            and row["copy_of_train"] == "0"
            and top_votes > second_votes
            and label in LABELS
        ):
            yield read_grey_image(data_directory / "ferplus" / row["file"]), label


def read_labelled_images(directory):
    """Return the images and the labels of a dataset with a subdirectory per label."""
    paths = sorted(directory.glob("*/*"))
    return [read_grey_image(path) for path in paths], [path.parent.name for path in paths]


def read_expression_datasets(data_directory):
    """Return (images, labels) for each dataset of face crops, by name."""
    names = "kdef", "ckplus", "tfeid/high", "tfeid/slight", "rafdb"
    ferplus = tuple(zip(*read_ferplus_validation(data_directory), strict=True))
    return {"ferplus": ferplus} | {name: read_labelled_images(data_directory / name) for name in names}


def score_expressions(data_directory):
    datasets = read_expression_datasets(data_directory)
    scores = {
        name: compute_classification_metrics(analyze_images(images, "--cropped"), labels)
        for name, (images, labels) in datasets.items()
    }
    images, labels = datasets["kdef"]

    def measure_accuracy(size):
        padded = (np.pad(resize_image(image, size, size), size // 2, "edge") for image in images)
        return compute_classification_metrics(analyze_images(padded), labels)["accuracy"]

    scores["kdef_accuracy_by_face_size"] = {size: measure_accuracy(size) for size in (40, 48, 64, 128)}
    return scores


def score_bioid(data_directory):
    """Return detection rates. A face counts if both eye errors are under 0.25 of the interocular distance."""
    frames = [
        (read_grey_image(path), [(eye.real, eye.imag) for eye in eyes])
        for path, *eyes in read_bioid_eyes(data_directory)
    ]

    def measure_detection_rate(roll_degrees, gain, *options):
        images, expected_eyes = [], []
        for index, (pixels, eyes) in enumerate(frames):
            eyes = eyes * np.divide((320, 240), pixels.shape[::-1])
            pixels = resize_image(pixels, 320, 240)
            pixels, transform = rotate_image(pixels, eyes.mean(0), roll_degrees * (-1) ** index)
            images.append((pixels * gain).astype(np.uint8))
            expected_eyes.append(eyes @ transform[:, :2].T + transform[:, 2])
        return np.mean(
            [
                any(
                    np.hypot(*(face["eyes"] - eyes).T).max() < np.hypot(*np.subtract(*eyes)) / 4
                    for face in faces
                )
                for faces, eyes in zip(analyze_images(images, *options), expected_eyes, strict=True)
            ]
        )

    return {
        "upright": measure_detection_rate(0, 1),
        **{f"rolled_{degrees}": measure_detection_rate(degrees, 1) for degrees in (20, 30)},
        "quarter_light": measure_detection_rate(0, 0.25),
        "plain_cascade": measure_detection_rate(0, 1, "--set=detector.method=haar"),
    }


def read_held_out_fairface(data_directory):
    """Return (crop with a grey border, CSV row) for each FairFace face that training leaves out."""
    entries_by_race = defaultdict(list)
    for row in read_csv_rows(data_directory / "fairface/labels.csv"):
        if (path := data_directory / "fairface" / Path(row["file"]).name).exists():
            entries_by_race[row["race"]].append((path, row))
    return [
        (
            np.pad(resize_image(read_grey_image(path), *[FAIRFACE_SIDE_PIXELS] * 2), 32, constant_values=128),
            row,
        )
        for entries in entries_by_race.values()
        for path, row in entries[-HELD_OUT_PER_GROUP:]
    ]


def score_fairface(data_directory):
    """Return the rates of detection, of any label and of a negative label by race, gender and age group."""
    images, rows = zip(*read_held_out_fairface(data_directory), strict=True)
    faces_by_image = analyze_images(images)
    labels_by_group = defaultdict(list)
    for row, faces in zip(rows, faces_by_image, strict=True):
        for column in "race", "gender", "age":
            group = AGE_GROUP_CORRECTIONS.get(row[column], row[column])
            labels_by_group[group].append(faces[0]["emotion"] if faces else None)
    return {
        group: {
            "pictures": len(labels),
            "found": 1 - labels.count(None) / len(labels),
            "answered": np.mean([label != "unsure" for label in labels if label]),
            "negative": np.mean([label in NEGATIVE_LABELS for label in labels if label]),
        }
        for group, labels in sorted(labels_by_group.items())
    }


def score_mosaics(data_directory):
    """Return the detection rate on mosaics of 24 BioID faces, each 40 to 60 pixels wide."""
    rng, tiles = np.random.default_rng(0), []
    for path, left, right in read_bioid_eyes(data_directory)[:744]:
        scale = rng.uniform(40, 60) * 0.4 / abs(right - left)
        scaled = cv2.resize(read_grey_image(path), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        centre = (left + right) / 2 * scale + complex(*rng.uniform(-6, 6, 2))
        tiles.append(cv2.getRectSubPix(scaled, (90, 90), (centre.real, centre.imag + 7)))
    mosaics = rng.permutation(tiles).reshape(-1, 4, 6, 90, 90).swapaxes(2, 3).reshape(-1, 360, 540)
    detected_tiles = [
        {((x + w / 2) // 90, (y + h / 2) // 90) for x, y, w, h in (face["box"] for face in faces)}
        for faces in analyze_images(mosaics)
    ]
    return sum(map(len, detected_tiles)) / len(tiles)


def score_false_positives(data_directory):
    """Return the number of detections per 100 images that contain no face."""
    return 100 * np.mean([len(frame["faces"]) for frame in run_analyze(data_directory / "rooms")])
