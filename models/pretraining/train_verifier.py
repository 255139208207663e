"""Trains the verifier on faces as the cascade and the tracker present them, and on hard negatives."""

import numpy as np
import torch
from torch.nn import functional

from emosense.models.detection.cascade import Cascade
from emosense.models.detection.region_proposal import RegionProposer, build_scan_levels
from emosense.models.detection.verifier import MAX_LOGIT, OUTPUT_COUNT, REGRESSION_GAIN
from emosense.models.detection.verifier import VERIFIER_INPUT_SPEC as INPUT_SPEC
from emosense.models.pretraining.detector_samples import DetectorSamples, degrade_patches
from emosense.models.pretraining.export import export_network
from emosense.models.pretraining.geometry import (
    crop_patches,
    fit_boxes,
    jitter_boxes,
    to_box_coordinates,
    to_complex,
)
from emosense.models.pretraining.networks import Architecture, build_network, normalize_patches, run_network
from emosense.models.pretraining.sample_set import Array
from emosense.models.pretraining.training_loop import train_network

ARCHITECTURE = Architecture(
    (INPUT_SPEC.side, INPUT_SPEC.side), 2, ((16, 1), (32, 2), (32, 1), (64, 2)), 96, OUTPUT_COUNT
)
FACE_COUNT, HARD_NEGATIVE_COUNT, MISALIGNED_COUNT = 144, 96, 16  # per batch
PROFILE_NOSE_OFFSET = 0.35  # from the centre in a full profile, in face sizes


class HardNegativeMiner:
    """Windows in scenes without faces.

    One that the network accepts is drawn more often, and moves to the predicted box, as the tracker would.
    """

    def __init__(self, samples: DetectorSamples, cascade: Cascade) -> None:
        self._images = samples.negatives
        proposer = RegionProposer(cascade._replace(stages=cascade.stages[:-9]))
        proposals = np.array(
            [
                (index, *proposal[:3], 0)
                for index, image in enumerate(samples.negatives)
                for proposal in proposer.propose_regions(
                    image, build_scan_levels(image.width, image.height, 28, 0)
                )[:25]
            ]
        )
        self._image_indices, self._windows = proposals[:, 0].astype(int), proposals[:, 1:]
        self._weights = np.full(len(proposals), 0.1)
        self._queue: list[Array] = []

    def sample_patches(self, rng: np.random.Generator) -> Array:
        if not self._queue:
            probabilities = self._weights / self._weights.sum()
            self._queue = list(rng.choice(len(self._windows), (50, HARD_NEGATIVE_COUNT), p=probabilities))
        self._batch_indices = self._queue.pop()
        self._batch_windows = jitter_boxes(rng, self._windows[self._batch_indices], 0.02, 0.04, 0.08)
        image_indices = self._image_indices[self._batch_indices]
        return crop_patches(
            self._images, image_indices, self._batch_windows, INPUT_SPEC.side, INPUT_SPEC.zoom
        )

    def record_outputs(self, outputs: Array, move_windows: bool) -> None:
        """Update the last batch's weights from the network's `outputs` for it."""
        probabilities = 1 / (1 + np.exp(-outputs[:, 0]))
        self._weights[self._batch_indices] = 0.01 + np.minimum(probabilities, 0.4)
        if move_windows:
            windows, offsets = self._batch_windows, outputs[:, 1:5] / REGRESSION_GAIN
            centre = to_complex(windows) + to_complex(offsets) * windows[:, 2] * np.exp(1j * windows[:, 3])
            size = (windows[:, 2] * np.exp(offsets[:, 2])).clip(24, 260)
            moved = np.stack(
                [centre.real, centre.imag, size, (windows[:, 3] + offsets[:, 3]).clip(-0.8, 0.8)], 1
            )
            self._windows[self._batch_indices[probabilities > 0.15]] = moved[probabilities > 0.15]


def _sample_faces(rng: np.random.Generator, samples: DetectorSamples) -> tuple[Array, Array, Array]:
    """Return patches, their regression targets, and a loss weight for each."""
    indices = samples.sample_indices(rng, FACE_COUNT)
    is_proposal = rng.random(FACE_COUNT) < 0.5  # else it is the previous frame's box
    sigmas = (np.where(is_proposal, a, b) for a, b in ((0.08, 0.03), (0.15, 0.05), (0.28, 0.08)))
    windows = jitter_boxes(rng, samples.boxes[indices], *sigmas)
    patches, points = samples.crop_faces(indices, windows, INPUT_SPEC.side, INPUT_SPEC.zoom)
    boxes = fit_boxes(points)
    yaw = to_box_coordinates(boxes, to_complex(points))[:, 2].real / PROFILE_NOSE_OFFSET
    boxes[:, 2] = np.log(boxes[:, 2])
    targets = np.column_stack([boxes, points.reshape(-1, 10), yaw / 2]) * REGRESSION_GAIN
    return (
        patches,
        targets.clip(-MAX_LOGIT, MAX_LOGIT),
        samples.is_reliable[indices] * np.where(is_proposal, 0.6, 1.4),
    )


def _sample_misaligned_patches(rng: np.random.Generator, samples: DetectorSamples) -> Array:
    """Return negatives that lie beside a face, or on a small region of it."""
    indices = samples.sample_indices(rng, MISALIGNED_COUNT)
    windows = samples.boxes[indices]
    directions = np.exp(2j * np.pi * rng.random(MISALIGNED_COUNT))
    offsets = windows[:, 2] * directions * rng.uniform(0.5, 0.75, MISALIGNED_COUNT)
    offsets[::2] *= rng.random(MISALIGNED_COUNT // 2) * 0.8
    windows[::2, 2] *= rng.uniform(0.3, 0.48, MISALIGNED_COUNT // 2)
    windows[:, :2] += np.column_stack([offsets.real, offsets.imag])
    return samples.crop_faces(indices, windows, INPUT_SPEC.side, INPUT_SPEC.zoom)[0]


def train_verifier(
    samples: DetectorSamples, cascade: Cascade, step_count: int, rng: np.random.Generator
) -> bytes:
    network, miner = build_network(ARCHITECTURE), HardNegativeMiner(samples, cascade)
    is_face = (torch.arange(FACE_COUNT + HARD_NEGATIVE_COUNT + MISALIGNED_COUNT) < FACE_COUNT).float()
    output_weights = torch.tensor([3.0, 3, 2, 2, *[1] * 10, 1]) / 12
    running_errors = np.zeros(3)

    def sample_batch() -> tuple[torch.Tensor, Array, Array]:
        patches, targets, weights = _sample_faces(rng, samples)
        patches = np.concatenate(
            [patches, miner.sample_patches(rng), _sample_misaligned_patches(rng, samples)]
        )
        return normalize_patches(degrade_patches(rng, patches, 0.3, 0.8), INPUT_SPEC.margin), targets, weights

    def compute_loss(step: int) -> torch.Tensor:
        inputs, targets, weights = sample_batch()
        outputs = run_network(network, inputs)
        miner.record_outputs(
            outputs[FACE_COUNT:][:HARD_NEGATIVE_COUNT].detach().numpy(), step > step_count // 10
        )
        errors = functional.smooth_l1_loss(
            outputs[:FACE_COUNT, 1:], torch.tensor(targets).float(), reduction="none", beta=0.15
        )
        regression = (errors @ output_weights * torch.tensor(weights).float()).mean()
        is_wrong = ((outputs[:, 0] > 0) != is_face).float()
        batch_errors = [is_wrong[:FACE_COUNT].mean(), is_wrong[FACE_COUNT:].mean(), regression.item()]
        running_errors[:] += (batch_errors - running_errors) / 200
        return 2 * functional.binary_cross_entropy_with_logits(outputs[:, 0], is_face) + regression

    def describe_errors() -> str:
        return "false negatives {:.4f}, false positives {:.4f}, regression {:.3f}".format(*running_errors)

    train_network(network, compute_loss, step_count, 0.01, describe_errors)
    return export_network(network, torch.cat([sample_batch()[0] for _ in range(4)]), MAX_LOGIT)
