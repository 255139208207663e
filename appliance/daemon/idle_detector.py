"""Decides when the scene is idle, so that the capture rate can be lowered."""

from math import inf

from emosense.appliance.config import Settings
from emosense.appliance.pipeline.results import FrameResult
from emosense.firmware.capture.motion_detector import MotionDetector

MIN_MOTION_FRACTION = 0.25  # of the smallest face's area; the digit of an on-screen clock is smaller
MAX_MOTION_THRESHOLD_PIXELS = 400  # so that a large detector.min_face does not hide a face that enters slowly


class IdleDetector:
    def __init__(self) -> None:
        self._motion_detector = MotionDetector()
        self._last_activity_at = -inf

    def is_idle(self, result: FrameResult, settings: Settings) -> bool:
        """Call with each frame. The scene is idle after `camera.idle_after` with no face or motion."""
        if not (timeout_seconds := settings.camera.idle_after):
            return False
        now = result.timestamp
        if result.tracked_faces:
            self._last_activity_at = now
            return False
        min_area_pixels = min(
            MIN_MOTION_FRACTION * settings.detector.min_face**2, MAX_MOTION_THRESHOLD_PIXELS
        )
        if self._motion_detector.detect_motion(result.image, now, min_area_pixels):
            self._last_activity_at = now
        return now - self._last_activity_at >= timeout_seconds
