"""The options that select and override settings."""

import os
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click

from emosense.appliance.batch.console import print_stderr
from emosense.appliance.config import runtime_overrides
from emosense.appliance.config.loader import SYSTEM_CONFIG_PATH, LoadedConfig, load_config
from emosense.appliance.config.unused_settings import find_unused_settings
from emosense.common.files import get_state_directory

type CommandCallback = Callable[..., None]


def add_config_options(callback: CommandCallback) -> CommandCallback:
    """Add --config, --set and --model. `callback` receives the `LoadedConfig` as its first argument."""

    @click.option(
        "--config",
        "config_path",
        type=click.Path(path_type=Path, readable=False),
        metavar="FILE",
        help=f"Settings file, instead of {SYSTEM_CONFIG_PATH}.",
    )
    @click.option(
        "--set", "overrides", multiple=True, metavar="SECTION.KEY=VALUE", help="Change one setting."
    )
    @click.option("--model", metavar="NAME|FILE", help="A bundled model, or a model file.")
    @wraps(callback)
    def call_with_config(
        config_path: Path | None, overrides: tuple[str, ...], model: str | None, **options: Any
    ) -> None:
        is_system_config = config_path in (None, SYSTEM_CONFIG_PATH)
        directories = dict.fromkeys(
            [get_state_directory(prefer_service=is_system_config), get_state_directory()]
        )
        resolve = partial(runtime_overrides.resolve_with_required_overrides, state_directories=directories)
        callback(load_config(config_path, overrides, model, resolve), **options)

    return call_with_config


def add_batch_config_options(*used_prefixes: str) -> Callable[[CommandCallback], CommandCallback]:
    """Return `add_config_options` for a command that uses only the settings under `used_prefixes`.

    The command warns of any other key that --set gives, and of a used key that has no effect.
    """

    def decorate_callback(callback: CommandCallback) -> CommandCallback:
        @wraps(callback)
        def warn_and_call(config: LoadedConfig, **options: Any) -> None:
            for key, origin in config.origins.items():
                if origin == "--set" and not key.startswith(used_prefixes):
                    print_stderr(f"--set {key} has no effect on this command")
            for unused in find_unused_settings(config.settings):
                if unused.key.startswith(used_prefixes):
                    print_stderr(unused.message)
            callback(config, **options)

        return add_config_options(warn_and_call)

    return decorate_callback


def apply_runtime_overrides(config: LoadedConfig) -> LoadedConfig:
    """Return `config` with the overrides that the daemon has saved, or unchanged if they are unreadable.

    They are the system service's if `config` comes from the system file, and otherwise `emosense run`'s.
    """
    state_directory = get_state_directory(prefer_service=config.files[0] == SYSTEM_CONFIG_PATH)
    try:
        overrides = runtime_overrides.read_active_overrides(state_directory, config.layers)
    except PermissionError:
        path = state_directory / runtime_overrides.OVERRIDES_FILE_NAME
        if os.access(path, os.F_OK):
            print_stderr(f"{path}: permission denied; run this with sudo to include the web UI's changes")
        return config
    return config._replace(**config.layers.resolve(overrides)._asdict())
