"""Changes settings at run time, for the web UI and Home Assistant: validate, save, then apply."""

import logging
from collections.abc import Callable

import msgspec

from emosense.appliance.config import Settings
from emosense.appliance.config.boot_config import validate_local_broker
from emosense.appliance.config.camera_login import LOGIN_FIELD_TYPES, SOURCE_KEY, merge_camera_fields
from emosense.appliance.config.credentials import BROKER_ENDPOINT_KEYS, BROKER_PASSWORD_KEY
from emosense.appliance.config.edit_order import Overrides
from emosense.appliance.config.flatten import Table, flatten_settings
from emosense.appliance.config.loader import ConfigLayers
from emosense.appliance.config.runtime_overrides import filter_active_overrides, update_overrides
from emosense.appliance.pipeline.results import FrameResult
from emosense.appliance.service.command_queue import CommandQueue
from emosense.appliance.service.settings_snapshot import SettingsSnapshot
from emosense.appliance.service.settings_validation import (
    SensorLimits,
    has_same_frame_size,
    parse_request,
    validate_change,
)
from emosense.appliance.service.snapshot import SnapshotGetter
from emosense.appliance.service.worker import Worker
from emosense.appliance.storage.override_store import OverrideStore
from emosense.media.orientation import Orientation

log = logging.getLogger(__name__)


class OverrideEditor:
    """Owns the runtime overrides. After construction, worker only, which serializes concurrent changes."""

    def __init__(self, layers: ConfigLayers, store: OverrideStore) -> None:
        self._layers, self._store = layers, store
        self._static_values = flatten_settings([msgspec.to_builtins(Settings())]) | layers.get_static_values()
        self._file_orientation = Orientation(*layers.get_orientation({}))
        saved = store.load()
        self._overrides = filter_active_overrides(saved, layers)
        self.config = self._resolve_config(self._overrides, revision=0)
        for key in sorted(saved.keys() - self._overrides.keys()):
            log.warning("%s from the page is dropped: the other settings replace it or conflict with it", key)
        if self.config.password_warning:
            log.warning("%s", self.config.password_warning)
        if self._overrides != saved:  # otherwise reverting the settings file would revive a superseded one
            store.prune_overrides(self._overrides)

    def change_settings(self, table: Table, limits: SensorLimits | None = None) -> SettingsSnapshot:
        """Validate and save `table`, values by section, and return the new settings. None resets a value.

        Raises UsageError, ForbiddenError or StorageError, without changing them.
        """
        settings = self.config.settings
        values = merge_camera_fields(parse_request(table, self.config), settings.camera.source)
        overrides = update_overrides(self._overrides, values, self._layers)
        config = self._resolve_config(overrides, self.config.revision + 1)
        validate_change(settings, config.settings, values, limits or SensorLimits())
        if self._layers.provisioning_state:
            validate_local_broker(config.settings)
        self._store.save(overrides)
        if config.password_warning not in (None, self.config.password_warning):
            log.warning("%s", config.password_warning)
        self._overrides, self.config = overrides, config
        return config

    def _resolve_config(self, overrides: Overrides, revision: int) -> SettingsSnapshot:
        settings, origins, password_warning = self._layers.resolve(overrides)
        reset_values = {key: self._static_values[key] for key in overrides}
        locked_keys = self._find_locked_keys(overrides)
        return SettingsSnapshot(
            settings, revision, origins, locked_keys, self._file_orientation, reset_values, password_warning
        )

    def _find_locked_keys(self, overrides: Overrides) -> dict[str, str]:
        locked_keys = {
            key: origin for origin, table in self._layers.fixed for key in flatten_settings([table])
        }
        if SOURCE_KEY in locked_keys:
            locked_keys |= dict.fromkeys(LOGIN_FIELD_TYPES, locked_keys[SOURCE_KEY])
        if credential := self._layers.get_fixed_credential():
            if credential.endpoint != self._layers.get_broker_endpoint(overrides):
                del locked_keys[BROKER_PASSWORD_KEY]  # it was set for another broker
            elif credential.password:  # whoever fixes a password has also chosen its broker
                origin = f"the password from {credential.origin}"
                locked_keys = dict.fromkeys(BROKER_ENDPOINT_KEYS, origin) | locked_keys
        return locked_keys


class SettingsManager:
    """Changes settings from other threads. `apply_config` is called on the frame loop."""

    def __init__(
        self,
        editor: OverrideEditor,
        apply_config: Callable[[SettingsSnapshot], None],
        get_snapshot: SnapshotGetter,
        commands: CommandQueue,
        worker: Worker,
    ) -> None:
        self._editor, self._apply_config = editor, apply_config
        self._get_snapshot, self._commands, self._worker = get_snapshot, commands, worker
        # The latest frame's size, with the settings that it was captured under.
        self._latest_frame: tuple[tuple[int, int], Settings] | None = None

    def handle_frame(self, result: FrameResult, _captured_at: float) -> None:
        """Record the frame's size. Frame loop only."""
        self._latest_frame = (result.image.width, result.image.height), self._get_snapshot().settings

    def change_settings(self, table: Table) -> None:
        """Block until `table` is saved and applied. Raises as `OverrideEditor.change_settings` does."""
        self._worker.call_and_publish(self._save_and_apply, table)
        self._worker.call(lambda: None)  # applying may have queued a job, such as erasing the totals

    def _save_and_apply(self, table: Table) -> None:
        frame_size = None
        if (frame := self._latest_frame) and has_same_frame_size(frame[1], self._editor.config.settings):
            frame_size = frame[0]
        config = self._editor.change_settings(
            table, SensorLimits(self._get_snapshot().model.labels, frame_size)
        )
        # Posted by the worker, so that concurrent changes are applied in the order in which they were saved.
        self._commands.post(self._apply_config, config)
