import numpy as np
import pytest

from emosense.firmware.kernels import group_neighbours, merge_peaks


def make_cluster(rng, x, y, side, count):
    return [(*(rng.uniform(-0.03, 0.03, 3) * side + [x, y, side]).tolist(), 10) for _ in range(count)]


@pytest.mark.parametrize("seed", range(10))
def test_clusters_merge_to_their_means_in_any_order(seed):
    rng = np.random.default_rng(seed)
    clusters = [make_cluster(rng, 150 * i, rng.uniform(0, 300), rng.uniform(30, 90), 8 - i) for i in range(7)]
    hits = [hit for hits in clusters for hit in hits]
    rng.shuffle(hits)
    expected_means = np.array([[*np.mean(hits, 0)[:3], len(hits)] for hits in clusters])
    assert np.allclose(sorted(group_neighbours(hits, 3)), expected_means[:5])
    assert np.allclose(merge_peaks(hits, 10), expected_means)


def test_low_scoring_group_inside_high_scoring_group_is_dropped():
    rng = np.random.default_rng(0)
    (group,) = group_neighbours(make_cluster(rng, 100, 100, 120, 12) + make_cluster(rng, 90, 90, 40, 5), 3)
    assert group[3] == 12


def test_peak_position_is_weighted_by_score():
    assert merge_peaks([(0, 0, 50, 0), (10, 0, 50, 8)], 0) == [(9, 0, 50, 10)]


def test_empty_input_gives_empty_output():
    assert group_neighbours([], 3) == merge_peaks([], 0) == []
