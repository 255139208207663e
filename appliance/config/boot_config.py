"""The settings that an appliance install adds: the boot partition's config file and generated credentials.

The boot config and the files in /etc can set the same key. The last edit wins: see `edit_order`.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec

from emosense.appliance.config import Settings
from emosense.appliance.config.edit_order import FileValues
from emosense.appliance.config.flatten import Table, flatten_settings, unflatten_settings
from emosense.common.errors import UsageError

BOOT_CONFIG_PATH = Path("/boot/firmware/emosense.toml")
PROVISIONING_STATE_PATH = Path("/var/lib/emosense-card/record.json")
LOCAL_BROKER_USER = "emosense"

Layers = Sequence[tuple[str, Table]]  # (origin, table) pairs in ascending priority


class ProvisioningState(
    msgspec.Struct, frozen=True, rename={"boot_config": "boot", "overridden_fingerprints": "outranked"}
):
    password: str  # generated; the default where the user sets none
    boot_config: Table = {}  # the last valid contents of the boot config
    overridden_fingerprints: dict[str, str] = {}  # by key, of the /etc values that the boot config overrides
    version: Literal[1] = 1

    def apply_boot_config(self, boot_config: Table, system_layers: Layers) -> "ProvisioningState":
        """Return the state with `boot_config` applied.

        Each key that it changes overrides `system_layers` (the files in /etc) until they change that key.
        """
        old_values, new_values = flatten_settings([self.boot_config]), flatten_settings([boot_config])
        system_values = FileValues(system_layers)
        fingerprints = {
            key: system_values.compute_fingerprint(key)
            for key in system_values.defined_keys
            if key in new_values
            and (new_values[key] != old_values.get(key) or self._overrides_key(key, system_values))
        }
        return ProvisioningState(self.password, boot_config, fingerprints)

    def merge_layers(self, system_layers: Layers) -> Layers:
        """Return the boot config, then `system_layers`, then the boot config's values that override them."""
        system_values = FileValues(system_layers)
        overriding_values = {
            key: value
            for key, value in flatten_settings([self.boot_config]).items()
            if self._overrides_key(key, system_values)
        }
        origin = str(BOOT_CONFIG_PATH)
        return [(origin, self.boot_config), *system_layers, (origin, unflatten_settings(overriding_values))]

    def get_defaults(self, file_layers: Layers, merged_values: Table) -> Table:
        """Return the appliance's values, as a nested table, for the keys that are unset or empty.

        The flat `merged_values`, of all layers, can select another broker, but not the default password.
        """
        file_values = flatten_settings(table for _, table in file_layers)
        local_broker_password = file_values.get("mqtt.password") if _selects_local_broker(file_values) else ""
        password = file_values.get("web.password") or local_broker_password or self.password
        defaults = {"web.host": "0.0.0.0", "web.port": 80, "web.password": password}
        if _selects_local_broker(merged_values):
            defaults |= {"mqtt.user": LOCAL_BROKER_USER, "mqtt.password": password}
        return unflatten_settings(
            {key: value for key, value in defaults.items() if not merged_values.get(key)}
        )

    def _overrides_key(self, key: str, system_values: FileValues) -> bool:
        return system_values.is_overridden(key, self.overridden_fingerprints.get(key))


def load_provisioning_state() -> ProvisioningState | None:
    """Return the saved state, or None if this is no appliance install or this user cannot read it."""
    if not os.access(PROVISIONING_STATE_PATH, os.R_OK):
        return None
    try:
        return msgspec.json.decode(PROVISIONING_STATE_PATH.read_bytes(), type=ProvisioningState)
    except (OSError, msgspec.DecodeError) as error:
        raise UsageError(
            f"{PROVISIONING_STATE_PATH} is corrupt ({error}); `sudo systemctl restart emosense` recreates it"
        ) from None


def get_hostname() -> str:
    """Return the hostname without its domain."""
    return os.uname().nodename.partition(".")[0]


def is_local_broker(host: str) -> bool:
    """Return whether `host` is loopback or this machine's hostname.

    The hostname counts so that a fleet, including the device that hosts its broker, can share one config.
    """
    hostname = get_hostname().lower()
    return host.lower() in {"localhost", "127.0.0.1", "::1", hostname, f"{hostname}.local"}


def validate_local_broker(settings: Settings) -> None:
    """Raise UsageError if `settings` select the local broker with options that it cannot be given."""
    mqtt = settings.mqtt
    if not is_local_broker(mqtt.host):
        return
    if mqtt.uses_tls:
        raise UsageError(
            f"the local broker (mqtt.host = {mqtt.host!r}) has no TLS; set another host, or disable TLS",
            setting_keys=["mqtt.host"],
        )
    if mqtt.port == settings.web.port:
        raise UsageError(
            f"mqtt.port and web.port are both {mqtt.port}; they must differ",
            setting_keys=["mqtt.port", "web.port"],
        )
    if ":" in mqtt.user or mqtt.user.startswith("-") or not (mqtt.user + mqtt.password).isprintable():
        raise UsageError(
            "the local broker requires printable credentials, and no : or leading - in mqtt.user",
            setting_keys=["mqtt.user"],
        )


def _selects_local_broker(values: Table) -> bool:
    return is_local_broker(str(values.get("mqtt.host", "localhost")))
