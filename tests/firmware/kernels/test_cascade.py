"""Compares the scanner with a plain NumPy reference, which uses wide integers and no integral image."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from emosense.firmware.kernels import TILE_SIZE_PIXELS, CascadeScanner

LINEAR_TONE_CURVE = (np.arange(1024) >> 3).astype(np.uint8)


def resample_tile(source, step, tile, tone_curve):
    def compute_taps(first, count, length):
        position = np.clip((first + np.arange(count)) * step + step // 2 - 32768, 0, (length - 1) << 16)
        return position >> 16, np.minimum((position >> 16) + 1, length - 1), (position >> 8) & 255

    left, right, x_weight = compute_taps(tile[0], tile[2], source.shape[1])
    upper, lower, y_weight = compute_taps(tile[1], tile[3], source.shape[0])
    rows = source[upper] * (256 - y_weight[:, None]) + source[lower] * y_weight[:, None]
    return tone_curve[(rows[:, left] * (256 - x_weight) + rows[:, right] * x_weight) >> 14].astype(np.int64)


def scan_reference(source, scale, tile, features, stages, tone_curve, window, margin, stride, flat_norm):
    pixels = resample_tile(source, int(65536 * scale), tile, tone_curve)
    windows = sliding_window_view(pixels, (window, window))[::stride, ::stride]
    inner = windows[..., margin:-margin, margin:-margin]
    scaled_variance = (inner**2).sum((2, 3)) * (window - 2 * margin) ** 2 - inner.sum((2, 3)) ** 2
    norm = np.sqrt(scaled_variance.astype(np.float32)).astype(np.int64)
    is_active, score, start = norm > flat_norm, np.zeros_like(norm), 0
    for end, stage_threshold, carry in stages:
        score *= carry
        for row in features[start:end].tolist():
            sums = [
                windows[..., y : y + h, x : x + w].sum((2, 3)) for x, y, w, h in np.reshape(row[:12], (3, 4))
            ]
            value = sums[1] * row[12] + sums[2] * row[13] - sums[0]
            score += row[15] * (value >> 1 <= (norm * row[14]) >> 16)
        is_active, start = is_active & (score >= stage_threshold), end
    centre = window / 2
    return [
        (
            (tile[0] + x * stride + centre) * scale,
            (tile[1] + y * stride + centre) * scale,
            window * scale,
            score[y, x],
        )
        for y, x in np.argwhere(is_active)
    ]


def make_random_cascade(rng):
    window = int(rng.choice([8, 20, 24]))
    features = np.zeros((12, 16), np.int32)
    for row in features:
        size, weights = rng.integers(1, window // 4 + 1, 2), [(2, 0), (1, 1)][rng.integers(2)]
        for offset, shape in ((0, size * [2, 1]), (4, size), (8, size)):
            row[offset : offset + 4] = *rng.integers(0, window - shape + 1), *shape
        row[12:] = *weights, rng.integers(-3000, 3000), rng.integers(-900, 900)
    features[rng.integers(12), 15] = 0
    stages = np.array([[end, rng.integers(-1200, 0), rng.integers(2)] for end in (2, 5, 12)], np.int32)
    tone_curve = (
        LINEAR_TONE_CURVE if rng.random() < 0.5 else np.sort(rng.integers(0, 128, 1024)).astype(np.uint8)
    )
    return (
        features,
        stages,
        tone_curve,
        window,
        int(rng.integers(1, 4)),
        int(rng.integers(1, 3)),
        int(rng.choice([-1, 200])),
    )


IMAGE_GENERATORS = {
    "noise": lambda rng, shape: rng.integers(0, 256, shape),
    "black": lambda rng, shape: np.zeros(shape),
    "white": lambda rng, shape: np.full(shape, 255),
    "extremes": lambda rng, shape: rng.integers(0, 2, shape) * 255,
}


@pytest.mark.parametrize("image_type", IMAGE_GENERATORS)
@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (21, 19), (57, 131), (203, 371)])
def test_hits_equal_reference(image_type, shape):
    rng, hit_count = np.random.default_rng([*shape, len(image_type)]), 0
    for attempt in range(6):
        cascade, source = make_random_cascade(rng), IMAGE_GENERATORS[image_type](rng, shape).astype(np.uint8)
        scanner = CascadeScanner(*cascade)
        for size in (
            rng.integers(cascade[3], 70, 2).tolist(),
            (TILE_SIZE_PIXELS, 40 if attempt else TILE_SIZE_PIXELS),
        ):
            scale, tile = rng.choice([1, 2, rng.uniform(0.5, 2)]), (*rng.integers(-4, 20, 2).tolist(), *size)
            hits = scanner.scan(source, 1, scale, [tile])
            assert hits == scan_reference(source, scale, tile, *cascade)
            hit_count += len(hits)
    assert hit_count or image_type != "noise" or shape == (1, 1)


@pytest.mark.parametrize("seed", range(8))
def test_excluded_squares_and_threshold_offset_match_reference(seed):
    rng = np.random.default_rng(seed)
    (features, stages, *other_arguments), source = (
        make_random_cascade(rng),
        rng.integers(0, 256, (90, 120), np.uint8),
    )
    squares = [*rng.uniform([-30, -30, 0], [150, 120, 30], (4, 3)).tolist(), (np.nan, 0, 9), (1e300, 0, 9)]
    lowered_stages = stages - np.outer(100 * (stages[:, 0] / 12) ** 0.7, [0, 1, 0]).astype(np.int32)
    all_hits = scan_reference(source, 1.3, (-2, -2, 90, 70), features, lowered_stages, *other_arguments)
    expected_hits = [
        hit for hit in all_hits if not any(abs(hit[0] - x) < r and abs(hit[1] - y) < r for x, y, r in squares)
    ]
    assert (
        CascadeScanner(features, stages, *other_arguments).scan(
            source, 1, 1.3, [(-2, -2, 90, 70)], squares, 100
        )
        == expected_hits
    )


def test_fuzzed_tables_are_rejected_or_scanned_within_bounds():
    rng, outcomes = np.random.default_rng(0), set()
    source = rng.integers(0, 256, (40, 50), np.uint8)
    for _ in range(400):
        features, stages, *other_arguments = make_random_cascade(rng)
        table = features if rng.random() < 0.6 else stages
        table.flat[rng.integers(table.size)] = rng.choice([-(2**31), -1, 0, 13, 25, 2**15, 2**31 - 1])
        tile = (
            *rng.choice([-(2**31), -9, 0, 10**6, 2**31 - 1], 2).tolist(),
            *rng.choice([0, 24, 30, TILE_SIZE_PIXELS, TILE_SIZE_PIXELS + 1], 2).tolist(),
        )
        try:
            hits = CascadeScanner(features, stages, *other_arguments).scan(
                source, 1, rng.choice([0.02, 1, 2, 2.1, np.nan]), [tile]
            )
            assert len(hits) <= tile[2] * tile[3]
            outcomes.add("scanned")
        except ValueError:
            outcomes.add("rejected")
    assert outcomes == {"scanned", "rejected"}
