"""Checks a change from the web UI or Home Assistant, beyond what a settings file is checked for."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from emosense.appliance.config import Settings
from emosense.appliance.config.camera_login import LOGIN_FIELD_TYPES
from emosense.appliance.config.flatten import Table, flatten_settings
from emosense.appliance.service.settings_snapshot import SettingsSnapshot
from emosense.common.errors import ForbiddenError, UsageError
from emosense.common.validation import get_field_type, redact_input, validate_form_value, validate_table


class SensorLimits(NamedTuple):
    """What the running sensor knows, and a settings file does not."""

    labels: Sequence[str] | None = None  # the model's; None skips the check
    frame_size: tuple[int, int] | None = None  # of the latest frame from the current camera


def parse_request(table: Table, config: SettingsSnapshot) -> Table:
    """Return the values of `table` by "section.key", each valid by itself. None removes an override.

    A credential that is still redacted is omitted.
    """
    shown_values = config.get_redacted_settings()
    for section_name, section in table.items():
        get_field_type(Settings, section_name)
        if not any(key.startswith(f"{section_name}.") for key in shown_values):
            raise ForbiddenError(f"[{section_name}] can be changed only in a settings file")
        if not isinstance(section, dict):
            validate_table({section_name: section}, Settings)  # raises
    values = flatten_settings([table])
    field_types = {key: _get_type(key) for key in values}
    for key in values:
        if key not in shown_values:
            raise ForbiddenError(f"{key} can be changed only in a settings file", setting_keys=[key])
        if key in config.locked_keys:
            raise ForbiddenError(f"{key} is fixed by {config.locked_keys[key]}", setting_keys=[key])
    for key, value in values.items():
        if value is not None or key in LOGIN_FIELD_TYPES:
            is_secret = key.endswith(".password") or key in LOGIN_FIELD_TYPES
            validate_form_value(key, value, field_types[key], is_secret)
    return {key: value for key, value in values.items() if not config.is_redaction(key, value)}


def validate_change(old: Settings, new: Settings, values: Table, limits: SensorLimits) -> None:
    """Raise if the flat `values`, which turn `old` into `new`, are forbidden or could not take effect."""
    if values.get("camera.source") and new.camera.parsed_source.kind == "file":
        raise ForbiddenError(
            "camera.source names a file on the sensor, which only a settings file may do",
            setting_keys=["camera.source"],
        )
    if values.get("mqtt.password") and not new.mqtt.user:
        raise UsageError("mqtt.password requires mqtt.user", setting_keys=["mqtt.password", "mqtt.user"])
    for key, pins in [("leds.rgb", list(new.leds.rgb)), ("leds.pins", list(new.leds.pins.values()))]:
        if values.get(key) and (duplicates := [pin for pin in pins if pins.count(pin) > 1]):
            raise UsageError(f"GPIO {duplicates[0]} is named twice in {key}", setting_keys=[key])
    if limits.labels is not None:
        # A file may name a label before it is calibrated, so existing names stay allowed.
        for key, old_labels in [("leds.colours", set(old.leds.colours)), ("leds.pins", set(old.leds.pins))]:
            for label in values.get(key) or ():
                if label not in limits.labels and label not in old_labels:
                    raise UsageError(
                        f"{key}: {redact_input(label)} is not a label; use one of {', '.join(limits.labels)}",
                        setting_keys=[key],
                    )
    if values.get("detector.min_face") or (values.get("camera.size") and new.camera.size != old.camera.size):
        _validate_min_face(new, limits.frame_size if has_same_frame_size(old, new) else None)


def has_same_frame_size(old: Settings, new: Settings) -> bool:
    return all(
        getattr(old.camera, key) == getattr(new.camera, key) for key in ("source", "size", "crop", "aspect")
    )


def _validate_min_face(settings: Settings, frame_size: tuple[int, int] | None) -> None:
    if not frame_size and settings.camera.parsed_source.is_live:
        frame_size = settings.camera.width_and_height
    if frame_size and settings.detector.min_face > min(frame_size):
        width, height = frame_size
        raise UsageError(
            f"detector.min_face: {settings.detector.min_face} does not fit in a frame of {width}x{height}, "
            f"so no face could be found; use at most {min(frame_size)}, or raise camera.size",
            setting_keys=["detector.min_face", "camera.size"],
        )


def _get_type(key: str) -> Any:
    section_name, _, field_name = key.partition(".")
    section_type = get_field_type(Settings, section_name)
    return LOGIN_FIELD_TYPES.get(key) or get_field_type(section_type, field_name, f"{section_name}.")
