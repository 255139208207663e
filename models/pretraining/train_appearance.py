"""Finds the directions in which the thumbnails of two people differ, and two of one person do not."""

import numpy as np
import torch

from emosense.firmware.kernels import ImagePyramid, normalise_rows
from emosense.models.classification.optimization import compute_whitening_matrix
from emosense.models.detection.input_specs import THUMBNAIL_SPEC
from emosense.models.pretraining.augmentation import degrade_images
from emosense.models.pretraining.distillation_set import render_expression_pairs
from emosense.models.pretraining.geometry import crop_patches, jitter_boxes
from emosense.models.pretraining.sample_set import CANVAS_FACE_PIXELS, CANVAS_PIXELS, Array, SampleSet

AXIS_COUNT = 48
PAIR_RATIO = 0.15  # synthetic pairs per sample
SHRINKAGE = 1.0  # of the within-person scatter towards a sphere: real faces vary more than synthetic ones


def fit_appearance_projection(samples: SampleSet, rng: np.random.Generator) -> Array:
    """Return int8[AXIS_COUNT, pixels], under which the mean face projects to zero."""

    def extract_thumbnails(canvases: Array) -> Array:
        boxes = np.tile([CANVAS_PIXELS / 2, CANVAS_PIXELS / 2, CANVAS_FACE_PIXELS, 0], (len(canvases), 1))
        boxes, images = jitter_boxes(rng, boxes, 0.015, 0.03, 0.035), [*map(ImagePyramid, canvases)]
        patches = crop_patches(images, np.arange(len(boxes)), boxes, THUMBNAIL_SPEC.side, THUMBNAIL_SPEC.zoom)
        degraded = degrade_images(torch.tensor(patches).float(), 0.0, 0.2).byte().flatten(1).contiguous()
        return normalise_rows(degraded.numpy()).astype(float)

    indices, rendered, _ = render_expression_pairs(rng, samples, round(PAIR_RATIO * len(samples.canvases)))
    neutral, expressive = extract_thumbnails(samples.canvases[indices]), extract_thumbnails(rendered)
    scatter = np.cov((neutral - expressive).T) / 2
    whitening = compute_whitening_matrix(
        scatter + SHRINKAGE * np.eye(len(scatter)) * np.trace(scatter) / len(scatter)
    )
    mean = neutral.mean(0) @ whitening
    whitening -= np.outer(whitening @ mean, mean) / (mean @ mean)
    axes = whitening @ np.linalg.eigh(np.cov((neutral @ whitening).T))[1][:, -AXIS_COUNT:]
    return np.ascontiguousarray(np.rint(axes.T * 127 / np.abs(axes).max()), np.int8)
