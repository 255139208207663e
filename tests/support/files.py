"""Image, dataset and video files generated from the demo's portraits, and an in-process CLI runner."""

import json

import cv2
import numpy as np
from click.testing import CliRunner
from PIL import Image

from emosense.appliance.cli.cli import main
from emosense.appliance.config.pipeline_settings import DetectorSettings
from emosense.appliance.pipeline.face_detector import FaceDetector
from emosense.firmware.capture.demo import compose_frame, load_portraits


def invoke_cli(*arguments, expected_status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == expected_status, result.stderr
    return result


def parse_json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def make_portrait(name, variation=0):
    """Return a 320x240 image. `name` is `happy`, `neutral`, or `gasp` (neutral with an open mouth drawn on).

    `variation` seeds the rotation, brightness, noise and position; 0 is not rotated.
    """
    rng = np.random.default_rng(variation)
    face = load_portraits()["neutral" if name == "gasp" else name].astype(float)
    if name == "gasp":
        (detection,) = FaceDetector(DetectorSettings()).detect_faces(load_portraits()["neutral"])[1]
        mouth, size = np.mean(detection.landmarks[3:], 0), detection.rotated_box.size
        cv2.ellipse(face, (tuple(mouth), (0.3 * size, 0.16 * size), 0), 30, cv2.FILLED)
    rotation = cv2.getRotationMatrix2D((120, 120), rng.uniform(-6, 6) if variation else 0, 1)
    face = cv2.warpAffine(face, rotation, (240, 240), borderMode=cv2.BORDER_REPLICATE)
    face = face * rng.uniform(0.8, 1) + rng.normal(0, 2, face.shape)
    return compose_frame([(face.clip(0, 255).astype(np.uint8), int(rng.integers(20, 60)), 0)], 320, 240)


def make_blank_image():
    return compose_frame([], 320, 240)


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def write_labelled_dataset(directory, images_per_label, first_index=1, **portrait_by_label):
    """Write a subdirectory per label (by default `happy` and `neutral`), and return `directory`."""
    for label, name in (portrait_by_label or {"happy": "happy", "neutral": "neutral"}).items():
        for index in range(first_index, first_index + images_per_label):
            save_image(directory / label / f"{index}.png", make_portrait(name, index))
    return directory


def write_video(path, frames, fps=10):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), fps, frames[0].shape[::-1])
    for frame in frames:
        writer.write(cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR))
    writer.release()
    return path
