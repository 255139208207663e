"""Detects the swings of a noisy signal, such as the lip gap or a head angle."""

from math import inf


class SwingDetector:
    """A swing starts when the signal has moved far enough from its last extreme, against the last swing."""

    def __init__(self) -> None:
        self.direction = 0  # of the last swing: 1 upwards, -1 downwards, and 0 before the first
        self._minimum, self._maximum = inf, -inf  # since that swing started

    def decay_extremes(self, value: float, step: float) -> None:
        """Move both extremes towards `value` by up to `step`, so that a slow drift is no swing."""
        self._minimum, self._maximum = min(self._minimum + step, value), max(self._maximum - step, value)

    def detect_swing(self, value: float, min_amplitude: float) -> bool:
        """Return whether a swing of at least `min_amplitude` starts with `value`."""
        if value < self._minimum:
            self._minimum = value
        if value > self._maximum:
            self._maximum = value
        if self.direction <= 0 and value - self._minimum > min_amplitude:
            self.direction = 1
        elif self.direction >= 0 and self._maximum - value > min_amplitude:
            self.direction = -1
        else:
            return False
        self._minimum = self._maximum = value
        return True
