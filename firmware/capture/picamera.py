"""Captures from a Raspberry Pi camera, or any other libcamera device, through picamera2."""

import re
import time
from itertools import chain, repeat
from typing import Any

from picamera2 import MappedArray, Picamera2
from picamera2.allocators import Allocator

from emosense.common.errors import CameraError, NoCameraError
from emosense.firmware.capture.capture_rate import CaptureRate
from emosense.firmware.capture.change_filter import ChangeFilter
from emosense.firmware.capture.frame import CaptureConfig, Luma, RawFrame, RawFrameStream
from emosense.media.luma_plane import LumaPlane
from emosense.media.orientation import crop_pixels

CAPTURE_TIMEOUT_SECONDS = 2.0
USB_ID_PATTERN = r"-[0-9a-f]{4}:[0-9a-f]{4}$"  # libcamera ends a webcam's id with its vendor and product ids
# Horizontal, for the stock lens of each Raspberry Pi camera, by libcamera's model name without `_noir`.
FIELD_OF_VIEW_DEGREES = {"ov5647": 53.5, "imx219": 62.2, "imx708": 66.0, "imx708_wide": 102.0}
# libcamera's AeExposureModeShort raises the gain before the shutter time. Noise costs fewer labels than
# motion blur does: see tests/system/exposure_modes.py.
SHORT_EXPOSURE_MODE = 1


def has_csi_camera() -> bool:
    """Return whether camera 0 is not a webcam. picamera2 numbers webcams last.

    `auto` avoids libcamera for a webcam, because it cannot set the frame rate, and decodes to colour.
    """
    return any(not re.search(USB_ID_PATTERN, camera["Id"]) for camera in Picamera2.global_camera_info()[:1])


def capture_frames(config: CaptureConfig, rate: CaptureRate) -> RawFrameStream:
    camera = _open_camera(config.source.device_index)
    try:
        mode = _select_sensor_mode(camera, config)
        camera.configure(_create_configuration(camera, config, mode))
        stream = camera.camera_configuration()["main"]  # libcamera may have adjusted the size or the format
        reduction = mode["size"][0] / stream["size"][0] if mode else 1
        model_name = camera.camera_properties.get("Model", "").removesuffix("_noir")
        field_of_view_degrees = FIELD_OF_VIEW_DEGREES.get(model_name, 0)
        change_filter = ChangeFilter(rate)
        camera.start()
        applied_fps, first_timeout_seconds = config.fps, CAPTURE_TIMEOUT_SECONDS + config.warm_up_seconds
        for timeout_seconds in chain([first_timeout_seconds], repeat(CAPTURE_TIMEOUT_SECONDS)):
            try:
                request = camera.capture_request(wait=timeout_seconds)
            except TimeoutError:
                camera.cancel_all_and_flush()
                raise CameraError("the camera has stopped sending frames") from None
            try:
                captured_at = _get_exposure_timestamp(request.get_metadata())
                with MappedArray(request, "main", write=False) as mapped:
                    plane = LumaPlane.from_array(
                        crop_pixels(_extract_luma(mapped.array, stream), config.crop)
                    )
                    with plane.data:  # a buffer cannot be unmapped while a view of it exists
                        frame = RawFrame(plane, captured_at, field_of_view_degrees, reduction)
                        if changed_frame := change_filter.filter_frame(frame):
                            yield changed_frame
                if (fps := rate.fps) != applied_fps:  # `release` sends the pending controls to the sensor
                    applied_fps = fps
                    camera.set_controls(_create_controls(camera, fps))
            finally:
                request.release()
    finally:
        camera.close()


def _open_camera(camera_index: int) -> Any:
    models = [camera["Model"] for camera in Picamera2.global_camera_info()]
    if not models:
        raise NoCameraError("no camera is connected; check its cable with `rpicam-hello --list-cameras`")
    if camera_index >= len(models):
        connected = ", ".join(f"picamera:{index} ({model})" for index, model in enumerate(models))
        raise NoCameraError(f"no camera is connected as picamera:{camera_index}, only {connected}")
    return Picamera2(camera_index)


def _create_configuration(camera: Any, config: CaptureConfig, mode: Any) -> Any:
    """With a crop, the ISP outputs a larger image, of which only the cropped pixels are ever read."""
    width, height, sensor = config.width, config.height, {}
    if mode:
        sensor = {"output_size": mode["size"], "bit_depth": mode["bit_depth"]}
        # An output with a different aspect ratio from the sensor's would be cropped.
        height = round(width * mode["size"][1] / mode["size"][0] / 4) * 4
        if (zoom := min(config.compute_zoom(width, height), mode["size"][0] / width)) > 1:
            width, height = int(width * zoom / 4) * 4, int(height * zoom / 4) * 4
    # The preview configuration gives full-range luma (0 to 255).
    return camera.create_preview_configuration(
        main={"format": "YUV420", "size": (width, height)},
        raw=None,
        sensor=sensor,
        controls=_create_controls(camera, config.fps),
        queue=False,
    )


def _create_controls(camera: Any, fps: float) -> dict[str, Any]:
    controls = {"FrameDurationLimits": (round(1e6 / fps),) * 2, "AeExposureMode": SHORT_EXPOSURE_MODE}
    return {name: value for name, value in controls.items() if name in camera.camera_controls}


def _select_sensor_mode(camera: Any, config: CaptureConfig) -> Any:
    """Return the smallest mode with the full field of view, or None. picamera2's default is a crop."""
    if "ColorFilterArrangement" not in camera.camera_properties:  # no raw stream, and so no sensor modes
        return None
    # Listing the modes configures each in turn. Buffers for each would exhaust a Zero 2 W's memory.
    original_allocator, camera.allocator = camera.allocator, Allocator()
    try:
        modes = [mode for mode in camera.sensor_modes if "crop_limits" in mode]
    finally:
        camera.allocator = original_allocator

    def rank_mode(mode: dict[str, Any]) -> tuple[int, bool, int, int]:
        _, _, width, height = mode["crop_limits"]
        return width * height, mode["size"][0] >= config.width, -mode["size"][0], mode["bit_depth"]

    return max(modes, key=rank_mode, default=None)


def _extract_luma(array: Luma, stream: dict[str, Any]) -> Luma:
    """Return a view of `array` without row padding, or the chroma rows that planar formats append."""
    width, height = stream["size"]
    if array.ndim == 2:
        return array[:height, :width]
    # For a colour format, such as a webcam's decoded MJPEG, the green channel approximates luma.
    return array[:height, :width, 0 if stream["format"] in ("YUYV", "YVYU") else 1]


def _get_exposure_timestamp(metadata: dict[str, Any]) -> float:
    """Return `SensorTimestamp` converted from CLOCK_BOOTTIME to time.monotonic(), or now if implausible."""
    age_seconds = (time.clock_gettime_ns(time.CLOCK_BOOTTIME) - metadata.get("SensorTimestamp", 0)) / 1e9
    return time.monotonic() - (age_seconds if 0 <= age_seconds < CAPTURE_TIMEOUT_SECONDS else 0)
