"""`emosense config`: validates the settings, and prints each with its origin."""

import json
import os
from collections.abc import Iterator
from typing import Any

import click
import msgspec

from emosense.appliance.batch.console import print_stderr
from emosense.appliance.cli.model_selection import find_calibrated_state_directory
from emosense.appliance.cli.options import add_config_options, apply_runtime_overrides
from emosense.appliance.config import Settings
from emosense.appliance.config.loader import LoadedConfig
from emosense.appliance.config.unused_settings import find_unused_settings
from emosense.appliance.diagnostics import startup_checks
from emosense.common.errors import UsageError
from emosense.common.files import get_state_directory
from emosense.common.validation import REDACTED, SECRET_KEYS, format_toml

ORIGIN_COMMENT_COLUMN = 40


@click.command("config")
@click.option("--json", "as_json", is_flag=True, help="Print the settings and their origins as JSON.")
@add_config_options
def command(config: LoadedConfig, as_json: bool) -> None:
    """Check the settings, and print them as TOML with the origin of each. Secrets are hidden."""
    config = apply_runtime_overrides(config)
    settings = config.settings
    startup_checks.check_model(settings)
    _check_actions(settings)
    for path in config.unreadable_files:
        print_stderr(f"{path} is skipped, because this user may not read it")
    for unused in find_unused_settings(settings):
        print_stderr(unused.message)
    if config.password_warning:
        print_stderr(config.password_warning)
    if not config.unreadable_files:
        startup_checks.check_certificates(settings)
    sections: dict[str, Any] = {
        name: _redact_secrets(section) if isinstance(section, dict) else list(map(_redact_secrets, section))
        for name, section in msgspec.to_builtins(settings).items()
    }
    sections["camera"]["source"] = settings.camera.parsed_source.name  # a URL without its credentials
    if as_json:
        click.echo(json.dumps(sections | {"origins": config.origins}, indent=2))
    else:
        click.echo("\n".join(_iter_toml_lines(sections, config.origins)).strip().encode(errors="replace"))


def _check_actions(settings: Settings) -> None:
    """Raise UsageError for an action that can never fire with the model and its user calibrations."""
    if not settings.actions:
        return
    from emosense.appliance.storage.calibration_store import CalibrationStore  # slow to import

    store = CalibrationStore(settings.model.name, find_calibrated_state_directory() or get_state_directory())
    model = store.build_model()
    for number, action in enumerate(settings.actions, 1):
        has_attributes = model.requirements.provides_attributes
        if conflict := action.find_model_conflict(model.labels, has_attributes=has_attributes):
            service_directory = get_state_directory(prefer_service=True)
            if service_directory.is_dir() and not os.access(service_directory, os.R_OK):
                conflict += "; for a label that was taught to the sensor, run this with sudo"
            raise UsageError(f"actions[{number}] can never fire: {conflict}")


def _redact_secrets(table: dict[str, Any]) -> dict[str, Any]:
    return {key: REDACTED if key in SECRET_KEYS and value else value for key, value in table.items()}


def _iter_toml_lines(sections: dict[str, Any], origins: dict[str, str]) -> Iterator[str]:
    for name, section in sections.items():
        is_array = isinstance(section, list)
        for table in section if is_array else [section]:
            yield f"\n[[{name}]]" if is_array else f"\n[{name}]"
            for key, value in table.items():
                origin = origins.get(name if is_array else f"{name}.{key}", "default")
                yield f"{key} = {format_toml(value)}".ljust(ORIGIN_COMMENT_COLUMN) + f" # {origin}"
