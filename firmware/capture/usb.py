"""Captures from a USB or built-in webcam through OpenCV."""

import os
import sys
import time
from math import ceil, isclose
from typing import NamedTuple, cast

import cv2

from emosense.common.errors import CameraError
from emosense.firmware.capture.capture_rate import CaptureRate
from emosense.firmware.capture.change_filter import ChangeFilter
from emosense.firmware.capture.frame import CaptureConfig, Luma, RawFrame, RawFrameStream
from emosense.firmware.capture.frame_rate_limiter import FrameRateLimiter
from emosense.firmware.kernels import extract_luma
from emosense.media.luma_plane import LumaPlane
from emosense.media.orientation import crop_pixels

YUYV = cv2.VideoWriter.fourcc(*"YUYV")  # the most common webcam format; its luma needs no colour conversion
MJPG = cv2.VideoWriter.fourcc(*"MJPG")
ZOOM_STEPS = (3, 2, 1.5, 1.25)  # these lead from 640x480 and 640x360 to the common larger sizes
ASPECT_RATIO_TOLERANCE = 0.01
PERMISSION_REMEDY = "run `sudo adduser $USER video`, and log in again"
DEVICE_BUSY_REMEDY = "stop the program that holds it (`fuser -v /dev/video* /dev/media*` names it)"
RECONNECT_REMEDY = "plug it in again, if possible through a powered hub"


class _Mode(NamedTuple):
    fourcc: int
    width: int
    height: int
    fps: float


def capture_frames(config: CaptureConfig, rate: CaptureRate, device_index: int) -> RawFrameStream:
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    cv2.setNumThreads(1)
    is_linux = sys.platform == "linux"
    camera = cv2.VideoCapture(device_index, cv2.CAP_V4L2 if is_linux else cv2.CAP_ANY)
    try:
        if not camera.isOpened():
            if is_linux and not os.access(f"/dev/video{device_index}", os.R_OK | os.W_OK):
                cause, remedy = "this user is not in the group `video`", PERMISSION_REMEDY
            else:
                cause, remedy = "it is in use, or is not a camera", DEVICE_BUSY_REMEDY
            raise CameraError(f"usb:{device_index} cannot be opened: {cause}", remedy)
        mode = _select_mode(camera, config)
        is_raw = mode.fourcc in (YUYV, MJPG) and is_linux and camera.set(cv2.CAP_PROP_CONVERT_RGB, 0)
        # The driver's rate may far exceed the requested one, and changing it would restart the stream.
        rate_limiter, change_filter = FrameRateLimiter(rate), ChangeFilter(rate)
        while camera.grab():
            if not rate_limiter.accept_frame(now := time.monotonic()):
                continue
            is_retrieved, image = camera.retrieve()
            luma = _convert_to_luma(cast(Luma, image), mode, is_raw) if is_retrieved else None
            if luma is not None and (
                frame := change_filter.filter_frame(_crop_and_reduce(luma, config, now))
            ):
                yield frame
        raise CameraError(
            f"usb:{device_index} has stopped sending frames; is it unplugged?", RECONNECT_REMEDY
        )
    finally:
        camera.release()


def _select_mode(camera: cv2.VideoCapture, config: CaptureConfig) -> _Mode:
    """With a crop, select a larger size of the same aspect ratio: another ratio has another field of view."""
    initial_fourcc = int(camera.get(cv2.CAP_PROP_FOURCC))
    mode = _select_format(camera, _Mode(initial_fourcc, config.width, config.height, config.fps))
    zoom = config.compute_zoom(mode.width, mode.height)
    if not (steps := [step for step in ZOOM_STEPS if step <= zoom * 1.25 and zoom > 1]):
        return mode
    for step in steps:
        requested = _Mode(initial_fourcc, round(mode.width * step), round(mode.height * step), config.fps)
        larger = _select_format(camera, requested)
        if isclose(larger.width / larger.height, mode.width / mode.height, rel_tol=ASPECT_RATIO_TOLERANCE):
            return larger
    return _request_mode(camera, mode)


def _select_format(camera: cv2.VideoCapture, requested: _Mode) -> _Mode:
    """Switch to MJPEG only if it comes closer to `requested`: USB 2 limits the uncompressed modes."""

    def compute_coverage(mode: _Mode) -> float:
        return min(mode.width / requested.width, 1) * min(mode.fps / requested.fps, 1)

    uncompressed = _request_mode(camera, requested)
    if compute_coverage(uncompressed) > 0.99:
        return uncompressed
    compressed = _request_mode(camera, requested._replace(fourcc=MJPG))
    if compute_coverage(compressed) > compute_coverage(uncompressed):
        return compressed
    return _request_mode(camera, requested)


def _request_mode(camera: cv2.VideoCapture, mode: _Mode) -> _Mode:
    """Return the driver's nearest mode. The rate is set last, because each format and size has its own."""
    properties = cv2.CAP_PROP_FOURCC, cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FPS
    for property_id, value in zip(properties, mode, strict=True):
        camera.set(property_id, ceil(value))  # OpenCV takes only a whole frame rate
    fourcc, width, height, fps = map(camera.get, properties)
    return _Mode(int(fourcc), int(width), int(height), fps if fps > 0 else mode.fps)


def _convert_to_luma(image: Luma, mode: _Mode, is_raw: bool) -> Luma | None:
    """Return None if the USB transfer was truncated."""
    if not is_raw:
        return cast(Luma, cv2.cvtColor(image, cv2.COLOR_BGR2GRAY))
    if mode.fourcc == MJPG:
        return cast(Luma | None, cv2.imdecode(image, cv2.IMREAD_GRAYSCALE))
    if image.size != 2 * mode.width * mode.height:
        return None
    return extract_luma(image.reshape(mode.height, -1), mode.width, 2, True)


def _crop_and_reduce(luma: Luma, config: CaptureConfig, captured_at: float) -> RawFrame:
    cropped = crop_pixels(luma, config.crop)
    height, width = cropped.shape
    size = config.fit_crop((luma.shape[1], luma.shape[0]), (width, height))
    if size != (width, height):
        cropped = cast(Luma, cv2.resize(cropped, size, interpolation=cv2.INTER_AREA))
    return RawFrame(LumaPlane.from_array(cropped), captured_at, reduction=height / size[1])
