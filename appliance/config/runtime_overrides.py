"""Runtime overrides: the settings that the web UI and Home Assistant change, saved in the state directory.

An override and a config file can set the same key. The last edit wins: see `edit_order`.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from emosense.appliance.config import Settings
from emosense.appliance.config.credentials import BROKER_ENDPOINT_KEYS, BROKER_PASSWORD_KEY, BrokerEndpoint
from emosense.appliance.config.edit_order import FileValues, Overrides, SettingOverride, get_override_values
from emosense.appliance.config.flatten import Table, unflatten_settings
from emosense.appliance.config.loader import CROP_KEY, ConfigLayers, ResolvedConfig
from emosense.common.errors import UsageError
from emosense.common.validation import get_field_types, is_section, validate_table
from emosense.firmware.capture.camera_url import parse_camera_url

OVERRIDES_FILE_NAME = "settings.json"


class OverridesFile(msgspec.Struct):
    format: Literal[1]
    changes: Overrides


@cache
def get_editable_schemas() -> dict[str, dict[str, Any]]:
    """Return the JSON Schema of each setting that has form metadata, keyed by "section.key"."""
    schemas = {
        f"{section}.{key}": msgspec.json.schema(field_type)
        for section, section_type in get_field_types(Settings).items()
        if is_section(section_type)
        for key, field_type in get_field_types(section_type).items()
    }
    return {key: schema for key, schema in schemas.items() if "advice" in schema}


def update_overrides(overrides: Overrides, values: Table, layers: ConfigLayers) -> Overrides:
    """Return `overrides` with the flat `values` applied. A value of None removes its override.

    The files are reloaded first, so that the new overrides also supersede file edits made since startup.
    """
    current_layers = layers
    with suppress(UsageError):
        current_layers = layers.reload() if layers.reload else layers
    file_values = FileValues(current_layers.files)
    updated = {key: override for key, override in overrides.items() if key not in values} | {
        key: SettingOverride(value, file_values.compute_fingerprint(key))
        for key, value in values.items()
        if value is not None
    }
    if values.get(BROKER_PASSWORD_KEY) is not None:
        endpoint = layers.get_broker_endpoint(updated)
        updated[BROKER_PASSWORD_KEY] = replace(updated[BROKER_PASSWORD_KEY], endpoint=endpoint)
    if values.get(CROP_KEY) is not None:
        updated[CROP_KEY] = replace(updated[CROP_KEY], orientation=layers.get_orientation(updated))
    return updated


def filter_active_overrides(saved: Overrides, layers: ConfigLayers) -> Overrides:
    """Return the `saved` overrides that no later file edit has superseded or made invalid.

    Raises UsageError if the settings are invalid with and without them.
    """
    overrides = _migrate_overrides({key: each for key, each in saved.items() if _is_valid(key, each)}, layers)
    file_values = FileValues(layers.files)
    active = {
        key: override
        for key, override in overrides.items()
        if file_values.is_overridden(key, override.file_fingerprint)
    }
    if (password := overrides.get(BROKER_PASSWORD_KEY)) and BROKER_PASSWORD_KEY not in active:
        # Only a new password for the same endpoint supersedes it.
        credential = layers.get_file_credential()
        if not (credential and credential.password and credential.endpoint == password.endpoint):
            fingerprint = file_values.compute_fingerprint(BROKER_PASSWORD_KEY)
            active[BROKER_PASSWORD_KEY] = replace(password, file_fingerprint=fingerprint)
    return _remove_conflicts(active, layers)


def read_active_overrides(state_directory: Path, layers: ConfigLayers) -> Overrides:
    """Return the active overrides, or {} if their file is missing or corrupt.

    This is for processes other than the daemon, which also repairs the file. Raises PermissionError, and
    as `filter_active_overrides` does.
    """
    try:
        saved = msgspec.json.decode((state_directory / OVERRIDES_FILE_NAME).read_bytes(), type=OverridesFile)
    except (FileNotFoundError, NotADirectoryError, ValueError, RecursionError, msgspec.DecodeError):
        return {}
    return filter_active_overrides(saved.changes, layers)


def resolve_with_required_overrides(
    layers: ConfigLayers, state_directories: Iterable[Path]
) -> ResolvedConfig:
    """Resolve `layers` with only the saved overrides that they need in order to be valid.

    A file may hold half of a setting, such as the password for a user that was entered in the web UI.
    """
    try:
        return layers.resolve()
    except UsageError as error:
        static_error = error
    for directory in state_directories:
        try:
            overrides = read_active_overrides(directory, layers)
        except PermissionError:
            hint = "if the page completes this setting, run this command with sudo"
            static_error = UsageError(f"{static_error}; {hint}", setting_keys=static_error.setting_keys)
        except UsageError:
            continue
        else:
            if overrides:
                return layers.resolve(_select_required_sections(overrides, layers))
    raise static_error


def _select_required_sections(overrides: Overrides, layers: ConfigLayers) -> Overrides:
    for section_keys in _group_by_section(overrides):
        if _can_resolve(remaining := _omit_keys(overrides, section_keys), layers):
            overrides = remaining
    return overrides


def _is_valid(key: str, override: SettingOverride) -> bool:
    try:
        validate_table(unflatten_settings({key: override.value}), Settings)
    except UsageError:
        return False
    return key in get_editable_schemas()


def _migrate_overrides(overrides: Overrides, layers: ConfigLayers) -> Overrides:
    """Give an earlier release's password its endpoint, and its camera URL the meaning that it had there."""
    migrated = overrides.copy()
    static_values = layers.get_static_values()
    if (password := overrides.get(BROKER_PASSWORD_KEY)) and not password.endpoint:
        values = get_override_values(
            {key: overrides[key] for key in BROKER_ENDPOINT_KEYS if key in overrides}
        )
        endpoint = BrokerEndpoint.from_values(static_values | values)
        migrated[BROKER_PASSWORD_KEY] = replace(password, endpoint=endpoint)
    if (
        (source := overrides.get("camera.source"))
        and (url := parse_camera_url(source.value))
        and url.is_ambiguous
    ):
        migrated["camera.source"] = replace(source, value=url.url)
    return migrated


def _remove_conflicts(overrides: Overrides, layers: ConfigLayers) -> Overrides:
    """Return `overrides` without the keys that conflict with `layers`. The password never conflicts."""
    keys = [key for key in overrides if key != BROKER_PASSWORD_KEY]
    candidates = [[], *([key] for key in keys), *_group_by_section(keys), keys]
    conflicts = next((each for each in candidates if _can_resolve(_omit_keys(overrides, each), layers)), [])
    remaining = _omit_keys(overrides, conflicts)
    layers.resolve(remaining)  # raises if no candidate has helped
    for group in [*_group_by_section(conflicts), *([key] for key in conflicts)]:
        if _can_resolve(restored := remaining | {key: overrides[key] for key in group}, layers):
            remaining = restored
    return remaining


def _group_by_section(keys: Collection[str]) -> list[list[str]]:
    sections = dict.fromkeys(key.partition(".")[0] for key in keys)
    return [[key for key in keys if key.startswith(f"{section}.")] for section in sections]


def _omit_keys(overrides: Overrides, keys: Collection[str]) -> Overrides:
    return {key: override for key, override in overrides.items() if key not in keys}


def _can_resolve(overrides: Overrides, layers: ConfigLayers) -> bool:
    try:
        layers.resolve(overrides)
    except UsageError:
        return False
    return True
