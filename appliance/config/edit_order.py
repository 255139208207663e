"""Last-edit-wins between the config files and another source of settings, without timestamps.

A Raspberry Pi has no real-time clock, so modification times cannot order two edits of one key. Instead, an
edit in the other source (the boot config or the web UI) stores a fingerprint of the file value that it
overrides. It is the last edit for as long as the files hold that value.
"""

import hashlib
from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from emosense.appliance.config.credentials import BrokerEndpoint
from emosense.appliance.config.flatten import Table, flatten_settings


class SettingOverride(
    msgspec.Struct, frozen=True, omit_defaults=True, rename={"file_fingerprint": "replaced"}
):
    """An edit from the web UI or Home Assistant."""

    value: Any
    file_fingerprint: str  # of the config files' value when the override was created
    endpoint: BrokerEndpoint | None = None  # for mqtt.password: the only endpoint that may receive it
    # For camera.crop: the rotation and the mirror of the image on which it was drawn.
    orientation: tuple[Literal[0, 90, 180, 270], bool] | None = None


Overrides = dict[str, SettingOverride]  # by "section.key"


def get_override_values(overrides: Overrides) -> Table:
    return {key: override.value for key, override in overrides.items()}


class FileValues:
    """The current values of the config files. `layers` are (origin, table) pairs in ascending priority."""

    def __init__(self, layers: Iterable[tuple[str, Table]]) -> None:
        self._values = flatten_settings(table for _, table in layers)

    @property
    def defined_keys(self) -> list[str]:
        return list(self._values)

    def compute_fingerprint(self, key: str) -> str:
        """Return the hash to store with an edit of `key`. The value may be a secret, so it is not stored."""
        return hashlib.sha256(repr(self._values.get(key)).encode()).hexdigest()

    def is_overridden(self, key: str, fingerprint: str | None) -> bool:
        """Return whether the edit that stored `fingerprint` (None: no edit) is the last edit of `key`."""
        return fingerprint == self.compute_fingerprint(key)
