"""Detects nods and head shakes: quick swings about one axis while the other stays nearly still."""

from collections import deque

from emosense.appliance.pipeline.swings import SwingDetector
from emosense.models.classification.prediction import Gesture

MIN_NOD_DEGREES, MIN_SHAKE_DEGREES = 7.0, 11.0
NOISY_ANGLE_DEGREES = 30.0  # the noise of an angle doubles at this distance from frontal
# People move their heads as they speak. A shake's factor is lower, because it can itself look like speech.
SPEECH_NOD_FACTOR, SPEECH_SHAKE_FACTOR = 2.0, 1.6
MAX_SWING_SECONDS = 0.7  # from the start of one swing to the start of the next
# A single dip is a nod only from a face that is silent. Otherwise, and for a shake, the head must swing back.
SINGLE_NOD_SWING_COUNT, SWING_COUNT = 2, 3
MIN_AXIS_RATIO = 2.0  # the range about a gesture's axis, over the range about the other
MAX_DRIFT_DEGREES_PER_SECOND = 5.0  # a slower movement starts no series
ONSET_SECONDS = 0.25  # how long before its first swing is detected a gesture starts


class HeadGestureDetector:
    """Reports a series of swings once, for as long as they keep half of the minimum amplitude."""

    def __init__(self) -> None:
        self._poses: deque[tuple[float, float, float]] = deque()  # timestamp, yaw and pitch
        self._yaw, self._pitch = _SwingSeries(), _SwingSeries()

    def detect_gesture(self, yaw: float, pitch: float, timestamp: float, is_speaking: bool) -> Gesture | None:
        self._poses.append((timestamp, yaw, pitch))
        while timestamp - self._poses[0][0] > SWING_COUNT * MAX_SWING_SECONDS:
            self._poses.popleft()
        nod_factor, shake_factor = (SPEECH_NOD_FACTOR, SPEECH_SHAKE_FACTOR) if is_speaking else (1.0, 1.0)
        has_yawed = self._yaw.add_sample(yaw, MIN_SHAKE_DEGREES * shake_factor, timestamp)
        has_pitched = self._pitch.add_sample(pitch, MIN_NOD_DEGREES * nod_factor, timestamp)
        if has_yawed and self._accept_series(self._yaw, SWING_COUNT):
            return "shake"
        is_silent_dip = self._pitch.swings.direction > 0 and not is_speaking
        if has_pitched and self._accept_series(
            self._pitch, SINGLE_NOD_SWING_COUNT if is_silent_dip else SWING_COUNT
        ):
            return "nod"
        return None

    def _accept_series(self, series: "_SwingSeries", swing_count: int) -> bool:
        """Return whether the last `swing_count` swings of `series` are a gesture; if so, mark it."""
        if series.is_reported or len(series.swing_times) < swing_count:
            return False
        started_at = series.swing_times[-swing_count] - ONSET_SECONDS
        _, yaws, pitches = zip(*[pose for pose in self._poses if pose[0] >= started_at], strict=True)
        own, other = (yaws, pitches) if series is self._yaw else (pitches, yaws)
        series.is_reported = bool(max(own) - min(own) >= MIN_AXIS_RATIO * (max(other) - min(other)))
        return series.is_reported


class _SwingSeries:
    """The swings about one axis that follow each other within MAX_SWING_SECONDS."""

    def __init__(self) -> None:
        self.swings = SwingDetector()
        self.swing_times: deque[float] = deque(maxlen=SWING_COUNT)
        self.is_reported = False
        self._sampled_at = 0.0

    def add_sample(self, degrees: float, min_amplitude: float, timestamp: float) -> bool:
        """Return whether a swing starts at `timestamp`."""
        if self.swing_times and timestamp - self.swing_times[-1] > MAX_SWING_SECONDS:
            self.swings, self.is_reported = SwingDetector(), False
            self.swing_times.clear()
        if not self.swing_times:
            self.swings.decay_extremes(degrees, (timestamp - self._sampled_at) * MAX_DRIFT_DEGREES_PER_SECOND)
        self._sampled_at = timestamp
        min_amplitude *= 1 + (degrees / NOISY_ANGLE_DEGREES) ** 2
        if has_swung := self.swings.detect_swing(degrees, min_amplitude / (2 if self.is_reported else 1)):
            self.swing_times.append(timestamp)
        return has_swung
