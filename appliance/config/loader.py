"""Loads settings. In ascending priority: defaults, files, runtime overrides, environment, command line."""

import codecs
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from emosense.appliance.config import Settings, boot_config
from emosense.appliance.config.credentials import (
    BROKER_PASSWORD_KEY,
    BrokerCredential,
    BrokerEndpoint,
    describe_withheld_password,
    select_credential,
)
from emosense.appliance.config.edit_order import Overrides, SettingOverride, get_override_values
from emosense.appliance.config.flatten import Table, flatten_settings, unflatten_settings
from emosense.appliance.config.smart_quotes import normalize_quotes
from emosense.common.errors import UsageError
from emosense.common.validation import (
    get_field_type,
    is_section,
    is_string_type,
    redact_input,
    validate_table,
)
from emosense.media.orientation import WHOLE_IMAGE, Orientation

SYSTEM_CONFIG_PATH = Path("/etc/emosense/emosense.toml")
SECRETS_FILE_NAME = "secrets.toml"
MAX_FILE_BYTES = 1 << 20
VARIABLE_PATTERN = re.compile(r"EMOSENSE_(\w+__\w+|ACTIONS)")
CROP_KEY = "camera.crop"
ORIENTATION_KEYS = ("camera.rotation", "camera.mirror")
# Both are public values of `origin`.
RUNTIME_OVERRIDE_ORIGIN = "the page"
APPLIANCE_DEFAULT_ORIGIN = "this card"


class ConfigLayer(NamedTuple):
    origin: str
    table: Table


class ResolvedConfig(NamedTuple):
    settings: Settings
    origins: dict[str, str]  # by "section.key"; keys that have their default value are omitted
    password_warning: str | None  # why a stored mqtt.password is not in `settings`


class ConfigLayers(NamedTuple):
    """Every layer except the runtime overrides, which can change while the daemon runs."""

    files: Sequence[ConfigLayer]
    fixed: Sequence[ConfigLayer] = ()  # the environment and the command line
    provisioning_state: boot_config.ProvisioningState | None = None  # only on an appliance install
    reload: Callable[[], "ConfigLayers"] | None = None  # returns the layers with the files read again

    def resolve(self, overrides: Overrides | None = None) -> ResolvedConfig:
        """Merge the layers with the runtime `overrides`, and validate the result. Raises UsageError.

        Of the stored broker passwords, the result holds only one that was set for its endpoint.
        """
        overrides = overrides or {}
        runtime_layer = _create_layer(RUNTIME_OVERRIDE_ORIGIN, get_override_values(overrides))
        _validate_layers([*self.files, runtime_layer, *self.fixed])
        endpoint = self.get_broker_endpoint(overrides)
        credentials = self._list_credentials(overrides)
        layers = [*map(_remove_password, [*self.files, runtime_layer, *self.fixed])]
        warning = describe_withheld_password(credentials, endpoint)
        if credential := select_credential(credentials, endpoint):
            layers.append(_create_layer(credential.origin, {BROKER_PASSWORD_KEY: credential.password}))
        if self.provisioning_state:
            defaults = self.provisioning_state.get_defaults(self.files, _flatten_layers(layers))
            # Below the fixed layers, where a 0 or an empty value is deliberate.
            layers.insert(len(self.files) + 1, ConfigLayer(APPLIANCE_DEFAULT_ORIGIN, defaults))
            if BROKER_PASSWORD_KEY in flatten_settings([defaults]):
                warning = None
                if credential and credential.origin not in (origin for origin, _ in self.fixed):
                    layers.pop()  # the empty password
        if (
            credential
            and credential.password
            and credential.origin == RUNTIME_OVERRIDE_ORIGIN
            and not _flatten_layers(layers).get("mqtt.user")
        ):
            layers.pop()
            warning = f"mqtt.password from {credential.origin} is not sent, because mqtt.user is empty"
        settings, origins = _merge_layers(layers)
        crop_override = overrides[CROP_KEY] if origins.get(CROP_KEY) == RUNTIME_OVERRIDE_ORIGIN else None
        return ResolvedConfig(self._orient_crop(settings, crop_override), origins, warning)

    def get_orientation(self, overrides: Overrides) -> tuple[Literal[0, 90, 180, 270], bool]:
        """Return `camera.rotation` and `camera.mirror` under `overrides`. Raises UsageError."""
        values = self._merge_values(overrides)
        camera = build_settings({key: values[key] for key in ORIENTATION_KEYS if key in values}).camera
        return camera.rotation, camera.mirror

    def _orient_crop(self, settings: Settings, override: SettingOverride | None) -> Settings:
        """Keep the crop on the same part of the scene if the orientation has changed since it was set."""
        if (camera := settings.camera).crop == WHOLE_IMAGE:
            return settings
        original = Orientation(*((override and override.orientation) or self.get_orientation({})))
        crop = original.transform_region(camera.crop, camera.orientation)
        return msgspec.structs.replace(settings, camera=msgspec.structs.replace(camera, crop=crop))

    def _merge_values(self, overrides: Overrides) -> Table:
        return _flatten_layers(self.files) | get_override_values(overrides) | _flatten_layers(self.fixed)

    def get_static_values(self) -> Table:
        """Return the flat values of the files and the fixed layers. They may be valid only with overrides."""
        _validate_layers([*self.files, *self.fixed])
        return _flatten_layers([*self.files, *self.fixed])

    def get_broker_endpoint(self, overrides: Overrides) -> BrokerEndpoint:
        return BrokerEndpoint.from_values(self._merge_values(overrides))

    def get_file_credential(self) -> BrokerCredential | None:
        endpoint = self.get_broker_endpoint({})
        if file_host := _flatten_layers(self.files).get("mqtt.host"):
            endpoint = msgspec.structs.replace(endpoint, host=file_host.lower())
        return _find_credential(self.files, endpoint)

    def get_fixed_credential(self) -> BrokerCredential | None:
        return _find_credential(self.fixed, self.get_broker_endpoint({}))

    def _list_credentials(self, overrides: Overrides) -> list[BrokerCredential]:
        """Return the stored broker passwords in ascending priority."""
        runtime_credential = None
        if (override := overrides.get(BROKER_PASSWORD_KEY)) and override.endpoint:
            runtime_credential = BrokerCredential(override.value, override.endpoint, RUNTIME_OVERRIDE_ORIGIN)
        return list(
            filter(None, [self.get_file_credential(), runtime_credential, self.get_fixed_credential()])
        )


class LoadedConfig(NamedTuple):
    settings: Settings
    origins: dict[str, str]  # by "section.key"; keys that have their default value are omitted
    password_warning: str | None
    unreadable_files: list[Path]  # the service's secrets file, if this user lacks read permission
    files: list[Path]  # every file that settings may have been read from, the main one first
    layers: ConfigLayers


def load_config(
    config_path: Path | None = None,
    overrides: Sequence[str] = (),
    model: str | None = None,
    resolve: Callable[[ConfigLayers], ResolvedConfig] = ConfigLayers.resolve,
) -> LoadedConfig:
    """Return the configuration. By default it has no runtime overrides; `runtime_overrides` reads those.

    The first arguments are the values of `--config`, `--set` (each "section.key=value") and `--model`.
    """
    main_path = config_path or SYSTEM_CONFIG_PATH
    secrets_path = main_path.with_name(SECRETS_FILE_NAME)
    has_unreadable_secrets = (
        not os.access(secrets_path, os.R_OK)
        and os.access(secrets_path, os.F_OK)
        and secrets_path.stat().st_size > 0  # the package installs an empty file
    )
    fixed = []
    for variable in list_setting_variables():
        key = variable.removeprefix("EMOSENSE_").lower().replace("__", ".")
        fixed.append(_parse_assignment(variable, f"{key}={os.environ[variable]}"))
    fixed += [_parse_assignment("--set", assignment) for assignment in overrides]
    if model is not None:
        fixed.append(ConfigLayer("--model", {"model": {"name": model}}))

    def read_layers() -> ConfigLayers:
        files = []
        if config_path or os.access(main_path, os.F_OK):
            files.append(ConfigLayer(str(main_path), read_config_file(main_path)))
        if os.access(secrets_path, os.R_OK):
            files.append(ConfigLayer(str(secrets_path), read_config_file(secrets_path)))
        if provisioning_state := None if config_path else boot_config.load_provisioning_state():
            files = [ConfigLayer(*layer) for layer in provisioning_state.merge_layers(files)]
        elif has_unreadable_secrets:  # they may hold a required web.password, so substitute a random one
            placeholder = {"web": {"password": os.urandom(16).hex()}}
            files.insert(0, ConfigLayer(f"{secrets_path} (not readable)", placeholder))
        return ConfigLayers(files, fixed, provisioning_state, read_layers)

    layers = read_layers()
    return LoadedConfig(
        *resolve(layers),
        unreadable_files=[secrets_path] if has_unreadable_secrets else [],
        files=[main_path, secrets_path, boot_config.PROVISIONING_STATE_PATH],
        layers=layers,
    )


def list_setting_variables() -> list[str]:
    """Return the names of the environment variables that hold a setting, such as EMOSENSE_MQTT__HOST."""
    return sorted(filter(VARIABLE_PATTERN.fullmatch, os.environ))


def build_settings(values: Mapping[str, Any]) -> Settings:
    """Return the defaults with only `values` applied, which are keyed by "section.key" or by section."""
    layers = [_create_layer("settings", {key: value}) for key, value in values.items()]
    _validate_layers(layers)
    return _merge_layers(layers)[0]


def _create_layer(origin: str, values: Table) -> ConfigLayer:
    return ConfigLayer(origin, unflatten_settings(values))


def _flatten_layers(layers: Iterable[ConfigLayer]) -> Table:
    return flatten_settings(table for _, table in layers)


def _find_credential(layers: Sequence[ConfigLayer], endpoint: BrokerEndpoint) -> BrokerCredential | None:
    for origin, table in reversed(layers):
        if (password := flatten_settings([table]).get(BROKER_PASSWORD_KEY)) is not None:
            return BrokerCredential(password, endpoint, origin)
    return None


def _remove_password(layer: ConfigLayer) -> ConfigLayer:
    origin, table = layer
    mqtt = {key: value for key, value in table.get("mqtt", {}).items() if key != "password"}
    return ConfigLayer(origin, table | {"mqtt": mqtt})


def _validate_layers(layers: Iterable[ConfigLayer]) -> None:
    """Validate each value by itself. Combinations are validated only after merging."""
    for origin, table in layers:
        try:
            validate_table(table, Settings)
        except UsageError as error:
            raise _add_origin(error, origin) from None


def _merge_layers(layers: Iterable[ConfigLayer]) -> tuple[Settings, dict[str, str]]:
    """Return the validated settings and each key's origin. A later value replaces an earlier one entirely."""
    merged: Table = {}
    origins: dict[str, str] = {}
    for origin, table in layers:
        for name, value in table.items():
            if isinstance(value, dict):
                merged.setdefault(name, {}).update(value)
                origins |= {f"{name}.{key}": origin for key in value}
            else:
                merged[name], origins[name] = value, origin
    try:
        return msgspec.convert(merged, Settings, strict=False), origins
    except msgspec.ValidationError as error:
        # Each value is valid by itself, so a `__post_init__` has rejected a combination and named its keys.
        cause = error.__cause__ or error
        raise UsageError(str(cause), setting_keys=getattr(cause, "setting_keys", ())) from None


def read_config_file(path: Path) -> Table:
    """Return the table in a TOML file. Accepts the BOMs, UTF-16 and smart quotes of Notepad and TextEdit."""
    try:
        with path.open("rb") as file:
            contents = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    if len(contents) > MAX_FILE_BYTES:
        raise UsageError(f"{path}: the size of a settings file must be at most {MAX_FILE_BYTES >> 20} MiB")
    if contents.startswith(b"{\\rtf"):
        raise UsageError(f"{path}: the file is rich text; save it as plain text")
    try:
        is_utf16 = contents.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return _parse_toml(contents.decode("utf-16" if is_utf16 else "utf-8-sig"))
    except UnicodeDecodeError as error:
        line_number = contents.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}: line {line_number} is not UTF-8; save the file as UTF-8") from None
    except (ValueError, RecursionError) as error:
        # tomllib has no error codes. An unquoted string causes one of these two messages.
        may_be_unquoted = str(error).startswith(("Invalid value", "Expected new"))
        hint = "; strings must be quoted" if may_be_unquoted else ""
        raise UsageError(f"{path}: not valid TOML: {error}{hint}") from None


def _parse_toml(text: str) -> Table:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return tomllib.loads(normalize_quotes(text))


def _parse_assignment(origin: str, assignment: str) -> ConfigLayer:
    """Return the layer for "section.key=value". The value is TOML, but a string needs no quotes."""
    name, separator, text = assignment.partition("=")
    section, _, key = name.strip().partition(".")
    try:
        field_type = get_field_type(Settings, section)
        if not separator or is_section(field_type) != bool(key):
            raise UsageError(
                f"expected section.key=value, such as mqtt.port=1883, got {redact_input(repr(name))}"
            )
        if key:
            field_type = get_field_type(field_type, key, f"{section}.")
    except UsageError as error:
        raise _add_origin(error, origin) from None
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        value = text
    if is_string_type(field_type) and not (isinstance(value, str) and text[-1:] in "\"'"):
        value = text
    return ConfigLayer(origin, {section: {key: value} if key else value})


def _add_origin(error: UsageError, origin: str) -> UsageError:
    return UsageError(f"{origin}: {error}", setting_keys=error.setting_keys)
