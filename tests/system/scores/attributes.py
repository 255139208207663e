"""Metrics for cues, head pose, and inputs that should get no expression label."""

from pathlib import Path

import cv2
import numpy as np

from emosense.appliance.batch.reports.metrics import compute_roc_area, compute_roc_curve
from emosense.models.pretraining import expression_synthesis
from emosense.models.pretraining.datasets import FAIRFACE_SIDE_PIXELS, Datasets, read_grey_image
from tests.system.scores.run_analyze import analyze_images, read_bioid_eyes, run_analyze

CACHE_DIRECTORY, MEDIAPIPE_PYTHON = Path("build/recipe"), Path("build/teacher/bin/python")
# The posed expressions that are the positive class of each cue.
CUE_LABELS = {
    "smile": ["happy"],
    "brow_raise": ["surprise"],
    "brow_lower": ["anger"],
    "mouth_open": ["surprise"],
}


def score_cues(data_directory):
    """Return the area under each cue's ROC curve, for posed images against neutral ones."""
    scores = {}
    for name in ("kdef", "ckplus"):
        cues_by_label = {
            label: [
                line["faces"][0]["cues"] for line in run_analyze(data_directory / name / label, "--cropped")
            ]
            for label in ("neutral", "happy", "surprise", "anger")
        }
        for cue, labels in CUE_LABELS.items():
            positives = [cues[cue] for label in labels for cues in cues_by_label[label]]
            values = np.array(positives + [cues[cue] for cues in cues_by_label["neutral"]])
            curve = compute_roc_curve(values, np.arange(len(values)) < len(positives))
            scores[f"{name}.{cue}"] = compute_roc_area(curve)
    return scores


def load_held_out_fairface(data_directory):
    """Return crops, and the teacher's angles and meshes for them, from the cache of `make weights`."""
    datasets = Datasets(data_directory, CACHE_DIRECTORY, MEDIAPIPE_PYTHON)
    faces = datasets.load_with_blend_shapes("fairface")
    is_selected = faces["held_out"] & faces["found"]
    return [faces[key][is_selected] for key in ("pixels", "angles", "mesh")]


def analyze_padded_crops(crops):
    return analyze_images(np.pad(crop, 32, constant_values=128) for crop in crops)


def score_head_pose(data_directory):
    """Return the mean absolute error of each angle against the teacher, in degrees."""
    crops, angles, _ = load_held_out_fairface(data_directory)
    pairs = [
        (list(faces[0]["pose"].values()), expected)
        for faces, expected in zip(analyze_padded_crops(crops), angles, strict=True)
        if faces
    ]
    errors = np.abs(np.subtract(*np.swapaxes(pairs, 0, 1))).mean(0)
    return {"faces": len(pairs)} | dict(zip(("yaw", "pitch", "roll"), errors, strict=True))


def compute_expression_rate(faces_by_image):
    labels = [faces[0]["emotion"] for faces in faces_by_image if faces]
    return {
        "found": len(labels),
        "given_an_expression": np.mean([label not in ("neutral", "unsure") for label in labels]),
    }


def compute_covered_rate(faces_by_image):
    return np.mean([faces[0]["reason"] == "covered" for faces in faces_by_image if faces])


def generate_masked_faces(data_directory):
    """Yield every sixth BioID image with a mask composited from nose to chin, at the face's brightness."""
    mask_paths = sorted((data_directory / "masks").glob("*.png"))
    masks = [cv2.imread(str(path), cv2.IMREAD_UNCHANGED) for path in mask_paths]
    for index, (path, left, right) in enumerate(read_bioid_eyes(data_directory)[::6]):
        pixels, mask = read_grey_image(path), masks[index % len(masks)]
        x, y, width, height = cv2.boundingRect(mask[..., 3].copy())
        mask = cv2.resize(mask[y : y + height, x : x + width], (160, 120), interpolation=cv2.INTER_AREA)
        corners = (left + right) / 2 + (right - left) * np.array([-1.1 + 0.3j, 1.1 + 0.3j, -1.1 + 1.95j])
        transform = cv2.getAffineTransform(
            np.float32([(0, 0), (160, 0), (0, 120)]),
            np.float32([(corner.real, corner.imag) for corner in corners]),
        )
        overlay = cv2.warpAffine(mask, transform, pixels.shape[::-1])
        nose = (left + right) / 2 + (right - left) * 0.5j
        gain = min(cv2.getRectSubPix(pixels, (40, 40), (nose.real, nose.imag)).mean() / 170, 1)
        alpha, luma = overlay[..., 3] / 255, cv2.cvtColor(overlay, cv2.COLOR_BGRA2GRAY) * gain
        yield (pixels * (1 - alpha) + luma * alpha).astype(np.uint8)


def score_non_expressions(data_directory):
    """Return how often synthetic yawns, masked faces and cats are detected or given an expression."""
    crops, angles, meshes = load_held_out_fairface(data_directory)
    is_mouth_closed = np.abs(meshes[:, 13] - meshes[:, 14]).max(1) < 0.015
    rng, yawns = np.random.default_rng(0), []
    for index in np.flatnonzero(is_mouth_closed & (np.abs(angles) < [20, 20, 8]).all(1))[:300]:
        strengths = expression_synthesis.sample_intensities(rng, "yawn")
        mesh = meshes[index] * FAIRFACE_SIDE_PIXELS
        yawns.append(expression_synthesis.render_expression(rng, crops[index], mesh, 115, strengths))
    masked = analyze_images(generate_masked_faces(data_directory))
    cats = [line["faces"] for line in run_analyze(data_directory / "cats")]
    return {
        "made_yawns": compute_expression_rate(analyze_padded_crops(yawns)),
        "masked": {"pictures": len(masked)} | compute_expression_rate(masked),
        "masked_called_covered": compute_covered_rate(masked),
        "bare_called_covered": compute_covered_rate(analyze_padded_crops(crops)),
        "cat_pictures_with_a_face": np.mean([bool(faces) for faces in cats]),
    }
