"""The path of the control socket, shared by the daemon and its clients."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from emosense.common.files import get_state_directory

SOCKET_NAME = "control.sock"
MAX_SOCKET_ADDRESS_BYTES = 103
SERVICE_SOCKET_PATH = Path("/run/emosense") / SOCKET_NAME


def get_socket_path() -> Path:
    """Return the path on which a daemon started with the current environment listens."""
    return Path(os.environ.get("RUNTIME_DIRECTORY") or get_state_directory()) / SOCKET_NAME


@contextmanager
def open_socket_address(path: Path) -> Iterator[str]:
    """Yield an AF_UNIX address for `path`. If `path` is too long, it goes through a directory descriptor."""
    if len(bytes(path)) <= MAX_SOCKET_ADDRESS_BYTES:
        yield str(path)
        return
    directory_fd = os.open(path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{directory_fd}/{path.name}"
    finally:
        os.close(directory_fd)


def connect_socket(path: Path, timeout: float) -> socket.socket | None:
    """Return a socket connected to `path` with `timeout` in seconds, or None if no daemon listens there."""
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(timeout)
    try:
        with open_socket_address(path) as address:
            connection.connect(address)
    except OSError as error:
        connection.close()
        if isinstance(error, FileNotFoundError | ConnectionRefusedError):
            return None
        raise
    return connection
