"""Provisions an appliance install. Runs as root before each daemon start and after each runtime override.

It applies the boot config, configures the local broker, and writes the URL and credentials to EMOSENSE.txt.
A file is written only if its contents change, so a normal boot does not write to the SD card.
"""

import secrets
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from emosense.appliance.config import Settings, boot_config, loader, runtime_overrides
from emosense.appliance.config.boot_config import Layers, ProvisioningState
from emosense.appliance.config.flatten import Table, flatten_settings
from emosense.appliance.diagnostics import startup_checks
from emosense.common import files
from emosense.common.errors import EmosenseError, UsageError
from emosense.firmware import board

INFO_FILE_PATH = boot_config.BOOT_CONFIG_PATH.with_name("EMOSENSE.txt")
ERROR_REPORT_PATH = boot_config.BOOT_CONFIG_PATH.with_name("EMOSENSE-PROBLEM.txt")
# deploy/prepare_card.py writes it, and prints it before the first boot. The install removes it.
INITIAL_PASSWORD_PATH = boot_config.BOOT_CONFIG_PATH.with_name("emosense-install") / "password"
MOTD_PATH = Path("/run/motd.d/emosense")
BROKER_DIRECTORY = Path("/run/emosense-broker")
HOSTNAME_PATH = Path("/etc/hostname")
PLACEHOLDER_HOSTNAME = "emosense-unnamed"  # as set in the OS image
PASSWORD_ALPHABET = "abcdefghjkmnpqrstuvwxyz23456789"  # excludes visually ambiguous characters


def main() -> None:
    errors = []
    try:
        files.remove_temporary_files(INFO_FILE_PATH.parent)
        if boot_config.get_hostname() == PLACEHOLDER_HOSTNAME:
            _assign_hostname()
    except (OSError, EmosenseError) as error:
        errors.append(f"The system could not be prepared.\n\n{error}")
    secrets_path = loader.SYSTEM_CONFIG_PATH.with_name(loader.SECRETS_FILE_NAME)
    try:
        state = _load_or_create_state()
        system_layers = [
            (str(path), loader.read_config_file(path))
            for path in (loader.SYSTEM_CONFIG_PATH, secrets_path)
            if path.exists()
        ]
        try:
            state = _import_boot_config(state, system_layers)
        except EmosenseError as error:
            state = state.apply_boot_config(state.boot_config, system_layers)
            _resolve_settings(state, system_layers)  # if this raises too, the error is in /etc
            file_name = boot_config.BOOT_CONFIG_PATH.name
            errors.append(f"{file_name} was not used. The last valid settings still apply.\n\n{error}")
        _write_if_changed(boot_config.PROVISIONING_STATE_PATH, msgspec.json.encode(state), 0o640)
        settings, origins = _resolve_settings(state, system_layers)
        try:
            _configure_broker(settings)
        except (OSError, LookupError, subprocess.CalledProcessError, EmosenseError) as error:
            errors.append(f"The local broker could not be set up.\n\n{error}")
        info_text = _format_info(settings, _list_redactions(settings, origins, dict(system_layers)))
        _write_if_changed(INFO_FILE_PATH, info_text.encode())
    except (OSError, EmosenseError) as error:
        errors.append(f"emosense could not be set up.\n\n{error}")
        info_text = ""
    _write_reports(info_text, errors)


def _assign_hostname() -> None:
    hostname = f"emosense-{(board.read_serial_number() or secrets.token_hex(4))[-8:]}"
    socket.sethostname(hostname)
    _write_if_changed(HOSTNAME_PATH, f"{hostname}\n".encode())


def _load_or_create_state() -> ProvisioningState:
    try:
        if state := boot_config.load_provisioning_state():
            return state
    except UsageError:
        quarantined_path = files.quarantine_file(boot_config.PROVISIONING_STATE_PATH)
        print(f"quarantined the corrupt provisioning state as {quarantined_path}", file=sys.stderr)
    with suppress(OSError, UnicodeError):
        if initial_password := INITIAL_PASSWORD_PATH.read_text("utf-8-sig").strip():
            return ProvisioningState(password=initial_password)
    groups = ("".join(secrets.choice(PASSWORD_ALPHABET) for _ in range(4)) for _ in range(4))
    return ProvisioningState(password="-".join(groups))


def _import_boot_config(state: ProvisioningState, system_layers: Layers) -> ProvisioningState:
    """Return `state` with the boot config file applied. Raises EmosenseError if that file is invalid."""
    # "Save as" in Notepad and TextEdit appends an extension, which the file manager then hides.
    paths = (Path(f"{boot_config.BOOT_CONFIG_PATH}{extension}") for extension in ("", ".txt", ".rtf"))
    newest_path = max(filter(Path.exists, paths), key=lambda path: path.stat().st_mtime, default=None)
    table = loader.read_config_file(newest_path) if newest_path else state.boot_config
    new_state = state.apply_boot_config(table, system_layers)
    if table != state.boot_config:
        settings, _ = _resolve_settings(new_state, system_layers)
        # A referenced file that fails to load would also prevent the daemon from starting.
        if table.keys() & {"model", "detector"}:
            startup_checks.check_model(settings)
        startup_checks.check_certificates(settings)
    return new_state


def _resolve_settings(state: ProvisioningState, system_layers: Layers) -> tuple[Settings, dict[str, str]]:
    """Return the settings that the daemon will use, including runtime overrides, and each key's origin."""
    file_layers = [loader.ConfigLayer(*layer) for layer in state.merge_layers(system_layers)]
    layers = loader.ConfigLayers(file_layers, provisioning_state=state)
    overrides = runtime_overrides.read_active_overrides(files.SERVICE_STATE_DIRECTORY, layers)
    settings, origins, _ = layers.resolve(overrides)
    boot_config.validate_local_broker(settings)
    return settings, origins


def _configure_broker(settings: Settings) -> None:
    """Write Mosquitto's config file if the broker is local, or else remove it, which disables the unit."""
    config_path, password_path = BROKER_DIRECTORY / "mosquitto.conf", BROKER_DIRECTORY / "passwords"
    if boot_config.is_local_broker(settings.mqtt.host):
        config_text = (
            f"listener {settings.mqtt.port}\nallow_anonymous false\npassword_file {password_path}\n"
            "max_packet_size 1000000\nmemory_limit 64000000\n"
        )
        needs_restart = _write_if_changed(config_path, config_text.encode())
        password_path.unlink(missing_ok=True)
        password_and_confirmation = f"{settings.mqtt.password}\n".encode() * 2
        command = ["mosquitto_passwd", "-c", str(password_path), settings.mqtt_username]
        subprocess.run(command, input=password_and_confirmation, stdout=subprocess.DEVNULL, check=True)
        shutil.chown(password_path, "mosquitto", "mosquitto")
    else:
        files.remove_file(config_path)
        needs_restart = True
    # A reload applies new credentials without disconnecting clients.
    verb = "restart" if needs_restart else "reload-or-restart"
    subprocess.run(["systemctl", "--no-block", verb, "mosquitto.service"], check=True)


def _list_redactions(
    settings: Settings, origins: dict[str, str], tables_by_path: dict[str, Table]
) -> dict[str, str]:
    """Return a placeholder for each private password, by value, since one key's default can be another's."""
    secrets_path = loader.SYSTEM_CONFIG_PATH.with_name(loader.SECRETS_FILE_NAME)
    secret_values = flatten_settings([tables_by_path.get(str(secrets_path), {})])
    redactions = {}
    if origins.get("mqtt.password") == loader.RUNTIME_OVERRIDE_ORIGIN and settings.mqtt.password:
        redactions[settings.mqtt.password] = "THE-PASSWORD-FROM-THE-PAGE"
    for password in filter(None, map(secret_values.get, ("web.password", "mqtt.password"))):
        redactions[password] = f"THE-PASSWORD-IN-{loader.SECRETS_FILE_NAME}"
    return redactions


def _format_info(settings: Settings, redactions: dict[str, str]) -> str:
    """Return the text of EMOSENSE.txt. It is world-readable, so passwords are replaced by `redactions`."""
    web, mqtt, mdns_name = settings.web, settings.mqtt, f"{boot_config.get_hostname()}.local"

    def redact_password(password: str) -> str:
        return redactions.get(password, password)

    url = f"http://{'localhost' if web.is_loopback else mdns_name}{'' if web.port == 80 else f':{web.port}'}/"
    text = f"emosense {settings.device.id}\n\nPage:     {url}\nUser:     {web.user}\n"
    text += f"Password: {redact_password(web.password)}\n\n"
    if mqtt.host:
        options = {
            "-h": mdns_name if boot_config.is_local_broker(mqtt.host) else mqtt.host,
            "-p": str(mqtt.port),
            "-u": settings.mqtt_username,
            "-P": redact_password(mqtt.password),
            "--cafile": mqtt.ca,
            "--capath": "/etc/ssl/certs" if mqtt.uses_tls and not mqtt.ca else "",
            "--cert": mqtt.certificate,
            "--key": mqtt.certificate and (mqtt.key or mqtt.certificate),
            "-t": f"{mqtt.prefix}/{settings.device.id}/event",
        }
        arguments = (argument for flag, value in options.items() if value for argument in (flag, value))
        text += f"Watch the events:\n\nmosquitto_sub {shlex.join(arguments)}\n\n"
    text += f"Settings: {boot_config.BOOT_CONFIG_PATH.name} on the boot partition\n"
    return text + "Trouble:  run `emosense doctor` on the Pi\n"


def _write_reports(info_text: str, errors: list[str]) -> None:
    """Write the login message, and write or remove the error report on the boot partition."""
    report = "".join(f"{error}\n\n" for error in errors)
    _write_if_changed(MOTD_PATH, f"\n{info_text}\n{report}".encode())
    if errors:
        print(report, file=sys.stderr)
        instruction = "Correct the error and reboot. This file is then deleted.\n"
        _write_if_changed(ERROR_REPORT_PATH, f"{report}{instruction}".encode())
    else:
        files.remove_file(ERROR_REPORT_PATH)


def _write_if_changed(path: Path, contents: bytes, mode: int = 0o644) -> bool:
    """Return whether `path` was written."""
    with suppress(OSError):  # the file is missing, or unreadable after a power loss
        if path.read_bytes() == contents:
            return False
    files.write_atomically(path, contents, mode)
    return True


if __name__ == "__main__":
    main()
