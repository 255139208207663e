"""Distils MediaPipe into the network that measures the eyes, the lips and the head pose on every frame."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from emosense.models.detection.input_specs import (
    EYE_SPEC,
    FRAME_INPUT_SHAPE,
    FRAME_OUTPUT_UNITS,
    MOUTH_SPEC,
    THUMBNAIL_SPEC,
)
from emosense.models.pretraining import augmentation
from emosense.models.pretraining.networks import Architecture, build_network, normalize_patches, run_network
from emosense.models.pretraining.sample_set import (
    CANVAS_FACE_PIXELS,
    CANVAS_PIXELS,
    PITCH,
    YAW,
    Array,
    SampleSet,
    Source,
    compute_eye_apertures,
    compute_lip_gaps,
)
from emosense.models.pretraining.synthetic_samples import render_closed_eyes, render_samples
from emosense.models.pretraining.training_loop import compute_masked_means, train_network

ARCHITECTURE = Architecture(FRAME_INPUT_SHAPE, 2, ((16, 2), (32, 2), (32, 1)), 64, len(FRAME_OUTPUT_UNITS))
WEIGHT_DECAY = 0.02
CLOSURE_COLUMNS, APERTURE_COLUMNS, YAW_COLUMN = slice(0, 2), slice(2, 4), 5
MIRRORED_COLUMNS = [1, 0, 3, 2, 4, 5, 6]
REGRESSION_WEIGHTS = (0.3, 0.3, 1.0, 0.7, 0.7)
# Apertures in face sizes. Between the two, MediaPipe cannot tell a closed eye from a narrow or lowered one.
MAX_CLOSED_APERTURE, MIN_OPEN_APERTURE, MIN_SMILING_OPEN_APERTURE = 0.013, 0.024, 0.016
MIN_CLOSED_BLINK, MAX_OPEN_BLINK = 0.52, 0.5  # MediaPipe's eyeBlink
SYNTHETIC_RATIO = 0.8  # faces with rendered lids per real face
SYNTHETIC_FRACTION, REAL_CLOSED_FRACTION = 0.27, 0.1  # of a batch
EYE_SWAP_PROBABILITY = 0.15  # of taking an eye from another sample, so that each eye is judged alone


class FrameSamples(NamedTuple):
    canvases: torch.Tensor
    centres: torch.Tensor  # float[n, 3, 2]: both eyes and the mouth, in face sizes from the canvas's centre
    targets: torch.Tensor  # in FRAME_OUTPUT_UNITS; NaN if unknown
    cumulative_weights: torch.Tensor


def build_frame_samples(rng: np.random.Generator, samples: SampleSet, device: torch.device) -> FrameSamples:
    apertures = compute_eye_apertures(samples.meshes)
    targets = np.column_stack(
        [
            _label_closures(samples, apertures),
            apertures,
            compute_lip_gaps(samples.meshes),
            samples.attributes[:, [YAW, PITCH]],
        ]
    )
    real = np.flatnonzero(samples.is_training & samples.has_mesh)
    is_closed = (targets[real, CLOSURE_COLUMNS] == 1).any(1)
    # FairFace's eyes have twice the resolution of FER+'s, and FER+ has the open mouths.
    weights = np.where(samples.sources[real] == Source.FAIRFACE, 1, 0.4) + 5 * targets[real, 4]
    for subset, fraction in (
        (is_closed, REAL_CLOSED_FRACTION),
        (~is_closed, 1 - REAL_CLOSED_FRACTION - SYNTHETIC_FRACTION),
    ):
        weights[subset] *= fraction / max(weights[subset].sum(), 1e-9)

    is_open = (targets[real, CLOSURE_COLUMNS] == 0).all(1)
    sources = rng.choice(
        real[is_open], round(SYNTHETIC_RATIO * len(real)), p=weights[is_open] / weights[is_open].sum()
    )
    # Both eyes, one eye or neither; a partly lowered lid shows that the rendering alone does not mean closed.
    closures = rng.choice([[1.0, 1.0], [1, 0], [0, 1], [0, 0]], len(sources), p=[0.4, 0.2, 0.2, 0.2])
    closures = np.abs(closures - rng.uniform(0, 1, closures.shape) * np.where(closures, 0.08, 0.5))
    synthetic_targets = targets[sources]
    synthetic_targets[:, CLOSURE_COLUMNS] = closures > 0.9
    synthetic_targets[:, APERTURE_COLUMNS] *= 1 - closures
    rendered = render_samples(rng, render_closed_eyes, samples, sources, closures)

    landmarks = (samples.landmarks[np.concatenate([real, sources])] - CANVAS_PIXELS / 2) / CANVAS_FACE_PIXELS
    return FrameSamples(
        torch.tensor(np.concatenate([samples.canvases[real], rendered]), device=device),
        torch.tensor(
            np.concatenate([landmarks[:, :2], landmarks[:, 3:].mean(1, keepdims=True)], 1), device=device
        ).float(),
        torch.tensor(
            np.vstack([targets[real], synthetic_targets]) / FRAME_OUTPUT_UNITS, device=device
        ).float(),
        torch.tensor(
            np.append(weights, np.full(len(sources), SYNTHETIC_FRACTION / len(sources))).cumsum(),
            device=device,
        ),
    )


def _label_closures(samples: SampleSet, apertures: Array) -> Array:
    """Return float[n, 2]: 1 for a closed eye, 0 for an open one, and NaN where MediaPipe is ambiguous."""
    blink, is_smiling = (
        samples.get_attribute("eyes_closed")[:, None],
        samples.get_attribute("smile")[:, None] > 0.4,
    )
    is_open = (apertures > np.where(is_smiling, MIN_SMILING_OPEN_APERTURE, MIN_OPEN_APERTURE)) & (
        blink < MAX_OPEN_BLINK
    )
    is_closed = (apertures < MAX_CLOSED_APERTURE) & (blink > MIN_CLOSED_BLINK)
    return np.select([is_closed, is_open], [1.0, 0.0], np.nan)


def sample_batch(samples: FrameSamples, batch_size: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the network's inputs and targets for `batch_size` augmented samples."""
    device, weights = samples.targets.device, samples.cumulative_weights
    indices = torch.searchsorted(weights, torch.rand(batch_size, device=device) * weights[-1])
    canvases = samples.canvases[indices].float()
    maps, _, sign = augmentation.sample_alignment_errors(batch_size, 0.8, 0.16, device)
    centres, targets, is_mirrored = samples.centres[indices], samples.targets[indices], sign[:, None] < 0
    centres = (
        torch.where(is_mirrored[..., None], centres[:, [1, 0, 2]], centres)
        + torch.randn_like(centres) * 0.008
    )
    targets = torch.where(is_mirrored, targets[:, MIRRORED_COLUMNS], targets)
    targets[:, YAW_COLUMN] *= sign

    patches = []
    # `ImagePyramid` takes a coarse patch from a halved image.
    for centre, spec, pooling in zip(
        (*centres.unbind(1), torch.zeros_like(centres[:, 0])),
        (EYE_SPEC, EYE_SPEC, MOUTH_SPEC, THUMBNAIL_SPEC),
        (1, 1, 2, 4),
        strict=True,
    ):
        grid = augmentation.create_sampling_grid(maps, spec.side, spec.zoom) + centre[:, None, None]
        pooled = functional.avg_pool2d(canvases, pooling) if pooling > 1 else canvases
        patch = augmentation.sample_canvases(pooled, grid)
        patch = augmentation.degrade_images(patch, 0.0, 0.8, blur_scale=1.3 / pooling)
        patches.append(normalize_patches(patch, spec.margin))
    for eye in range(2):
        is_swapped = torch.rand(batch_size, 1, device=device) < EYE_SWAP_PROBABILITY
        patches[eye] = torch.where(is_swapped[..., None, None], patches[eye].roll(1 + eye, 0), patches[eye])
        targets[:, eye:4:2] = torch.where(
            is_swapped, targets[:, eye:4:2].roll(1 + eye, 0), targets[:, eye:4:2]
        )
    return torch.cat(patches, 2), targets


def train_frame_network(
    samples: FrameSamples, step_count: int, batch_size: int, checkpoint_path: Path
) -> nn.Sequential:
    device = samples.targets.device
    network, weights = build_network(ARCHITECTURE).to(device), torch.tensor(REGRESSION_WEIGHTS, device=device)

    def compute_losses() -> tuple[torch.Tensor, torch.Tensor]:
        inputs, targets = sample_batch(samples, batch_size)
        outputs = run_network(network, inputs)
        return (
            compute_masked_means(functional.binary_cross_entropy_with_logits, outputs[:, :2], targets[:, :2]),
            compute_masked_means(functional.smooth_l1_loss, outputs[:, 2:], targets[:, 2:], beta=0.3),
        )

    def compute_loss(_: int) -> torch.Tensor:
        closure, regression = compute_losses()
        return 1.5 * closure.sum() + regression @ weights

    def describe_losses() -> str:
        return "by output " + " ".join(f"{loss:.3f}" for loss in torch.cat(compute_losses()).tolist())

    train_network(network, compute_loss, step_count, WEIGHT_DECAY, describe_losses, checkpoint_path)
    return network
