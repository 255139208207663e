"""The configuration and the output types of a frame source."""

from collections.abc import Generator
from typing import NamedTuple

from emosense.common.errors import CameraError
from emosense.firmware.capture.camera_source import CameraSource
from emosense.media.frame_geometry import compute_display_width
from emosense.media.luma_plane import Luma as Luma
from emosense.media.luma_plane import LumaPlane
from emosense.media.orientation import WHOLE_IMAGE, Region

POLL_INTERVAL_SECONDS = 0.1  # a source yields at least this often, so that its consumer can pause or stop
WARM_UP_FRAME_COUNT = 9  # libcamera marks up to 8 frames as start-up frames, and picamera2 drops them
MAX_FRAME_INTERVAL_SECONDS = 20.0  # a camera that is silent for longer is always reported as a fault


class CaptureConfig(NamedTuple):
    source: CameraSource
    width: int = 640
    height: int = 480
    fps: float = 15
    frozen_timeout_seconds: float = 3  # 0 disables freeze detection
    verify_tls: bool = True
    crop: Region = WHOLE_IMAGE  # of the image as the camera sends it, before any rotation
    aspect_ratio: float = 0  # the true width over height of that image; 0 uses the one that it declares

    @property
    def warm_up_seconds(self) -> float:
        """The expected delay before a camera's first frame."""
        return WARM_UP_FRAME_COUNT / self.fps

    def compute_zoom(self, width: int, height: int) -> float:
        """Return the scale, at least 1, at which the crop of a `width` by `height` image fills the size."""
        _, _, crop_width, crop_height = self.crop
        if self.crop == WHOLE_IMAGE:
            return 1
        return max(self._compute_scale(width * crop_width, height * crop_height), 1)

    def fit_size(self, width: int, height: int) -> tuple[int, int]:
        """Return `width` and `height` scaled down to fit the configured size, preserving the aspect ratio."""
        scale = min(self._compute_scale(width, height), 1)
        return max(round(width * scale), 1), max(round(height * scale), 1)

    def fit_crop(
        self, image_size: tuple[int, int], crop_size: tuple[int, int], pixel_aspect_ratio: float = 1
    ) -> tuple[int, int]:
        """Return the output size, with square pixels, of a crop. `aspect_ratio` overrides the ratio."""
        width, height = image_size
        display_width = height * self.aspect_ratio or compute_display_width(width, pixel_aspect_ratio)
        return self.fit_size(max(round(crop_size[0] * display_width / width), 1), crop_size[1])

    def _compute_scale(self, width: float, height: float) -> float:
        return min(
            max(self.width, self.height) / max(width, height),
            min(self.width, self.height) / min(width, height),
        )


class Frame(NamedTuple):
    pixels: Luma
    captured_at: float  # time.monotonic()
    field_of_view_degrees: float = 0  # across the longer side, before any crop; 0 if unknown
    reduction: float = 1  # the camera's pixels per pixel of this frame, along one side
    unchanged_count: int = 0  # the frames just before this one that were withheld, since nothing had changed


class RawFrame(NamedTuple):
    """A Frame inside the capture worker. `plane` may be valid only until the next frame is read."""

    plane: LumaPlane
    captured_at: float
    field_of_view_degrees: float = 0
    reduction: float = 1
    unchanged_count: int = 0


# None means no new frame. A yielded error is recoverable: the source keeps retrying. A fatal one is raised.
FrameStream = Generator[Frame | CameraError | None]
RawFrameStream = Generator[RawFrame | CameraError]
