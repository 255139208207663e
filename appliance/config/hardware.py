"""Settings of the board and its peripherals: `[device]`, `[camera]`, `[leds]` and `[button]`."""

import os
import re
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from emosense.appliance.config.form_metadata import make_form_metadata
from emosense.appliance.config.pipeline_settings import Zone
from emosense.common.errors import UsageError
from emosense.firmware import board
from emosense.firmware.capture import camera_source
from emosense.firmware.capture.camera_url import REDACTED_PATH, parse_camera_url
from emosense.media.orientation import UPRIGHT, Orientation, Region

MIN_FIELD_OF_VIEW_DEGREES = 4  # also rejects a value in radians
MIN_CROP_FRACTION = 0.01
CROP_ROUNDING_TOLERANCE = 0.011  # so that [0.34, 0, 0.67, 1] is accepted
MAX_ASPECT_RATIO = 5

Pin = Annotated[int, Meta(ge=2, le=27)]  # BCM numbering; 0 and 1 are reserved for a HAT's EEPROM
OptionalPin = Annotated[int, Meta(ge=0, le=27)]  # 0: not connected
DeviceId = Annotated[
    str, Meta(pattern=r"^[A-Za-z0-9_-]{1,64}\Z", description="1 to 64 of A-Z, a-z, 0-9, - and _")
]
Source = Annotated[str, Meta(pattern=camera_source.PATTERN, description=camera_source.DESCRIPTION)]
Resolution = Annotated[
    str,
    Meta(
        pattern=r"^([1-9][0-9]{2}|[1-4][0-9]{3})x([1-9][0-9]{2}|[1-4][0-9]{3})\Z",
        description='a width and a height from 100 to 4999, such as "640x480"',
    ),
]
AspectRatio = Annotated[
    str,
    Meta(
        pattern=r"^([1-9][0-9]{0,3}(\.[0-9]{1,3})?:[1-9][0-9]{0,3})?\Z",
        description='a width and a height such as "16:9", or "" for the shape that the camera declares',
    ),
]
Colour = Annotated[
    str,
    Meta(
        pattern=r"^(off|(blinking )?(white|green|yellow|blue|red|cyan|magenta))\Z",
        description="white, green, yellow, blue, red, cyan or magenta, optionally after blinking, or off",
    ),
]


def get_default_device_id() -> str:
    """Return an id from the board's serial number, so that devices can share a config; else the hostname."""
    if serial_number := board.read_serial_number():
        return re.sub(r"[^A-Za-z0-9-]", "", f"pi-{serial_number[-8:]}")
    return re.sub(r"[^A-Za-z0-9_-]", "-", os.uname().nodename.partition(".")[0]) or "emosense"


class DeviceSettings(Struct, frozen=True, forbid_unknown_fields=True):
    id: DeviceId = field(default_factory=get_default_device_id)
    name: Annotated[
        str, Meta(max_length=100), make_form_metadata("Name", "Shown here and in Home Assistant.")
    ] = ""

    @property
    def display_name(self) -> str:
        return self.name or f"emosense {self.id}"


class CameraSettings(Struct, frozen=True, forbid_unknown_fields=True):
    source: Annotated[
        Source, make_form_metadata("Source", "auto, picamera, picamera:1, usb:0, demo, or rtsp://host/path")
    ] = "auto"
    size: Annotated[
        Resolution, make_form_metadata("Size", "A larger picture reaches further, and costs more.")
    ] = "640x480"
    fps: Annotated[float, Meta(ge=1, le=120), make_form_metadata("Frames a second")] = 15
    rotation: Annotated[Literal[0, 90, 180, 270], make_form_metadata("Rotation", "Degrees, clockwise.")] = 0
    mirror: Annotated[bool, make_form_metadata("Mirror")] = False  # applied after the rotation
    # Of the rotated and mirrored image, but at the camera's own resolution.
    crop: Annotated[
        Zone, make_form_metadata("Crop", "Left, top, width and height, from 0 to 1. It reaches further.")
    ] = (0.0, 0.0, 1.0, 1.0)
    aspect: Annotated[
        AspectRatio, make_form_metadata("Aspect ratio", "Such as 16:9, if the picture looks squeezed.")
    ] = ""
    field_of_view: Annotated[
        float,
        Meta(ge=0, le=170),
        make_form_metadata(
            "Field of view", "Degrees across the longer side, for distances; 0 for automatic."
        ),
    ] = 0
    frozen_after: Annotated[
        float,
        Meta(ge=0, le=3600),
        make_form_metadata("Frozen after", "Seconds of one repeated frame; 0 for never."),
    ] = 3
    idle_after: Annotated[
        float,
        Meta(ge=0, le=3600),
        make_form_metadata(
            "Idle after", "Seconds with no face or motion until the frame rate falls; 0 for never."
        ),
    ] = 3
    verify_tls: Annotated[bool, make_form_metadata("Check its certificate", "For rtsps:// and https://.")] = (
        True
    )

    def __post_init__(self) -> None:
        if 0 < self.field_of_view < MIN_FIELD_OF_VIEW_DEGREES:
            raise UsageError(
                f"camera.field_of_view = {self.field_of_view} is not allowed; "
                f"use at least {MIN_FIELD_OF_VIEW_DEGREES} degrees, or 0 for automatic",
                setting_keys=["camera.field_of_view"],
            )
        x, y, width, height = self.crop
        if (
            min(width, height, 1 - x, 1 - y) < MIN_CROP_FRACTION - 1e-9
            or max(x + width, y + height) > 1 + CROP_ROUNDING_TOLERANCE
        ):
            raise UsageError(
                f"camera.crop = {list(self.crop)} is not allowed; use [x, y, width, height] with a width and "
                f"a height of at least {MIN_CROP_FRACTION}, and with x + width and y + height at most 1",
                setting_keys=["camera.crop"],
            )
        if self.aspect and not 1 / MAX_ASPECT_RATIO <= self.aspect_ratio <= MAX_ASPECT_RATIO:
            raise UsageError(
                f'camera.aspect = "{self.aspect}" is not allowed; use a ratio from 1:{MAX_ASPECT_RATIO} to '
                f'{MAX_ASPECT_RATIO}:1, such as "16:9"',
                setting_keys=["camera.aspect"],
            )
        url = parse_camera_url(self.source)
        if url and url.is_ambiguous:
            raise UsageError(
                "camera.source is ambiguous, because it has an @ after a / or a ?; write an @ in the path as "
                "%40, and a / or a ? in the password as %2F or %3F",
                setting_keys=["camera.source"],
            )
        if url and url.path == REDACTED_PATH:
            raise UsageError(
                f"camera.source ends in {REDACTED_PATH}, which stands for a hidden path; enter the whole URL",
                setting_keys=["camera.source"],
            )

    @property
    def width_and_height(self) -> tuple[int, int]:
        width, height = map(int, self.size.split("x"))
        return width, height

    @property
    def aspect_ratio(self) -> float:
        """The width over the height of `aspect`, or 0 if it is not set."""
        width, _, height = self.aspect.partition(":")
        return float(width) / float(height) if self.aspect else 0

    @property
    def crop_region(self) -> Region:
        """`crop`, clipped to the image."""
        x, y, width, height = self.crop
        return x, y, min(width, round(1 - x, 6)), min(height, round(1 - y, 6))

    @property
    def source_crop(self) -> Region:
        """`crop` in the image as the camera sends it."""
        return self.orientation.transform_region(self.crop_region, UPRIGHT)

    @property
    def orientation(self) -> Orientation:
        return Orientation(self.rotation, self.mirror)

    @property
    def parsed_source(self) -> camera_source.CameraSource:
        return camera_source.CameraSource.parse(self.source)


class LedSettings(Struct, frozen=True, forbid_unknown_fields=True):
    mode: Annotated[
        Literal["rgb", "each", "off"],
        make_form_metadata("Wiring", "One RGB LED, an LED for each expression, or none."),
    ] = "rgb"
    rgb: Annotated[
        tuple[Pin, Pin, Pin], make_form_metadata("RGB pins", "GPIO numbers for red, green and blue.")
    ] = (17, 27, 22)
    common_anode: Annotated[bool, make_form_metadata("Common anode")] = False  # applies to the RGB LED only
    colours: Annotated[
        dict[str, Colour], make_form_metadata("Other colours", "Such as: happy = yellow, neutral = off")
    ] = {}
    pins: Annotated[
        dict[str, Pin], make_form_metadata("Pin of each expression", "Such as: happy = 17, sad = 27")
    ] = {}
    status: Annotated[OptionalPin, make_form_metadata("Status pin", "0 for none.")] = 23

    def __post_init__(self) -> None:
        if self.mode == "each" and not self.pins:
            raise UsageError(
                'leds.mode = "each" requires leds.pins, with a pin for each label, such as happy = 17',
                setting_keys=["leds.mode", "leds.pins"],
            )

    @property
    def pin_assignments(self) -> list[tuple[str, int]]:
        """The (name, pin) of each LED that `mode` uses."""
        if self.mode == "off":
            return []
        expression_leds = (
            zip(("red", "green", "blue"), self.rgb, strict=True) if self.mode == "rgb" else self.pins.items()
        )
        return [*expression_leds, *([("status", self.status)] if self.status else [])]


class ButtonSettings(Struct, frozen=True, forbid_unknown_fields=True):
    pin: OptionalPin = 0  # a push button to ground, which toggles the pause
