"""The regions and region pairs of `motion`: a fixed template, and simulated annealing that starts from it."""

from math import exp

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from emosense.models.classification.methods.motion import (
    FIELD_CELLS,
    PAIR_COUNT,
    REGION_COUNT,
    compute_pair_features,
)
from emosense.models.classification.model_file import Array

# Left, top, width and height in cells, on the left of the image. Region i + 7 is the mirror of region i.
_LEFT_REGIONS = {
    "forehead": (4, 1, 6, 3),
    "outer brow": (4, 5, 4, 3),
    "inner brow": (8, 5, 3, 3),
    "eye": (5, 8, 5, 2),
    "cheek": (5, 11, 4, 4),
    "mouth corner": (6, 16, 4, 4),
    "jaw": (6, 20, 4, 3),
}
_CENTRE_REGIONS = {
    "nose": (10, 10, 4, 4),
    "upper lip": (10, 15, 4, 3),
    "lower lip": (10, 19, 4, 2),
    "chin": (10, 21, 4, 3),
}
_RIGHT_REGIONS = [(FIELD_CELLS - x - w, y, w, h) for x, y, w, h in _LEFT_REGIONS.values()]
TEMPLATE_REGIONS = np.array([*_LEFT_REGIONS.values(), *_RIGHT_REGIONS, *_CENTRE_REGIONS.values()])
_LEFT_PAIRS = ((0, 3), (1, 3), (2, 3), (1, 2), (3, 4), (4, 5), (5, 6))
_LEFT_TO_CENTRE_PAIRS = ((2, 14), (4, 14), (5, 14), (5, 15), (5, 16), (0, 14), (6, 17))
_BILATERAL_PAIRS = [
    (first + offset, second + offset * (second < 7))
    for first, second in (*_LEFT_PAIRS, *_LEFT_TO_CENTRE_PAIRS)
    for offset in (0, 7)
]
TEMPLATE_PAIRS = np.array(
    [*_BILATERAL_PAIRS, (1, 8), (2, 9), (4, 11), (5, 12), (14, 15), (15, 16), (16, 17), (14, 17)]
)

REGION_SIDE_CELLS = 5
MAX_STEPS_WITHOUT_IMPROVEMENT = 300
MAX_STEPS = 3000
INITIAL_TEMPERATURE = 2e-3  # relative to the current loss
COOLING_FACTOR = 0.995  # per step
RIDGE_PENALTY = 0.1


def anneal_regions(
    fields: Array, distribution: Array, use_ratio: bool, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the square regions and the pairs that best predict the label `distribution` from `fields`.

    `fields` is each sample's total displacement, complex[samples, FIELD_CELLS, FIELD_CELLS].
    A step moves one region by one cell, or replaces one pair.
    """
    means = sliding_window_view(fields, (REGION_SIDE_CELLS, REGION_SIDE_CELLS), (1, 2)).mean((-2, -1))
    centres = TEMPLATE_REGIONS[:, :2] + TEMPLATE_REGIONS[:, 2:] // 2
    max_corner = FIELD_CELLS - REGION_SIDE_CELLS
    corners, pairs = np.clip(centres - REGION_SIDE_CELLS // 2, 0, max_corner), TEMPLATE_PAIRS

    def compute_loss(corners: Array, pairs: Array) -> float:
        features = compute_pair_features(means[:, corners[:, 1], corners[:, 0]], pairs, use_ratio)
        return _compute_leave_one_out_error(features, distribution)

    loss = compute_loss(corners, pairs)
    best_loss, best_corners, best_pairs, best_step = loss, corners, pairs, 0
    for step in range(MAX_STEPS):
        if step - best_step >= MAX_STEPS_WITHOUT_IMPROVEMENT:
            break
        new_corners, new_pairs = corners.copy(), pairs.copy()
        if rng.random() < 0.7:
            new_corners[rng.integers(REGION_COUNT), rng.integers(2)] += rng.choice((-1, 1))
            new_corners = np.clip(new_corners, 0, max_corner)
        else:
            new_pairs[rng.integers(PAIR_COUNT)] = rng.choice(REGION_COUNT, 2, replace=False)
        new_loss = compute_loss(new_corners, new_pairs)
        temperature = loss * INITIAL_TEMPERATURE * COOLING_FACTOR**step + 1e-12
        if rng.random() < exp(min((loss - new_loss) / temperature, 0)):
            loss, corners, pairs = new_loss, new_corners, new_pairs
        if loss < best_loss:
            best_loss, best_corners, best_pairs, best_step = loss, corners, pairs, step
    return np.hstack([best_corners, np.full((REGION_COUNT, 2), REGION_SIDE_CELLS)]), best_pairs


def _compute_leave_one_out_error(features: Array, distribution: Array) -> float:
    """Return the mean squared error of ridge regression. Its closed form takes about 1 ms per step."""
    features, targets = features - features.mean(0), distribution - distribution.mean(0)
    gram = (features.T @ features).astype(np.float64)
    projected = features @ np.linalg.inv(
        gram + np.eye(len(gram)) * (RIDGE_PENALTY * gram.diagonal().mean() + 1e-9)
    )
    leverages = (projected * features).sum(1, keepdims=True)
    errors = (targets - projected @ (features.T @ targets)) / (1.001 - leverages)
    return float((errors**2).mean())
