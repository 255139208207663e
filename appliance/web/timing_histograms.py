"""The histograms of /metrics. The frame loop only appends to a list, which is counted in batches."""

import threading
from bisect import bisect_right
from collections.abc import Sequence

# The range covers the fastest stage on a desktop CPU to the slowest frame on a low-end Raspberry Pi.
BUCKET_BOUNDS_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1)
BATCH_ROW_COUNT = 256


class TimingHistograms:
    """One histogram for each column of the rows that are added. Any thread may use it."""

    def __init__(self, column_count: int) -> None:
        self._lock = threading.Lock()
        self._rows_ms: list[Sequence[float]] = []
        self._cumulative_counts = [[0] * (len(BUCKET_BOUNDS_SECONDS) + 1) for _ in range(column_count)]
        self._sums_seconds = [0.0] * column_count

    def add_row(self, durations_ms: Sequence[float]) -> None:
        self._rows_ms.append(durations_ms)
        if len(self._rows_ms) >= BATCH_ROW_COUNT:
            self.read_histograms()

    def read_histograms(self) -> list[tuple[list[tuple[str, float]], float]]:
        """Return the buckets, as (upper bound, cumulative count), and the sum in seconds of each column."""
        bounds = [*map(float, BUCKET_BOUNDS_SECONDS), float("inf")]
        names = [*map(str, bounds[:-1]), "+Inf"]
        with self._lock:
            rows = self._rows_ms[:]
            del self._rows_ms[: len(rows)]
            for column, values_ms in enumerate(map(sorted, zip(*rows, strict=True))):
                self._sums_seconds[column] += sum(values_ms) / 1000
                for index, bound in enumerate(bounds):
                    self._cumulative_counts[column][index] += bisect_right(values_ms, bound * 1000)
            return [
                (list(zip(names, counts, strict=True)), total)
                for counts, total in zip(self._cumulative_counts, self._sums_seconds, strict=True)
            ]
