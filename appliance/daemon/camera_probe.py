"""Probes for a camera while the demo fallback plays."""

import threading
import time
from contextlib import closing

from emosense.common.errors import CameraError, NoCameraError
from emosense.firmware.capture.frame import CaptureConfig
from emosense.firmware.capture.frame_source import FrameSource

MIN_DELAY_SECONDS, MAX_DELAY_SECONDS = 1.0, 10.0
DELAY_TO_DURATION_RATIO = 4


def compute_probe_delay(probe_duration_seconds: float) -> float:
    """Return the seconds until the next probe.

    Importing a camera library occupies a small board for seconds, so the delay scales with the duration.
    """
    return min(max(DELAY_TO_DURATION_RATIO * probe_duration_seconds, MIN_DELAY_SECONDS), MAX_DELAY_SECONDS)


class CameraProbe:
    """Sets `camera_found` once a camera exists, even a faulty one, and the probe has closed it again."""

    def __init__(self, config: CaptureConfig) -> None:
        self._config = config
        self.camera_found, self._stop = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._probe_until_found, name="camera probe", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Block until the probe has released the camera."""
        self._stop.set()
        self._thread.join()

    def _probe_until_found(self) -> None:
        delay_seconds = MIN_DELAY_SECONDS
        while not self._stop.wait(delay_seconds):
            started_at = time.monotonic()
            try:
                with closing(FrameSource(self._config).open()) as frames:
                    next(frame for frame in frames if frame or self._stop.is_set())
            except NoCameraError:
                delay_seconds = compute_probe_delay(time.monotonic() - started_at)
                continue
            except CameraError:
                pass  # the frame loop will get the same error, and report it
            self.camera_found.set()
            return
