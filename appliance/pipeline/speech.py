"""Detects speech from one face's lip movement, without a microphone.

Speech opens and closes the lips several times a second. An expression, a yawn or a mouth switch moves them
once and holds. So the detector counts swings of the lip gap, whatever the frame rate.
"""

from collections import deque

from emosense.appliance.pipeline.swings import SwingDetector
from emosense.models.classification.frame_network import FrameMeasurement

MIN_LIP_SWING = 0.024  # in face sizes: a smaller change of the lip gap is noise
NOISY_POSE_DEGREES, NOISY_LIP_GAP = 30, 0.15  # the noise doubles at this angle from frontal, or at this gap
WINDOW_SECONDS = 1.0
START_SWING_COUNT, CONTINUE_SWING_COUNT = 3, 2  # within the window
EARLY_EVIDENCE = 0.7  # once the lips have moved both ways


class SpeechDetector:
    def __init__(self) -> None:
        self.is_speaking = False
        self.evidence = 0.0  # from 0 to 1; it rises one swing before `is_speaking`
        self._swings = SwingDetector()
        self._swing_times: deque[float] = deque()

    def update(self, measurement: FrameMeasurement, timestamp: float) -> None:
        lip_gap, yaw, pitch = measurement.lip_gap, measurement.yaw, measurement.pitch
        noise_factor = 1 + (yaw**2 + pitch**2) / NOISY_POSE_DEGREES**2
        noise_factor += (lip_gap / NOISY_LIP_GAP) ** 2
        if self._swings.detect_swing(lip_gap, MIN_LIP_SWING * noise_factor):
            self._swing_times.append(timestamp)
        while self._swing_times and timestamp - self._swing_times[0] > WINDOW_SECONDS:
            self._swing_times.popleft()
        swing_count = len(self._swing_times)
        self.is_speaking = swing_count >= (CONTINUE_SWING_COUNT if self.is_speaking else START_SWING_COUNT)
        self.evidence = 1.0 if self.is_speaking else EARLY_EVIDENCE * (swing_count > 1)
