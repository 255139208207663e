"""systemd integration: readiness, status, the watchdog and the journal."""

import faulthandler
import logging
import os
import socket
import sys
import time
from contextlib import suppress

try:
    from systemd import journal
except ImportError:  # systemd-python needs libsystemd to build, so it is optional except on the Pi
    journal = None

NOTIFY_TIMEOUT_SECONDS = 5
MAX_MESSAGE_CHARACTERS = 1000  # systemd drops a message of over 4,096 bytes


def configure_logging() -> None:
    handler: logging.Handler
    if journal and _is_stderr_journal():
        handler = journal.JournalHandler(SYSLOG_IDENTIFIER="emosense")
        handler.setFormatter(logging.Formatter())
    else:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("emosense").setLevel(logging.INFO)


def _is_stderr_journal() -> bool:
    """JOURNAL_STREAM must match stderr, because a desktop terminal inherits the variable too."""
    stderr_stat = os.fstat(sys.stderr.fileno())
    return os.environ.get("JOURNAL_STREAM") == f"{stderr_stat.st_dev}:{stderr_stat.st_ino}"


class SystemdNotifier:
    """An sd_notify client. It removes its environment variables, so that no child process inherits them."""

    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        timeout_microseconds = os.environ.pop("WATCHDOG_USEC", "")
        is_own_watchdog = os.environ.pop("WATCHDOG_PID", "") in ("", str(os.getpid()))
        is_enabled = is_own_watchdog and timeout_microseconds.isdecimal()
        self._watchdog_timeout_seconds = int(timeout_microseconds) / 1e6 if is_enabled else 0.0
        self._next_ping_at = 0.0

    def send_message(self, message: str) -> None:
        """Like sd_notify, this blocks while systemd's queue is full, as it can be during boot."""
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
                connection.settimeout(NOTIFY_TIMEOUT_SECONDS)
                connection.connect(self._address)
                connection.send(message[:MAX_MESSAGE_CHARACTERS].encode())

    def ping_watchdog(self) -> None:
        """Only the frame loop calls this, so the daemon is restarted exactly when that loop hangs."""
        if not self._watchdog_timeout_seconds or (now := time.monotonic()) < self._next_ping_at:
            return
        self._next_ping_at = now + self._watchdog_timeout_seconds / 4
        if self._address:
            self.send_message("WATCHDOG=1")
        else:  # a container engine restarts only a process that exits
            faulthandler.dump_traceback_later(self._watchdog_timeout_seconds, exit=True)
