import numpy as np
import pytest
from prometheus_client import Histogram

from emosense.appliance.web.timing_histograms import BATCH_ROW_COUNT, BUCKET_BOUNDS_SECONDS, TimingHistograms


def test_batched_counts_equal_those_of_prometheus_client():
    histograms = TimingHistograms(2)
    expected = Histogram("expected", "", registry=None, buckets=BUCKET_BOUNDS_SECONDS)
    for duration_ms in [1, 1000, *np.random.default_rng(0).lognormal(0, 4, 2 * BATCH_ROW_COUNT).tolist()]:
        histograms.add_row((0, duration_ms))
        expected.observe(duration_ms / 1000)
    samples = expected.collect()[0].samples
    _, (buckets, total) = histograms.read_histograms()
    assert buckets == [(sample.labels["le"], sample.value) for sample in samples if sample.labels]
    assert total == pytest.approx(next(sample.value for sample in samples if sample.name == "expected_sum"))
