"""The applied settings, with their origins."""

from functools import cache
from typing import Any

import msgspec

from emosense.appliance.config import Settings
from emosense.appliance.config.camera_login import LOGIN_FIELD_TYPES, SOURCE_KEY, get_login_values
from emosense.appliance.config.credentials import BROKER_PASSWORD_KEY
from emosense.appliance.config.flatten import Table, flatten_settings, unflatten_settings
from emosense.appliance.config.pipeline_settings import Zone
from emosense.appliance.config.runtime_overrides import get_editable_schemas
from emosense.common.validation import REDACTED
from emosense.firmware.capture.camera_source import CameraSource
from emosense.media.orientation import WHOLE_IMAGE, Orientation, convert_to_crop

WRITE_ONLY_KEYS = (BROKER_PASSWORD_KEY, *LOGIN_FIELD_TYPES)


class SettingsSnapshot(msgspec.Struct, frozen=True):
    settings: Settings
    revision: int  # incremented by each change
    origins: dict[str, str]  # by "section.key"; a default value has none
    locked_keys: dict[str, str]  # by "section.key", the origin that prevents a runtime override
    file_orientation: Orientation  # without runtime overrides; the zones in settings files refer to it
    reset_values: Table  # for each overridden "section.key", the value in the files, or else the default
    password_warning: str | None  # why a stored mqtt.password is not in `settings`

    def get_redacted_settings(self) -> Table:
        """Return the editable settings by "section.key", with credentials redacted."""
        values = flatten_settings([msgspec.to_builtins(self.settings)])
        values |= get_login_values(self.settings.camera.source)
        return {key: _redact_value(key, values[key]) for key in _get_form_schemas()}

    def is_redaction(self, key: str, value: Any) -> bool:
        """Return whether `value` is the redacted form of a credential, which a client has sent back."""
        if key == SOURCE_KEY:
            source = self.settings.camera.parsed_source
            return source.kind == "network" and bool(value == source.name)
        return key in WRITE_ONLY_KEYS and bool(value == REDACTED)

    def describe_settings(self) -> dict[str, Any]:
        """Return the JSON of /api/settings: values by section, and each key's schema, origin and lock."""
        form = {}
        for key, schema in _get_form_schemas().items():
            origin = self.origins.get(SOURCE_KEY if key in LOGIN_FIELD_TYPES else key, "default")
            form[key] = schema | {"origin": origin, "locked": self.locked_keys.get(key)}
            if key in WRITE_ONLY_KEYS:
                form[key]["writeOnly"] = True
        for key, value in self.reset_values.items():
            form[key]["reset_value"] = _redact_value(key, value)
        if self.password_warning:
            form[BROKER_PASSWORD_KEY]["warning"] = self.password_warning
        return unflatten_settings(self.get_redacted_settings()) | {"form": form}

    def orient_zone(self, zone: Zone) -> Zone:
        """Return `zone`, from a settings file, in the coordinates of the current orientation."""
        return self.file_orientation.transform_region(zone, self.settings.camera.orientation)

    def transform_zone(self, zone: Zone) -> Zone:
        """Return `zone`, from a settings file, in the coordinates of the frames: oriented and cropped."""
        if zone == WHOLE_IMAGE:
            return zone
        return convert_to_crop(self.orient_zone(zone), self.settings.camera.crop_region)


@cache
def _get_form_schemas() -> dict[str, dict[str, Any]]:
    """Return the editable settings' schemas, with the camera's login fields after its source."""
    schemas = {}
    for key, schema in get_editable_schemas().items():
        schemas[key] = schema
        if key == SOURCE_KEY:
            schemas |= {name: msgspec.json.schema(each) for name, each in LOGIN_FIELD_TYPES.items()}
    return schemas


def _redact_value(key: str, value: Any) -> Any:
    if key == SOURCE_KEY:
        return CameraSource.parse(value).name
    return REDACTED if value and key in WRITE_ONLY_KEYS else value
