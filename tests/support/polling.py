"""Polling with timeouts that are long enough for a loaded machine, and loopback port helpers."""

import secrets
import socket
import time
from contextlib import suppress

POLL_INTERVAL_SECONDS = 0.03
# Below Linux's ephemeral range. A reconnecting client that is assigned a stopped server's port connects
# to itself, and the server then cannot bind that port for a minute.
SERVER_PORTS = range(20000, 32768)


def wait_until(condition, timeout_seconds=60, describe=lambda: ""):
    """Return the first truthy value of `condition()`. On timeout, fail with the text of `describe()`."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition still false after {timeout_seconds} s\n{describe()}"
        time.sleep(POLL_INTERVAL_SECONDS)
    return value


def find_free_port():
    for _ in range(100):
        port = secrets.choice(SERVER_PORTS)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError(f"found no free loopback port in {SERVER_PORTS}")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
