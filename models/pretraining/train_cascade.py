"""Trains the proposing cascade: real AdaBoost over two-rectangle stumps, with one running score.

A shape is a row of: the small rectangle's x, y, width and height; the large one's x and y; and how many
times wider and higher the large one is. Unlike in Viola and Jones's features, the two may lie anywhere.
"""

import sys

import numpy as np
from scipy import sparse

from emosense.models.detection.cascade import Cascade
from emosense.models.detection.region_proposal import WINDOW_PIXELS, RegionProposer, build_scan_levels
from emosense.models.pretraining.detector_samples import DetectorSamples, degrade_patches
from emosense.models.pretraining.geometry import crop_patches, jitter_boxes, to_box_coordinates
from emosense.models.pretraining.sample_set import Array

# A square root lifts the shadows before pixels drop to 7 bits, so a dim face needs no gain.
TONE_CURVE = np.round(127 * np.sqrt((np.arange(1024) + 6) / 1029)).astype(np.uint8)
MARGIN_PIXELS = 3  # excludes a bright background from the window's norm
AREA_PIXELS = (WINDOW_PIXELS - 2 * MARGIN_PIXELS) ** 2
MIN_NORM = AREA_PIXELS  # the norm at a standard deviation of one level
SCORE_PER_LOGIT = 64
SHRINKAGE = 0.8
POSITIVE_COUNT, NEGATIVE_COUNT, SAMPLE_SIZE, BIN_COUNT = 200_000, 100_000, 4000, 64
STAGE_ENDS = (*range(4, 32, 4), *range(32, 96, 8), *range(96, 256, 16), *range(256, 513, 32))
MINING_ROUNDS = (8, 16, 28, 48, 72, 96, 128, 176, 240, 320, 416)
TARGET_RECALL = 0.8  # of positive windows, after the last stage
REJECTED_FRACTION_PER_STAGE = 0.0055  # of positive windows; a face has several


class WindowSet:
    """Integral images, one column per window, with their norms and running scores."""

    def __init__(self, patches: Array) -> None:
        pixels = TONE_CURVE[patches.astype(np.int16) * 4 + 2]
        norms = (
            pixels[:, MARGIN_PIXELS:-MARGIN_PIXELS, MARGIN_PIXELS:-MARGIN_PIXELS].std(
                (1, 2), dtype=np.float32
            )
            * AREA_PIXELS
        )
        pixels, self.norms = pixels[norms > MIN_NORM].transpose(1, 2, 0), norms[norms > MIN_NORM]
        sums = np.pad(pixels, ((1, 0), (1, 0), (0, 0))).cumsum(0, np.uint16).cumsum(1, np.uint16)
        self.sums = np.ascontiguousarray(sums.reshape(-1, len(self.norms)))
        self.scores = np.zeros(len(self.norms))
        self.is_accepted = np.ones(len(self.norms), bool)

    def evaluate_stump(self, feature: Array) -> Array:
        row = _build_feature_matrix(feature[None])
        return np.asarray(row.data @ self.sums[row.indices] <= self.norms * (feature[14] / 32768))

    def compute_weights(self, sign: int) -> Array:
        weights = np.exp(-sign * (self.scores - self.scores.mean()) / SCORE_PER_LOGIT) * self.is_accepted
        return np.asarray(weights / weights.sum())

    def resample_columns(self, rng: np.random.Generator, weights: Array) -> Array:
        indices = np.searchsorted(
            weights.cumsum(), (np.arange(SAMPLE_SIZE) + rng.random()) / SAMPLE_SIZE * 0.999999
        )
        return np.asarray(self.sums[:, indices] / self.norms[indices])


def _encode_features(shapes: Array) -> Array:
    """Return the kernel's feature rows for `shapes`, without thresholds and votes."""
    rows = np.zeros((len(shapes), 16), np.int32)
    rows[:, :2], rows[:, 2:4] = shapes[:, 4:6], shapes[:, 2:4] * shapes[:, 6:]
    rows[:, 4:8], rows[:, 12] = shapes[:, :4], shapes[:, 6] * shapes[:, 7]
    return rows


def _filter_valid_shapes(shapes: Array) -> Array:
    rectangles = _encode_features(shapes)[:, :8].reshape(-1, 2, 4)
    within = (rectangles[..., :2] >= 0) & (rectangles[..., :2] + rectangles[..., 2:] <= WINDOW_PIXELS)
    fits_int16 = rectangles[:, 0, 2:].prod(1) <= 256
    return np.asarray(shapes[within.all((1, 2)) & (shapes[:, [2, 3, 6, 7]] > 0).all(1) & fits_int16])


def _build_feature_matrix(features: Array) -> sparse.csr_array:
    """Return the matrix whose product with integral images is the values of `features`."""
    x, y, width, height = features[:, :8].reshape(-1, 2, 4).transpose(2, 0, 1)
    corners = np.stack([y, y, y + height, y + height], -1) * (WINDOW_PIXELS + 1) + np.stack(
        [x, x + width] * 2, -1
    )
    signs = np.stack([-np.ones(len(features)), features[:, 12]], 1)[..., None] * [1, -1, -1, 1]
    layout = signs.astype(np.float32).ravel(), corners.ravel(), np.arange(len(features) + 1) * 8
    return sparse.csr_array(layout, shape=(len(features), (WINDOW_PIXELS + 1) ** 2))


def _score_shapes(shapes: Array, sample: Array) -> tuple[Array, Array]:
    """Return each shape's lowest normaliser (Schapire and Singer's Z), and the threshold that gives it."""
    values = _build_feature_matrix(_encode_features(shapes)) @ sample
    mean, width = values[:, ::16].mean(1), values[:, ::16].std(1) * 5 / BIN_COUNT + 1e-6
    values -= (mean - width * BIN_COUNT / 2)[:, None]
    values /= width[:, None]
    bins = values.clip(0, BIN_COUNT - 1, out=values).astype(np.intp).reshape(-1, SAMPLE_SIZE)
    counts = (
        np.array([np.bincount(row, minlength=BIN_COUNT) for row in bins]).reshape(-1, 2, BIN_COUNT).cumsum(2)
    )
    z = np.sqrt((counts + 1).prod(1)) + np.sqrt((SAMPLE_SIZE + 1 - counts).prod(1))
    return z.min(1), mean + width * (z.argmin(1) + 1 - BIN_COUNT / 2)


def _search_stump(rng: np.random.Generator, sample: Array) -> Array:
    """Return the feature of the best of many random shapes, improved by mutation."""
    shapes = rng.integers(
        [0, 0, 1, 1, -5, -5, 1, 1], [WINDOW_PIXELS, WINDOW_PIXELS, 9, 9, 4, 4, 4, 4], (3000, 8)
    )
    shapes[:, 4:6] += shapes[:, :2]
    shapes = _filter_valid_shapes(shapes)[:600]
    for _ in range(6):
        z = np.concatenate([_score_shapes(shapes[i : i + 16], sample)[0] for i in range(0, len(shapes), 16)])
        best = shapes[np.argsort(z)[:12]]
        changes = rng.integers(-1, 2, (12, 20, 8)) * (rng.random((12, 20, 8)) < 0.4)
        shapes = np.unique(
            _filter_valid_shapes(np.vstack([best, (best[:, None] + changes).reshape(-1, 8)])), axis=0
        )
    feature = _encode_features(best[:1])[0]
    feature[14] = np.clip(_score_shapes(best[:1], sample)[1][0] * 32768, -32767, 32767)
    return np.asarray(feature)


def _sample_positives(rng: np.random.Generator, samples: DetectorSamples) -> Array:
    # One window per face suffices, so turned faces are drawn less: accepting them would slow every scan.
    nose_offset = to_box_coordinates(samples.boxes, samples.landmarks)[:, 2].real
    probabilities = samples.is_reliable * np.exp(-((nose_offset / 0.22) ** 2))
    indices = rng.choice(len(probabilities), POSITIVE_COUNT, p=probabilities / probabilities.sum())
    windows = jitter_boxes(rng, samples.boxes[indices], 0.026, 0.05, 0)
    windows[:, 3] += rng.uniform(-0.36, 0.36, POSITIVE_COUNT) + rng.uniform(-0.12, 0.12, POSITIVE_COUNT)
    patches = samples.crop_faces(indices, windows, WINDOW_PIXELS, 1.0)[0]
    return np.concatenate(
        [degrade_patches(rng, chunk, 0.15, 0.3).byte().numpy() for chunk in np.array_split(patches, 100)]
    )


def _mine_negatives(rng: np.random.Generator, samples: DetectorSamples, cascade: Cascade) -> Array:
    """Return false positives of `cascade`, a few from each scene."""
    proposer, false_positives = RegionProposer(cascade), []
    hits_per_scene = 2 * NEGATIVE_COUNT // len(samples.negatives) + 1
    min_size = 60 if len(cascade.features) < 20 else 30
    for index, image in enumerate(samples.negatives):
        levels = build_scan_levels(image.width, image.height, min_size * rng.choice([1, 1.06, 1.13]), 0)
        if len(cascade.features) < 50:  # one scan level yields enough false positives
            levels = [levels[int(rng.random() ** 2 * len(levels))]]
        hits = proposer.scan_windows(image, levels)
        false_positives += [(index, *hits[i][:3], 0) for i in rng.permutation(len(hits))[:hits_per_scene]]
    table = rng.permutation(false_positives)[:NEGATIVE_COUNT]
    return crop_patches(samples.negatives, table[:, 0].astype(int), table[:, 1:], WINDOW_PIXELS)


def _tighten_thresholds(cascade: Cascade, faces: WindowSet) -> Cascade:
    """Return `cascade` with its thresholds raised to what nearly all of the best-scoring faces reach."""
    stages = cascade.stages.copy()
    votes = np.array([feature[15] * faces.evaluate_stump(feature) for feature in cascade.features], np.int16)
    traces = votes.cumsum(0, np.int16)[stages[:, 0] - 1]
    is_accepted = (traces >= stages[:, 1:2]).all(0)
    is_accepted &= traces[-1] >= np.quantile(traces[-1, is_accepted], 1 - TARGET_RECALL / is_accepted.mean())
    stages[:, 1] = np.quantile(traces[:, is_accepted], 0.0005, axis=1)
    return cascade._replace(stages=stages)


def remove_voteless_stumps(cascade: Cascade) -> Cascade:
    """Return `cascade` without the stumps whose vote is 0, and the stages that can then reject nothing."""
    has_vote = cascade.features[:, 15] != 0
    features, stages = cascade.features[has_vote], cascade.stages.copy()
    stages[:, 0] = has_vote.cumsum()[stages[:, 0] - 1]
    lowest_scores = np.concatenate([[0], features[:, 15].clip(max=0).cumsum()])[stages[:, 0]]
    can_reject = stages[:, 1] > lowest_scores
    can_reject[-1] = True
    return cascade._replace(features=features, stages=stages[can_reject])


def train_cascade(samples: DetectorSamples, rng: np.random.Generator) -> Cascade:
    features, stages = np.zeros((0, 16), np.int32), np.zeros((0, 3), np.int32)
    faces = WindowSet(_sample_positives(rng, samples))
    while True:
        cascade = Cascade(features, stages, TONE_CURVE, WINDOW_PIXELS, MARGIN_PIXELS, MIN_NORM)
        if len(features) == STAGE_ENDS[-1]:
            return remove_voteless_stumps(_tighten_thresholds(cascade, faces))
        if len(features) in (0, *MINING_ROUNDS):
            negatives = WindowSet(_mine_negatives(rng, samples, cascade))
            for feature in features:
                negatives.scores += feature[15] * negatives.evaluate_stump(feature)
            print(
                f"{len(features)} stumps: {faces.is_accepted.mean():.1%} recall, {len(negatives.norms)} FP",
                file=sys.stderr,
            )
        weights = faces.compute_weights(1), negatives.compute_weights(-1)
        sample = np.hstack(
            [faces.resample_columns(rng, weights[0]), negatives.resample_columns(rng, weights[1])]
        )
        feature = _search_stump(rng, np.ascontiguousarray(sample, np.float32))
        is_below = faces.evaluate_stump(feature), negatives.evaluate_stump(feature)
        p, n = (np.clip(w @ b, 1e-3, 1 - 1e-3) for w, b in zip(weights, is_below, strict=True))
        feature[15] = round(SCORE_PER_LOGIT * SHRINKAGE / 2 * np.log(p * (1 - n) / (n * (1 - p))))
        faces.scores += feature[15] * is_below[0]
        negatives.scores += feature[15] * is_below[1]
        features = np.vstack([features, feature])
        if len(features) in STAGE_ENDS:
            threshold = int(
                np.quantile(faces.scores[faces.is_accepted], REJECTED_FRACTION_PER_STAGE, method="lower")
            )
            faces.is_accepted &= faces.scores >= threshold
            stages = np.vstack([stages, np.array([len(features), threshold, 1], np.int32)])
