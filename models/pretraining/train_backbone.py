"""Trains the default model's backbone on FER+ votes, the expression teacher and MediaPipe's attributes."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

from emosense.models.classification.labels import LABELS
from emosense.models.detection.input_specs import EXPRESSION_INPUT_SPEC as INPUT_SPEC
from emosense.models.pretraining import augmentation
from emosense.models.pretraining.distillation_set import DistillationSet, Group
from emosense.models.pretraining.networks import Architecture, build_network, normalize_patches, run_network
from emosense.models.pretraining.sample_set import ATTRIBUTES, COVERED, ROLL, YAW, SampleSet
from emosense.models.pretraining.training_loop import compute_masked_means, train_network


class Outputs[T](NamedTuple):
    """The sections of the last layer, in order."""

    votes: T  # logits of the FER+ votes
    teacher: T  # logits of the teacher
    upper_face: T  # logits of the teacher, whatever the mouth does
    change: T  # logits of a synthetic pair's label, when one face's are subtracted from the other's
    affect: T  # valence and arousal
    attributes: T  # standardised ATTRIBUTES; logits for the flags


OUTPUT_SIZES = Outputs(len(LABELS), len(LABELS), len(LABELS), len(LABELS), 2, len(ATTRIBUTES))
ARCHITECTURE = Architecture(
    (INPUT_SPEC.side, INPUT_SPEC.side),
    2,
    ((16, 1), (32, 2), (48, 1), (64, 2), (96, 1), (128, 2)),
    128,
    sum(OUTPUT_SIZES),
    dropout=0.03,
)
WEIGHT_DECAY = 0.025
TEMPERATURE = 1.5  # of the teacher's logits
LOSS_WEIGHTS = {
    "votes": 0.7, "teacher": 1.6, "upper_face": 0.8, "change": 0.25, "affect": 2.0,
    "blend_shapes": 1.2, "angles": 0.6, "flags": 0.7,
}  # fmt: skip
# The samples of each group, for every 128 of the batch size.
BATCH_COMPOSITION = {
    "ferplus": 42, "morphs": 26, "fairface": 29, "expressive": 9, "neutral": 9,
    "covered": 3, "non_faces": 2,
}  # fmt: skip
MOUTH_SWAP_STRIDE = 14  # one expression sample in this many is repeated with another's mouth


def compute_sampling_weights(group: Group) -> torch.Tensor:
    """Return weights under which each label is drawn by the square root of its frequency."""
    scores = group.teacher[:, : len(LABELS)].softmax(1).nan_to_num(1 / len(LABELS))
    scores = torch.where(group.votes.isnan(), scores, (scores + group.votes) / 2)
    return scores**2 @ scores.mean(0) ** -0.5 / (scores**2).sum(1)


def extract_patches(canvases: torch.Tensor, attributes: torch.Tensor, jitter: float) -> torch.Tensor:
    """Return patches under random alignment errors, and change the angles in `attributes` to match."""
    maps, roll, sign = augmentation.sample_alignment_errors(
        len(canvases), jitter, 0.2 * jitter, canvases.device
    )
    attributes[:, YAW] *= sign
    attributes[:, ROLL] = attributes[:, ROLL] * sign - roll.rad2deg()
    grid = augmentation.create_sampling_grid(maps, INPUT_SPEC.side, INPUT_SPEC.zoom)
    return augmentation.sample_canvases(canvases, augmentation.clamp_to_tight_crop(grid, 0.15 * jitter))


def _compute_cross_entropy(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Return the mean over the rows of `targets` that are not NaN."""
    targets = targets.nan_to_num()
    return -(logits.log_softmax(1) * targets).sum() / targets.sum().clamp(min=1)


class BackboneObjective:
    def __init__(self, dataset: DistillationSet, batch_size: int) -> None:
        self._groups = [getattr(dataset, name) for name in BATCH_COMPOSITION]
        self._counts = {name: count * batch_size // 128 for name, count in BATCH_COMPOSITION.items()}
        self._cumulative_weights = {
            name: compute_sampling_weights(getattr(dataset, name))
            .double()
            .cpu()
            .cumsum(0)
            .to(dataset.pair_labels.device)
            for name in ("ferplus", "fairface")
        }
        self._pair_labels = dataset.pair_labels
        targets = dataset.ferplus.attributes[:, :COVERED]
        self._attribute_mean = targets.nanmean(0)
        self._attribute_deviation = ((targets - self._attribute_mean) ** 2).nanmean(0).sqrt() + 1e-3

    def compute_loss(self, network: nn.Sequential) -> torch.Tensor:
        batch, pair_labels = self._sample_batch()
        patches = extract_patches(batch.canvases, batch.attributes, jitter=1.0)
        pairs_start = self._counts["ferplus"] + self._counts["morphs"] + self._counts["fairface"]
        swapped_rows = slice(0, pairs_start, MOUTH_SWAP_STRIDE)
        donors = patches[torch.randint(pairs_start, (len(patches[swapped_rows]),), device=patches.device)]
        patches = torch.cat([patches, augmentation.replace_lower_faces(patches[swapped_rows], donors)])
        # A pasted rectangle would contradict the `covered` flag, which FER+ and morphs mostly lack.
        occlusion = 0.15 * (
            torch.arange(len(patches), device=patches.device) < pairs_start - self._counts["fairface"]
        )
        inputs = normalize_patches(
            augmentation.degrade_images(patches, occlusion[:, None, None], 0.55), INPUT_SPEC.margin
        )
        outputs, swapped = (
            Outputs(*rows.split(OUTPUT_SIZES, 1))
            for rows in run_network(network, inputs).split(len(batch.votes))
        )

        teacher = (batch.teacher[:, : len(LABELS)] / TEMPERATURE).softmax(1)
        expressive, neutral = outputs.change[pairs_start:][: 2 * len(pair_labels)].chunk(2)
        standardised = (batch.attributes[:, :COVERED] - self._attribute_mean) / self._attribute_deviation
        regression = compute_masked_means(
            functional.smooth_l1_loss, outputs.attributes[:, :COVERED], standardised, beta=0.5
        )
        swapped_scores = (swapped.upper_face.detach() / TEMPERATURE).softmax(1)
        losses = {
            "votes": _compute_cross_entropy(outputs.votes, batch.votes),
            "teacher": _compute_cross_entropy(outputs.teacher / TEMPERATURE, teacher),
            # The second term makes a face with its own mouth give what it gives with another's.
            "upper_face": _compute_cross_entropy(swapped.upper_face / TEMPERATURE, teacher[swapped_rows]) / 2
            + _compute_cross_entropy(outputs.upper_face[swapped_rows] / TEMPERATURE, swapped_scores) / 2,
            "change": functional.cross_entropy(expressive - neutral, pair_labels, label_smoothing=0.05),
            "affect": compute_masked_means(
                functional.mse_loss, outputs.affect, batch.teacher[:, len(LABELS) :]
            ).sum(),
            "blend_shapes": regression[:YAW].mean(),
            "angles": regression[YAW:].mean(),
            "flags": compute_masked_means(
                functional.binary_cross_entropy_with_logits,
                outputs.attributes[:, COVERED:],
                batch.attributes[:, COVERED:],
            ).sum(),
        }
        return sum(LOSS_WEIGHTS[name] * loss for name, loss in losses.items())

    def _sample_batch(self) -> tuple[Group, torch.Tensor]:
        """Return samples in the order of BATCH_COMPOSITION, and the label of each pair among them."""
        device, indices = self._pair_labels.device, dict[str, torch.Tensor]()
        for (name, count), group in zip(self._counts.items(), self._groups, strict=True):
            if name == "neutral":
                indices[name] = indices["expressive"]
            elif (weights := self._cumulative_weights.get(name)) is not None:
                indices[name] = torch.searchsorted(weights, torch.rand(count, device=device) * weights[-1])
            else:
                indices[name] = torch.randint(len(group.votes), (count,), device=device)
        selections = [
            group.select_rows(rows) for group, rows in zip(self._groups, indices.values(), strict=True)
        ]
        return Group(*map(torch.cat, zip(*selections, strict=True))), self._pair_labels[indices["expressive"]]


def train_backbone(
    dataset: DistillationSet, samples: SampleSet, step_count: int, batch_size: int, checkpoint_path: Path
) -> nn.Sequential:
    device = dataset.pair_labels.device
    network, objective = build_network(ARCHITECTURE).to(device), BackboneObjective(dataset, batch_size)
    validation = ~samples.is_training
    attributes = torch.zeros(int(validation.sum()), len(ATTRIBUTES), device=device)
    patches = extract_patches(torch.tensor(samples.canvases[validation], device=device), attributes, jitter=0)
    labels = torch.tensor(samples.votes[validation].argmax(1), device=device)

    def describe_accuracy() -> str:
        outputs = Outputs(
            *run_network(network, normalize_patches(patches, INPUT_SPEC.margin)).split(OUTPUT_SIZES, 1)
        )
        accuracies = (
            (logits.argmax(1) == labels).float().mean() for logits in (outputs.votes, outputs.teacher)
        )
        return "FER+ validation accuracy {:.3f} by votes, {:.3f} by the teacher".format(*accuracies)

    train_network(
        network,
        lambda _: objective.compute_loss(network),
        step_count,
        WEIGHT_DECAY,
        describe_accuracy,
        checkpoint_path,
    )
    return network
