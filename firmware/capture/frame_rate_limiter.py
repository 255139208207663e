"""Drops frames to reduce a camera's native frame rate to the requested one."""

from math import inf

from emosense.firmware.capture.capture_rate import CaptureRate

EARLY_TOLERANCE_FRACTION = 0.25  # of the period; a frame is accepted this long before it is due


class FrameRateLimiter:
    def __init__(self, rate: CaptureRate, burst_seconds: float = 0) -> None:
        """After a gap, the frames that were due in its last `burst_seconds` may all arrive at once."""
        self._rate, self._burst_seconds = rate, burst_seconds
        self._last_due_at = -inf

    @property
    def next_frame_at(self) -> float:
        return self._last_due_at + 1 / self._rate.fps

    def accept_frame(self, timestamp: float) -> bool:
        """Return whether to keep the frame at `timestamp`.

        Deadlines advance by a fixed period, so limiting 20 fps to 15 gives 15 and not 10.
        """
        period_seconds = 1 / self._rate.fps
        due_at = self._last_due_at + period_seconds
        if timestamp < due_at - EARLY_TOLERANCE_FRACTION * period_seconds:
            return False
        if due_at == -inf:
            due_at = timestamp
        elif timestamp - due_at >= period_seconds:
            due_at = max(due_at, timestamp - self._burst_seconds)
        self._last_due_at = due_at
        return True
