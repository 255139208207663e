"""Detects a camera that repeats one frame. A working image sensor adds noise, so its frames always differ."""

from emosense.common.errors import CameraError
from emosense.media.luma_plane import LumaPlane

# Frames with a smaller range of grey levels never count as frozen: a covered lens can repeat exactly.
MIN_FROZEN_CONTRAST = 16
FROZEN_REMEDY = (
    "restart the camera; if it is meant to repeat an image, raise camera.frozen_after or set it to 0"
)


class FrozenCameraError(CameraError):
    def __init__(self) -> None:
        super().__init__("the camera is frozen: it repeats one frame", FROZEN_REMEDY)


class FreezeDetector:
    def __init__(self, timeout_seconds: float) -> None:
        """A `timeout_seconds` of 0 disables detection."""
        self._timeout_seconds = timeout_seconds
        self._reference: LumaPlane | None = None  # the first of the current run of identical frames
        self._reference_captured_at = 0.0
        self._frozen_plane: LumaPlane | None = None

    def restart_timeout(self) -> None:
        """Call when the camera is reopened. The frame on which it last froze is still rejected."""
        self._reference = None

    def accept_frame(self, plane: LumaPlane, captured_at: float) -> bool:
        """Return False for the frame on which the camera last froze. `plane` is retained.

        Raise FrozenCameraError once the frames have been identical for `timeout_seconds`.
        """
        if not self._timeout_seconds:
            return True
        if not (self._reference and _are_identical(self._reference, plane)):
            self._reference, self._reference_captured_at = plane, captured_at
        elif captured_at - self._reference_captured_at > self._timeout_seconds:
            levels = set(b"".join(map(plane.get_row, range(plane.height))))
            if max(levels) - min(levels) >= MIN_FROZEN_CONTRAST:
                self._frozen_plane = plane
                raise FrozenCameraError
            self._reference_captured_at = captured_at
        return self._frozen_plane is None or not _are_identical(self._frozen_plane, plane)


def _are_identical(first: LumaPlane, second: LumaPlane) -> bool:
    """Stop at the first row that differs, which sensor noise almost always makes the first row."""
    return first.height == second.height and all(
        first.get_row(index) == second.get_row(index) for index in range(first.height)
    )
