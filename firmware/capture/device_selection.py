"""Selects the backend for a local camera, importing only that backend's library."""

import os
import sys
from collections.abc import Callable

from emosense.common.errors import SYSTEM_PACKAGES_REMEDY, NoCameraError
from emosense.firmware import board
from emosense.firmware.capture.capture_rate import CaptureRate
from emosense.firmware.capture.frame import CaptureConfig, RawFrameStream

SUBDEVICE_PATTERN = "sys/class/video4linux/v4l-subdev*"
INSTALL_REMEDY = f"run `sudo apt install --no-install-recommends python3-picamera2`, {SYSTEM_PACKAGES_REMEDY}"
REINSTALL_REMEDY = (
    "apt's picamera2 works only with apt's NumPy, and emosense needs NumPy 2: use Raspberry Pi OS trixie "
    "or later, and remove any copy of either that pip has added"
)


def open_device(config: CaptureConfig, rate: CaptureRate, on_loaded: Callable[[], None]) -> RawFrameStream:
    """Return the frames of `config.source`, or raise NoCameraError.

    `on_loaded` is called after importing picamera2 and before enumerating its cameras, which can hang.
    It switches the daemon to its shorter timeouts.
    """
    source = config.source
    if source.kind == "usb":
        return _open_webcam(config, rate, source.device_index)
    # Every CSI sensor has a subdevice. With none, picamera2 would only occupy memory beside OpenCV.
    if (
        source.kind == "auto"
        and not any(board.ROOT.glob(SUBDEVICE_PATTERN))
        and (webcams := board.list_webcams())
    ):
        return _open_webcam(config, rate, webcams[0])
    try:
        from emosense.firmware.capture import picamera
    except Exception as error:  # its extension modules raise ValueError on a NumPy ABI mismatch
        if source.kind == "picamera" or board.list_csi_cameras():
            remedy = INSTALL_REMEDY if getattr(error, "name", None) == "picamera2" else REINSTALL_REMEDY
            raise NoCameraError(f"picamera2 cannot be loaded ({error})", remedy) from None
    else:
        on_loaded()
        if source.kind == "picamera" or picamera.has_csi_camera():
            return picamera.capture_frames(config, rate)
    if device_indices := board.list_webcams() if sys.platform == "linux" else [0]:
        return _open_webcam(config, rate, device_indices[0])
    raise NoCameraError("no camera is connected")


def _open_webcam(config: CaptureConfig, rate: CaptureRate, device_index: int) -> RawFrameStream:
    if sys.platform == "linux" and not os.path.lexists(device := board.ROOT / f"dev/video{device_index}"):
        raise NoCameraError(f"no camera is connected as {device}")
    from emosense.firmware.capture import usb

    return usb.capture_frames(config, rate, device_index)
