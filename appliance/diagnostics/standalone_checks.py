"""Checks for when no daemon is running. They open each component in the same way as the daemon."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from time import sleep

from emosense.appliance.config import Settings
from emosense.appliance.config.loader import LoadedConfig
from emosense.appliance.daemon.frame_loop import describe_camera, make_capture_config
from emosense.appliance.diagnostics import CheckResult, host_checks, startup_checks
from emosense.appliance.outputs.leds import open_configured_leds
from emosense.appliance.outputs.mqtt.connection import check_login
from emosense.appliance.pipeline.pipeline import Pipeline
from emosense.appliance.service.camera_hints import CameraHint, CameraHintDetector
from emosense.appliance.service.health import ComponentStatus
from emosense.common.errors import EmosenseError, LoginRejectedError
from emosense.firmware import gpio
from emosense.firmware.capture.frame import Frame
from emosense.firmware.capture.frame_source import FrameSource
from emosense.media.orientation import Orientation, convert_to_crop

SIMULATED_SECONDS = 15
TEST_FRAME_COUNT = 3  # a camera with a loose CSI cable may deliver a single frame


def run_checks(config: LoadedConfig) -> Iterator[CheckResult]:
    settings = config.settings
    frames: list[Frame] = []
    camera_result = _run_check("camera", partial(_check_camera, frames=frames), settings)
    source = settings.camera.parsed_source
    if camera_result.result == "fail" and source.is_device:
        camera_result = host_checks.check_device_permissions("camera", "video*") or camera_result
    yield camera_result
    yield host_checks.check_csi_cable(source, is_camera_working=camera_result.result == "ok")
    if not settings.leds.pin_assignments:
        yield CheckResult("gpio", "skip", "turned off")
    elif not gpio.is_available():
        yield CheckResult("gpio", "skip", "no GPIO on this machine")
    else:
        permission_failure = host_checks.check_device_permissions("gpio", "gpiochip*")
        yield permission_failure or _run_check("leds", _check_leds, settings)
    yield _check_broker(config)
    yield (model_result := _run_check("model", startup_checks.check_model, settings))
    if camera_result.result == model_result.result == "ok" and (hint := _find_hint(config, frames[-1])).hint:
        yield CheckResult("view", "warn", hint.hint, hint.advice)


def cycle_leds(settings: Settings) -> Iterator[str]:
    """Light each LED for one second, and yield its name while it is lit."""
    with open_configured_leds(settings.leds) as set_lit_pins:
        for name, pin in settings.leds.pin_assignments:
            set_lit_pins([pin])
            yield f"{name} (GPIO {pin})"
            sleep(1)


def _run_check(component: str, check: Callable[[Settings], str], settings: Settings) -> CheckResult:
    """Return the result of `check`, which returns the detail of a success or raises EmosenseError."""
    try:
        status = ComponentStatus(True, check(settings))
    except EmosenseError as error:
        status = ComponentStatus.from_error(error)
    return CheckResult.from_status(component, status)


def _check_camera(settings: Settings, frames: list[Frame]) -> str:
    """Append the frames that were read to `frames`."""
    with closing(FrameSource(make_capture_config(settings.camera)).open()) as stream:
        for frame in islice(filter(None, stream), TEST_FRAME_COUNT):
            if not isinstance(frame, Frame):
                raise frame
            frames.append(frame)
    pixels = settings.camera.orientation.apply(frames[-1].pixels)
    return describe_camera(settings.camera.parsed_source.name, pixels, frames[-1].reduction)


def _find_hint(config: LoadedConfig, frame: Frame) -> CameraHint:
    """Return the hint that the daemon would give after watching `frame` for SIMULATED_SECONDS."""
    settings, hints = config.settings, list[CameraHint]()
    camera, file_orientation = settings.camera, Orientation(*config.layers.get_orientation({}))
    pipeline, pixels = Pipeline(settings), camera.orientation.apply(frame.pixels)
    pipeline.ignore_zones = tuple(
        convert_to_crop(file_orientation.transform_region(zone, camera.orientation), camera.crop_region)
        for zone in settings.detector.ignore
    )
    detector = CameraHintDetector(lambda: settings, hints.append)
    detector.reduction = frame.reduction
    for timestamp in range(SIMULATED_SECONDS):
        detector.handle_frame(pipeline.process_frame(pixels, timestamp), pipeline.ignore_zones)
    return hints[-1]


def _check_leds(settings: Settings) -> str:
    with open_configured_leds(settings.leds):
        return "this user can switch the LEDs' pins"


def _check_broker(config: LoadedConfig) -> CheckResult:
    mqtt = config.settings.mqtt
    if not mqtt.host:
        return CheckResult("broker", "skip", "turned off")
    try:
        check_login(config.settings)
    except EmosenseError as error:
        if isinstance(error, LoginRejectedError) and config.unreadable_files:
            secrets_path = config.unreadable_files[0]
            detail = f"it responds, but its password is in {secrets_path}, which this user may not read"
            return CheckResult("broker", "warn", detail, "start the sensor, or run `sudo emosense doctor`")
        return CheckResult.from_status("broker", ComponentStatus.from_error(error))
    return CheckResult("broker", "ok", f"{mqtt.host}:{mqtt.port} accepts the login")
