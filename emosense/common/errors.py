"""Errors that are shown to the user as a one-line message instead of a traceback.

Each has a `remedy`: the corrective action, which `doctor`, the web UI and the log display.
"""

from collections.abc import Iterable

RESTART_REMEDY = "then restart the sensor"
SYSTEM_PACKAGES_REMEDY = "in an environment made with --system-site-packages"
CHECK_NETWORK_REMEDY = (
    "check that the camera is on and on this network, and its host and port in camera.source"
)
RESEAT_CSI_CABLE_REMEDY = (
    "power off, and reseat the ribbon at both ends: contacts the right way round, latches closed, in the "
    "CAMERA socket and not DISPLAY; a Zero or a Pi 5 needs the narrow 22-pin cable"
)


class EmosenseError(Exception):
    """An input or a device failed. The message names it and the cause."""

    exit_code = 1
    remedy = f"read `journalctl -u emosense` for the cause, {RESTART_REMEDY}"

    def __init__(self, message: str, remedy: str | None = None, *, setting_keys: Iterable[str] = ()) -> None:
        """`remedy` overrides the class default. `setting_keys` are the "section.key" names at fault."""
        super().__init__(message)
        self.setting_keys = tuple(setting_keys)
        if remedy:
            self.remedy = remedy


class UsageError(EmosenseError, ValueError):
    """A command-line option, a function argument or a setting is invalid."""

    exit_code = 2


class ForbiddenError(EmosenseError):
    """A setting may not be changed by a runtime override."""


class CameraError(EmosenseError):
    """A frame source failed."""

    remedy = f"close any other program that uses it; if none does, {RESEAT_CSI_CABLE_REMEDY}"


class NoCameraError(CameraError):
    """No camera is available to open, as opposed to a camera that is present and fails."""

    remedy = "connect one, or name it in camera.source (picamera, usb:N, an address, a video, or demo)"


class PinError(EmosenseError):
    """A GPIO pin cannot be used."""

    remedy = 'check the BCM pin numbers in leds.rgb, leds.status and button.pin, or set leds.mode = "off"'


class ModelError(EmosenseError):
    """A model cannot be loaded, or fails on a frame."""

    remedy = 'set model.name = "default", or name a file made by `emosense train` or `emosense teach`'


class StorageError(EmosenseError):
    """A file cannot be written, read or removed."""

    remedy = "free some disk space (`df -h`), and make the state directory writable by the sensor's user"


class CorruptFileError(StorageError):
    """A stored file could not be parsed, and has been quarantined."""

    remedy = "the sensor runs without that file: re-enter the values that it stored"


class BrokerError(EmosenseError):
    """The MQTT broker is unreachable, or closed the connection."""

    remedy = "check that mqtt.port and mqtt.tls match the broker's listener, and read the broker's log"


class LoginRejectedError(BrokerError):
    """The MQTT broker is reachable, but rejects the credentials."""

    remedy = "set mqtt.user and mqtt.password to the credentials of an account on the broker"


class ActionError(EmosenseError):
    """An action's command or webhook failed."""

    remedy = f"test its command or webhook manually, correct it under [[actions]], {RESTART_REMEDY}"
