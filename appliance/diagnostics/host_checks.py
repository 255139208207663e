"""Checks of the host: the CSI cable, device permissions, the clock, power and throttling."""

import os
from collections.abc import Iterator
from pathlib import Path

from emosense.appliance.diagnostics import CheckResult
from emosense.common.errors import RESEAT_CSI_CABLE_REMEDY
from emosense.firmware import board
from emosense.firmware.capture.camera_source import CameraSource

THROTTLING_TEMPERATURE_CELSIUS = 80  # a Raspberry Pi reduces its clock rate from this temperature
COOLING_REMEDY = "improve the airflow, add a heat sink or a fan, or lower camera.fps"


def check_csi_cable(source: CameraSource, is_camera_working: bool) -> CheckResult:
    if not source.may_be_csi or not board.is_raspberry_pi():
        return CheckResult("cable", "skip", "no ribbon camera is in use")
    if camera_names := board.list_csi_cameras():
        return CheckResult("cable", "ok", f"{', '.join(camera_names)} answers on the ribbon")
    if is_camera_working:
        return CheckResult("cable", "skip", "the camera is not on a ribbon")
    if board.is_camera_detection_enabled() is False:
        fix = "add camera_auto_detect=1 to /boot/firmware/config.txt, and reboot"
        return CheckResult("cable", "fail", "camera detection is disabled in the firmware", fix)
    return CheckResult("cable", "fail", "no CSI camera was detected at boot", RESEAT_CSI_CABLE_REMEDY)


def check_device_permissions(check_name: str, pattern: str) -> CheckResult | None:
    """Return a failure if devices in /dev match the glob `pattern` and this user can open none of them."""
    devices = board.list_devices(pattern)
    if not devices or any(os.access(device, os.R_OK | os.W_OK) for device in devices):
        return None
    detail = f"permission denied for {devices[0]}"
    return CheckResult(check_name, "fail", detail, _get_permission_remedy(devices[0]))


def _get_permission_remedy(device: Path) -> str:
    if (group := device.group()) == "root":
        return f"only root has access: assign {device} to one of your groups with a udev rule"
    return f"run `sudo adduser $USER {group}`, and log in again"


def check_clock() -> CheckResult:
    if (is_synchronized := board.is_clock_synchronized()) is None:
        return CheckResult("clock", "skip", "this machine does not report whether it is synchronised")
    if is_synchronized:
        return CheckResult("clock", "ok", "synchronised")
    return CheckResult("clock", "warn", board.CLOCK_UNSYNCHRONIZED_MESSAGE, board.CLOCK_REMEDY)


def check_power_and_throttling() -> Iterator[CheckResult]:
    causes = board.read_throttling_causes()
    yield _check_power(causes, board.is_under_voltage())
    yield _check_throttling(causes, board.read_cpu_temperature())


def _check_power(causes: list[str] | None, is_under_voltage: bool | None) -> CheckResult:
    """Either argument is None if the board does not report it."""
    if is_under_voltage or board.UNDER_VOLTAGE in (causes or ()):
        return CheckResult("power", "fail", "under-voltage now", board.POWER_SUPPLY_REMEDY)
    if f"{board.UNDER_VOLTAGE} earlier" in (causes or ()):
        detail = "under-voltage at some time since boot"
        return CheckResult("power", "warn", detail, board.POWER_SUPPLY_REMEDY)
    if causes is None and is_under_voltage is None:
        return CheckResult("power", "skip", "under-voltage is not reported here")
    return CheckResult("power", "ok", "no under-voltage")


def _check_throttling(causes: list[str] | None, celsius: float | None) -> CheckResult:
    """Either argument is None if the board does not report it."""
    throttling_causes = [cause for cause in causes or () if not cause.startswith(board.UNDER_VOLTAGE)]
    detail = ", ".join([*throttling_causes, *([] if celsius is None else [f"{celsius:.0f} °C"])])
    is_overheated = (celsius or 0) >= THROTTLING_TEMPERATURE_CELSIUS
    # Under-voltage causes throttling at any temperature.
    has_under_voltage = len(throttling_causes) < len(causes or ())
    fix = board.POWER_SUPPLY_REMEDY if has_under_voltage and not is_overheated else COOLING_REMEDY
    if any(not cause.endswith("earlier") for cause in throttling_causes):
        return CheckResult("throttling", "fail", detail, fix)
    if throttling_causes or is_overheated:
        return CheckResult("throttling", "warn", detail, fix)
    if causes is None:
        return CheckResult("throttling", "skip", ", ".join(filter(None, ["not reported here", detail])))
    return CheckResult("throttling", "ok", ", ".join(filter(None, ["none since boot", detail])))
