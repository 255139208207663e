"""The `emosense-camera` command: runs `emosense` for one of several named cameras on this machine.

The name determines the device id, the state directory with its control socket, and the web UI's port.
They and the camera's own settings are passed as environment variables, which override the shared settings.
"""

import fcntl
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

import click

from emosense.appliance.config import Settings, loader
from emosense.appliance.config.flatten import Table, flatten_settings
from emosense.common import files
from emosense.common.errors import EmosenseError, StorageError, UsageError
from emosense.common.validation import format_toml, validate_table

CONFIG_DIRECTORY = Path("/etc/emosense/cameras")
STATE_ROOT = Path("/var/lib/emosense-cameras")
PORT_FILE_NAME = "port"
PORTS = range(8081, 8181)


@click.command(context_settings={"allow_interspersed_args": False, "help_option_names": ["-h", "--help"]})
@click.argument("name", required=False)
@click.argument("arguments", metavar="[COMMAND]...", nargs=-1, type=click.UNPROCESSED)
def main(name: str | None, arguments: tuple[str, ...]) -> None:
    """Run an `emosense` COMMAND, such as `status` or `doctor`, for the camera NAME.

    Its settings are in /etc/emosense/cameras/NAME.toml. With no NAME, list each camera's web UI port.
    """
    try:
        if name is None:
            for camera_name, port in read_assigned_ports().items():
                click.echo(f"{camera_name}\t{port}")
            return
        environment = build_environment(name, is_daemon=arguments[:1] == ("run",))
    except EmosenseError as error:
        click.echo(f"emosense-camera: {error}", err=True)
        sys.exit(error.exit_code)
    os.execve(sys.executable, [sys.executable, "-sPm", "emosense", *arguments], environment)


def build_environment(name: str, *, is_daemon: bool) -> dict[str, str]:
    """Return this process's environment with the settings of the camera `name`. Existing variables win.

    With `is_daemon`, a camera that has no port is assigned one.
    """
    # A machine has one set of GPIO pins, which a camera gets only if its file says so.
    values: Table = {"device.id": name, "leds.mode": "off", "button.pin": 0}
    _validate_table({"device": {"id": name}}, "the camera's name")
    values |= _read_camera_values(name)
    variables = {
        f"EMOSENSE_{key.replace('.', '__').upper()}": format_toml(value) for key, value in values.items()
    }
    environment = variables | dict(os.environ)
    if "EMOSENSE_CAMERA__SOURCE" not in environment:
        raise UsageError(f"the camera {name!r} needs a camera.source in {CONFIG_DIRECTORY / name}.toml")
    configured_port = environment.get("EMOSENSE_WEB__PORT")
    if port := _assign_port(name, configured_port) if is_daemon else read_assigned_ports().get(name):
        environment.setdefault("EMOSENSE_WEB__PORT", port)
    return environment | dict.fromkeys(("STATE_DIRECTORY", "RUNTIME_DIRECTORY"), str(STATE_ROOT / name))


def read_assigned_ports() -> dict[str, str]:
    """Return the web UI port of each camera that has ever started, by name. A corrupt file is skipped."""
    ports = {}
    for path in sorted(STATE_ROOT.glob(f"*/{PORT_FILE_NAME}")):
        with suppress(OSError, ValueError):
            ports[path.parent.name] = str(int(path.read_text()))
    return ports


def _read_camera_values(name: str) -> Table:
    """Return the flat settings in the camera's file, which a container may omit."""
    path = CONFIG_DIRECTORY / f"{name}.toml"
    if not files.may_exist(path):
        return {}
    if not os.access(path, os.R_OK):
        raise UsageError(f"{path}: permission denied; run this with sudo")
    table = loader.read_config_file(path)
    _validate_table(table, str(path))
    return flatten_settings([table])


def _validate_table(table: Table, origin: str) -> None:
    try:
        validate_table(table, Settings)
    except UsageError as error:
        raise UsageError(f"{origin}: {error}") from None


def _assign_port(name: str, configured_port: str | None) -> str:
    """Record and return `configured_port`, or else the camera's previous port, or else the first free one."""
    try:
        descriptor = os.open(STATE_ROOT, os.O_RDONLY)
    except OSError as error:
        remedy = f"start the camera with `sudo systemctl enable --now emosense@{name}`"
        raise StorageError(f"{STATE_ROOT}: {error.strerror}; {remedy}") from error
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)  # all cameras start at once
        ports = read_assigned_ports()
        port = configured_port or ports.get(name) or _find_free_port(set(ports.values()))
        if port != ports.get(name):
            files.write_atomically(STATE_ROOT / name / PORT_FILE_NAME, f"{port}\n".encode(), 0o640)
        return port
    finally:
        os.close(descriptor)


def _find_free_port(assigned_ports: set[str]) -> str:
    for port in PORTS:
        if str(port) not in assigned_ports:
            with suppress(OSError), socket.socket() as probe:
                probe.bind(("", port))
                return str(port)
    raise UsageError(f"ports {PORTS[0]} to {PORTS[-1]} are all in use; set web.port in the camera's file")
