"""Withholds an idle device's unchanged frames, which would wake the daemon for nothing."""

from math import inf

import numpy as np

from emosense.firmware.capture.capture_rate import CaptureRate
from emosense.firmware.capture.frame import RawFrame
from emosense.firmware.capture.motion_detector import MotionDetector
from emosense.firmware.kernels import ImagePyramid

# One frame passes this often regardless, for freeze detection, timed rules and the pipeline's full searches.
MAX_INTERVAL_SECONDS = 0.6


class ChangeFilter:
    def __init__(self, rate: CaptureRate) -> None:
        self._rate, self._motion_detector = rate, MotionDetector()
        self._passed_at, self._withheld_count = -inf, 0

    def filter_frame(self, frame: RawFrame) -> RawFrame | None:
        """Return `frame` with its `unchanged_count`, or None to withhold it. Its rows must not be padded."""
        if self._rate.is_idle:
            plane, timestamp = frame.plane, frame.captured_at
            image = ImagePyramid(np.ndarray((plane.height, plane.width), np.uint8, plane.data))
            has_changed = self._motion_detector.detect_motion(image, timestamp)
            if not has_changed and timestamp - self._passed_at < MAX_INTERVAL_SECONDS:
                self._withheld_count += 1
                return None
        self._passed_at = frame.captured_at
        if self._withheld_count:
            frame, self._withheld_count = frame._replace(unchanged_count=self._withheld_count), 0
        return frame
