"""Runs `emosense analyze` on images and clips, and reads the datasets that several sections use."""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import cv2

from emosense.models.classification.labels import LABELS
from emosense.models.pretraining.datasets import read_csv_rows, read_grey_image


def run_analyze(*arguments):
    """Return the parsed JSON lines that the command prints."""
    output = subprocess.check_output([sys.executable, "-m", "emosense", "analyze", *map(str, arguments)])
    return [json.loads(line) for line in output.splitlines()]


def analyze_directory(directory, *options):
    """Return the parsed output lines for each file that has any, by path."""
    lines_by_path = defaultdict(list)
    for line in run_analyze(directory, *options):
        lines_by_path[Path(line["source"])].append(line)
    return lines_by_path


def analyze_images(images, *options):
    """Return the list of faces for each of `images`."""
    with tempfile.TemporaryDirectory() as directory:
        for index, pixels in enumerate(images):
            cv2.imwrite(f"{directory}/{index:06}.pgm", pixels)
        return [frame["faces"] for frame in run_analyze(directory, *options)]


def resize_image(pixels, width, height):
    interpolation = cv2.INTER_AREA if width < pixels.shape[1] else cv2.INTER_CUBIC
    return cv2.resize(pixels, (width, height), interpolation=interpolation)


def analyze_clips(clips, fps, *options):
    """Return the parsed output lines for each of `clips`. A clip is a list of grey frames."""
    with tempfile.TemporaryDirectory() as directory:
        paths = []
        for index, frames in enumerate(clips):
            path = Path(directory, f"{index}.avi")
            writer = cv2.VideoWriter(
                str(path), cv2.VideoWriter_fourcc(*"Y800"), fps, frames[0].shape[::-1], False
            )
            for frame in frames:
                writer.write(frame)
            writer.release()
            paths.append(path)
        lines_by_path = analyze_directory(directory, *options)
        return [lines_by_path[path] for path in paths]


def read_bioid_eyes(data_directory):
    """Return (path, left eye, right eye) for each BioID image, with the eyes as complex numbers x + yj."""
    return [
        (
            data_directory / "bioid" / row["file"],
            *(complex(int(row[f"{eye}_x"]), int(row[f"{eye}_y"])) for eye in ("left", "right")),
        )
        for row in read_csv_rows(data_directory / "bioid/eyes.csv")
    ]


def read_posed_sequences(data_directory, dataset_name):
    """Yield (label, images from neutral to the expression) for each person and label.

    `kdef`, `tfeid/high` and `tfeid/slight` have two images; `ckplus_sequences` has every frame.
    """
    for label in LABELS[1:7]:
        for path in sorted((data_directory / dataset_name / label).iterdir()):
            if dataset_name == "ckplus_sequences":
                paths = sorted(path.glob("*.png"))
            elif dataset_name == "kdef":
                paths = [next((data_directory / "kdef/neutral").glob(f"{path.name[:4]}*")), path]
            else:
                paths = [data_directory / "tfeid/high/neutral" / path.name, path]
            if paths[0].exists():
                yield label, [read_grey_image(image_path) for image_path in paths]
