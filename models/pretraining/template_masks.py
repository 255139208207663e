"""Fits the masks with which the ratio template weights a candidate's morphology. It is deterministic."""

from pathlib import Path

import click
import numpy as np
from sklearn.linear_model import LogisticRegression

from emosense.firmware.kernels import ImagePyramid
from emosense.models.detection.multiscale_scan import generate_scales
from emosense.models.detection.ratio_template import MASKS_PATH, SCALE_STEP, extract_features, find_candidates
from emosense.models.pretraining.datasets import Datasets
from emosense.models.pretraining.geometry import fit_boxes
from emosense.models.pretraining.sample_set import Array

FACE_COUNT = 2000
FACE_PIXELS, IMAGE_PIXELS = 60, 96
FALSE_POSITIVES_PER_SCENE = 0.25  # at a logit of 0


def _extract_face_features(datasets: Datasets) -> tuple[Array, Array]:
    """Return the features of the candidates that match a frontal face, and of those that clearly miss it."""
    faces = datasets.load_with_landmarks("fairface")
    x = faces["landmarks"][..., 0]
    is_frontal = np.abs(x[:, 2] - x[:, :2].mean(1)) < 0.15 * (x[:, 1] - x[:, 0])
    indices = np.flatnonzero(is_frontal & (faces["score"] > 0.8) & ~faces["held_out"])[:FACE_COUNT]
    expected, tolerance = (
        (IMAGE_PIXELS / 2, IMAGE_PIXELS / 2, FACE_PIXELS),
        np.array([1, 1, 1.6]) * FACE_PIXELS,
    )
    hits, misses = [], []
    for pixels, box in zip(faces["pixels"][indices], fit_boxes(faces["landmarks"][indices]), strict=True):
        region = (box * [1, 1, IMAGE_PIXELS / FACE_PIXELS, 0.5]).tolist()
        image = ImagePyramid(ImagePyramid(pixels).crop_box(region, IMAGE_PIXELS))
        candidates = find_candidates(image, list(generate_scales(40, SCALE_STEP, 82)))
        errors = (np.abs(np.reshape(candidates, (-1, 4))[:, :3] - expected) / tolerance).max(1)
        features = extract_features(image, candidates)
        hits.append(features[errors < 0.1])
        misses.append(features[errors > 0.2])
    return np.concatenate(hits), np.concatenate(misses)


@click.command()
@click.argument("data_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--cache", "cache_directory", type=click.Path(path_type=Path), default="build/recipe")
def main(data_directory: Path, cache_directory: Path) -> None:
    """Fit the masks to the FairFace faces and the backgrounds in DATA_DIRECTORY."""
    datasets = Datasets(data_directory, cache_directory)
    hits, misses = _extract_face_features(datasets)
    scenes = [ImagePyramid(pixels) for pixels in datasets.load_backgrounds()[:750]]
    scales = list(generate_scales(40, SCALE_STEP, 240))
    clutter = np.concatenate([extract_features(scene, find_candidates(scene, scales)) for scene in scenes])
    features = np.concatenate([hits, misses, clutter])[:, :-1]
    weights = LogisticRegression(max_iter=300).fit(features, np.arange(len(features)) < len(hits)).coef_[0]
    threshold = np.sort(clutter[:, :-1] @ weights)[-round(FALSE_POSITIVES_PER_SCENE * len(scenes))]
    np.save(MASKS_PATH, np.append(weights, -threshold).astype(np.float32))
    click.echo(
        f"wrote {MASKS_PATH}, from {len(hits):,} positives and {len(features) - len(hits):,} negatives"
    )


if __name__ == "__main__":
    main()
