"""The backbone's training set: real and synthetic faces, model-labelled by the expression teacher."""

from typing import NamedTuple

import numpy as np
import torch

from emosense.models.classification.labels import LABELS
from emosense.models.pretraining.expression_teacher import ExpressionTeacher
from emosense.models.pretraining.morphing import morph_faces
from emosense.models.pretraining.sample_set import (
    ATTRIBUTES,
    COVERED,
    NO_FACE,
    PITCH,
    STORED_MESH_POINTS,
    YAW,
    Array,
    SampleSet,
    Source,
    compute_lip_gaps,
)
from emosense.models.pretraining.synthetic_samples import (
    render_aligned_expression,
    render_covered_mouth,
    render_samples,
)

# Synthetic samples per real training face.
MORPH_RATIO, PAIR_RATIO, COVERED_RATIO = 0.4, 0.2, 0.1
MORPH_BATCH_SIZE = 32
MORPH_NEIGHBOUR_FRACTION = 0.04  # a partner is among this fraction of candidates that are nearest in yaw
MIN_WEIGHT_FOR_VOTES = 0.7  # from this weight on, a morph inherits the votes of its expressive face
EXPRESSION_FREQUENCIES = {
    "neutral": 0.2, "happy": 0.12, "surprise": 0.12, "sad": 0.13, "anger": 0.13, "disgust": 0.12,
    "fear": 0.14, "yawn": 0.04,
}  # fmt: skip
# Voters label a faint expression neutral, and a rare one as its commoner neighbour.
VOTE_WEIGHTS = np.array([1, 1.1, 1.1, 1.1, 1.5, 2.1, 2.1, 0.8])
LOOKING_DOWN_LOGIT = 2.0  # added to the teacher's `neutral` for a face that only looks down
RELAXED_FACE_LIMITS = {"smile": 0.15, "brow_lower": 0.4, "inner_brow": 0.5}


class Group(NamedTuple):
    """Samples of one kind, on the training device. NaN marks an unknown target."""

    canvases: torch.Tensor
    votes: torch.Tensor  # a distribution over LABELS
    teacher: torch.Tensor  # logits, valence and arousal
    attributes: torch.Tensor

    def select_rows(self, indices: torch.Tensor | Array) -> "Group":
        return Group(*(column[indices] for column in self))


class DistillationSet(NamedTuple):
    ferplus: Group
    fairface: Group
    morphs: Group
    expressive: Group  # rendered from the same row of `neutral`
    neutral: Group
    covered: Group
    non_faces: Group
    pair_labels: torch.Tensor  # index in LABELS of what each row of `expressive` was rendered to show


def compute_vote_distribution(votes: Array) -> Array:
    weighted: Array = votes * VOTE_WEIGHTS
    totals: Array = weighted.sum(1, keepdims=True)
    return np.divide(weighted, totals, out=np.full(votes.shape, np.nan, np.float32), where=totals > 0)


def find_neutral_faces(samples: SampleSet) -> Array:
    """Return the indices of lit, frontal training faces with open eyes, level brows and closed lips."""
    is_neutral = _is_relaxed(samples) & samples.is_training & samples.has_mesh
    is_neutral &= (samples.get_attribute("eyes_closed") < 0.4) & (compute_lip_gaps(samples.meshes) < 0.015)
    is_neutral &= (np.abs(samples.attributes[:, [YAW, PITCH]]) < 22).all(1)
    is_neutral &= (samples.sources == Source.FAIRFACE) | (samples.votes[:, 0] >= 7)
    return np.flatnonzero(is_neutral & (samples.canvases.mean((1, 2)) > 45))


def _is_relaxed(samples: SampleSet) -> Array:
    return np.asarray(
        np.all([samples.get_attribute(name) < limit for name, limit in RELAXED_FACE_LIMITS.items()], 0)
    )


def render_expression_pairs(
    rng: np.random.Generator, samples: SampleSet, count: int
) -> tuple[Array, Array, Array]:
    """Return indices of neutral faces, a rendered canvas for each, and its label. A yawn is `neutral`."""
    indices = rng.choice(find_neutral_faces(samples), count)
    names = rng.choice(list(EXPRESSION_FREQUENCIES), count, p=list(EXPRESSION_FREQUENCIES.values()))
    labels = np.array([LABELS.index(name) if name in LABELS else 0 for name in names])
    return indices, render_samples(rng, render_aligned_expression, samples, indices, names), labels


def build_distillation_set(
    rng: np.random.Generator, samples: SampleSet, teacher: ExpressionTeacher, device: torch.device
) -> DistillationSet:
    real = _label_real_faces(samples, teacher, device)
    is_face = samples.is_training & (samples.sources != Source.NON_FACE)

    indices, rendered, pair_labels = render_expression_pairs(rng, samples, round(PAIR_RATIO * is_face.sum()))
    neutral = real.select_rows(indices)
    expressive = _create_synthetic_group(torch.tensor(rendered, device=device), is_covered=False)
    # Speech, blinks and yawns keep the labels of the face that they were rendered on.
    is_unchanged = torch.tensor(pair_labels == 0, device=device)
    expressive.teacher[~is_unchanged] = teacher.label_canvases(expressive.canvases[~is_unchanged])
    expressive.teacher[is_unchanged] = neutral.teacher[is_unchanged]
    expressive.votes[is_unchanged] = torch.eye(len(LABELS), device=device)[0]

    morphs = _render_morphs(rng, samples, real, round(MORPH_RATIO * is_face.sum()))
    morphs.teacher[:] = teacher.label_canvases(morphs.canvases)

    indices = rng.choice(np.flatnonzero(is_face & samples.has_mesh), round(COVERED_RATIO * is_face.sum()))
    covered = render_samples(
        rng, render_covered_mouth, samples, indices, samples.canvases[rng.permutation(indices)]
    )
    ferplus, fairface, non_faces = (
        real.select_rows(np.flatnonzero(samples.is_training & (samples.sources == source)))
        for source in Source
    )
    non_faces.teacher[:] = torch.nan
    return DistillationSet(
        ferplus,
        fairface,
        morphs,
        expressive,
        neutral,
        _create_synthetic_group(torch.tensor(covered, device=device), is_covered=True),
        non_faces,
        torch.tensor(pair_labels, device=device),
    )


def _label_real_faces(samples: SampleSet, teacher: ExpressionTeacher, device: torch.device) -> Group:
    canvases = torch.tensor(samples.canvases, device=device)
    outputs = teacher.label_canvases(canvases)
    votes = compute_vote_distribution(samples.votes)
    # Both the voters and the teacher take a bowed head or lowered lids for sadness or anger.
    is_looking_down = (samples.get_attribute("pitch") < -12) | (samples.get_attribute("eyes_closed") > 0.35)
    is_looking_down &= _is_relaxed(samples) & (samples.get_attribute("mouth_open") < 0.1)
    is_looking_down &= (samples.sources == Source.FAIRFACE) | (samples.votes[:, 0] >= 3)
    votes[is_looking_down] = np.eye(len(LABELS))[0]
    outputs[np.flatnonzero(is_looking_down), 0] += LOOKING_DOWN_LOGIT
    attributes = torch.tensor(samples.attributes, dtype=torch.float32, device=device)
    return Group(canvases, torch.tensor(votes, device=device), outputs, attributes)


def _create_synthetic_group(canvases: torch.Tensor, *, is_covered: bool) -> Group:
    widths = len(LABELS), len(LABELS) + 2, len(ATTRIBUTES)
    group = Group(
        canvases, *(torch.full((len(canvases), width), torch.nan, device=canvases.device) for width in widths)
    )
    group.attributes[:, COVERED], group.attributes[:, NO_FACE] = is_covered, 0
    return group


def _render_morphs(rng: np.random.Generator, samples: SampleSet, real: Group, count: int) -> Group:
    """Morph towards faces drawn evenly by label: mostly from a FairFace face, else from one of that label."""
    scores = real.teacher[:, : len(LABELS)].softmax(1).cpu().numpy().astype(float)
    scores = np.where(
        samples.votes.any(1)[:, None], (scores + compute_vote_distribution(samples.votes)) / 2, scores / 2
    )
    yaw = samples.attributes[:, YAW].astype(float)
    is_usable = samples.is_training & samples.has_mesh & (np.abs(yaw) < 35)
    is_unsmiling = is_usable & (samples.sources == Source.FAIRFACE) & (samples.get_attribute("smile") < 0.3)
    expressive, bases = [], []
    for label in range(len(LABELS) - 1):  # contempt is never reported
        probabilities = is_usable * scores[:, label] ** 2
        same_label, drawn = rng.choice(
            len(yaw), (2, count // (len(LABELS) - 1)), p=probabilities / probabilities.sum()
        )
        partners = [
            _choose_partners(rng, yaw, drawn, pool) for pool in (np.flatnonzero(is_unsmiling), same_label)
        ]
        expressive.append(drawn)
        bases.append(np.where(rng.random(len(drawn)) < 0.65, *partners))
    device = real.canvases.device
    first, second = (torch.tensor(np.concatenate(indices), device=device) for indices in (bases, expressive))
    meshes = torch.tensor(samples.meshes[:, STORED_MESH_POINTS], device=device)
    batches = [
        morph_faces((real.canvases[a], real.canvases[b]), (meshes[a], meshes[b]))
        for a, b in zip(first.split(MORPH_BATCH_SIZE), second.split(MORPH_BATCH_SIZE), strict=True)
    ]
    canvases, weights = (torch.cat(column) for column in zip(*batches, strict=True))
    morphs = _create_synthetic_group(canvases, is_covered=False)
    morphs.attributes[:, COVERED] = torch.nan  # FER+ has hands over mouths
    morphs.votes[weights >= MIN_WEIGHT_FOR_VOTES] = real.votes[second[weights >= MIN_WEIGHT_FOR_VOTES]]
    return morphs


def _choose_partners(rng: np.random.Generator, yaw: Array, indices: Array, candidates: Array) -> Array:
    """Return, for each of `indices`, one of `candidates` with a similar `yaw`."""
    ordered = candidates[np.argsort(yaw[candidates], kind="stable")]
    offsets = rng.normal(0, MORPH_NEIGHBOUR_FRACTION * len(ordered), len(indices)).round().astype(int)
    positions = (
        len(ordered)
        - 1
        - np.abs(len(ordered) - 1 - np.abs(np.searchsorted(yaw[ordered], yaw[indices]) + offsets))
    )
    return np.asarray(ordered[positions])
