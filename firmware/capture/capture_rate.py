"""The frame rate that a source should deliver now: the configured one, or less while the scene is idle."""

import threading

from emosense.firmware.capture.frame import POLL_INTERVAL_SECONDS

# At this rate a new face's first event is less than 0.2 s late, even though a sensor takes several frames to
# apply a new frame duration.
IDLE_FPS = 6.0
IDLE_POLL_INTERVAL_SECONDS = 0.25  # longer than an idle frame interval, so that polling adds no wake-up


class CaptureRate:
    """One thread calls `set_idle`. Any thread may read the attributes, and one may call `sleep`."""

    def __init__(self, active_fps: float) -> None:
        self.fps = self.active_fps = active_fps
        self.is_idle = False
        self.poll_interval_seconds = POLL_INTERVAL_SECONDS
        self._activated = threading.Event()

    def set_idle(self, is_idle: bool) -> None:
        if is_idle == self.is_idle:
            return
        self.is_idle = is_idle
        self.fps = min(self.active_fps, IDLE_FPS) if is_idle else self.active_fps
        self.poll_interval_seconds = IDLE_POLL_INTERVAL_SECONDS if is_idle else POLL_INTERVAL_SECONDS
        if not is_idle:
            self._activated.set()

    def sleep(self, duration_seconds: float) -> None:
        """Sleep for `duration_seconds`, or until the rate changes from idle to active."""
        if self._activated.wait(duration_seconds):
            self._activated.clear()
