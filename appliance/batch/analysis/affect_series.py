"""A time series of valence and arousal whose memory is bounded, however long the video is."""

from dataclasses import dataclass

MAX_BIN_COUNT = 600
INITIAL_BIN_SECONDS = 0.1
MIN_WEIGHT_SECONDS = 1e-6  # the weight of an image, which has no duration


@dataclass(slots=True)
class AffectBin:
    """Time-weighted sums over the frames from `start` to `end`, in seconds."""

    start: float
    end: float
    weight: float
    valence_sum: float
    arousal_sum: float


class AffectSeries:
    """`bin_seconds` doubles whenever there are more than MAX_BIN_COUNT bins."""

    def __init__(self) -> None:
        self.bins: list[AffectBin] = []
        self.bin_seconds = INITIAL_BIN_SECONDS

    def add_sample(self, start: float, end: float, valence: float, arousal: float) -> None:
        weight = max(end - start, MIN_WEIGHT_SECONDS)
        self._merge_bin(AffectBin(start, end, weight, valence * weight, arousal * weight))
        while len(self.bins) > MAX_BIN_COUNT:
            old_bins, self.bins = self.bins, []
            self.bin_seconds *= 2
            for old_bin in old_bins:
                self._merge_bin(old_bin)

    def compute_means(self) -> tuple[float, float] | None:
        """Return the time-weighted mean valence and arousal, or None if there are no samples."""
        if not (weight := sum(item.weight for item in self.bins)):
            return None
        return (
            sum(item.valence_sum for item in self.bins) / weight,
            sum(item.arousal_sum for item in self.bins) / weight,
        )

    def _merge_bin(self, new_bin: AffectBin) -> None:
        if not self.bins or new_bin.start - self.bins[-1].start >= self.bin_seconds:
            self.bins.append(new_bin)
            return
        last_bin = self.bins[-1]
        last_bin.end = new_bin.end
        last_bin.weight += new_bin.weight
        last_bin.valence_sum += new_bin.valence_sum
        last_bin.arousal_sum += new_bin.arousal_sum
