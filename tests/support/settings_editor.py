"""The settings as a start-up loads them, with the files and the state in one directory."""

from functools import partial

from emosense.appliance.config.loader import load_config
from emosense.appliance.config.runtime_overrides import resolve_with_required_overrides
from emosense.appliance.service.settings_manager import OverrideEditor
from emosense.appliance.storage.health import StorageHealth
from emosense.appliance.storage.override_store import OverrideStore
from tests.support.health_recorder import HealthRecorder


def load_with_required_overrides(directory, *set_options):
    resolve = partial(resolve_with_required_overrides, state_directories=[directory])
    return load_config(directory / "emosense.toml", set_options, resolve=resolve)


def open_editor(directory, toml_text=None, *set_options):
    """Return the daemon's editor, after replacing the settings file with any `toml_text`."""
    if toml_text is not None:
        (directory / "emosense.toml").write_text(toml_text)
    layers = load_with_required_overrides(directory, *set_options).layers
    return OverrideEditor(layers, OverrideStore(directory, StorageHealth(HealthRecorder())))
