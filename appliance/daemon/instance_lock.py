"""Allows one daemon for each state directory. A second one would overwrite the saved events and zones."""

import fcntl
import os
import re
from contextlib import suppress
from pathlib import Path

from emosense.appliance.control.client import DaemonClient
from emosense.common.errors import EmosenseError

OWNER_QUERY_TIMEOUT_SECONDS = 10


class AlreadyRunningError(EmosenseError):
    remedy = "stop it first, or give this one its own directory with STATE_DIRECTORY=PATH"


def lock_state_directory(directory: Path) -> None:
    """Hold an flock on `directory` itself until the process exits, so that no file is written.

    Raises AlreadyRunningError if another process holds it.
    """
    try:
        directory.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(directory, os.O_RDONLY)
    except OSError:
        return  # every save will fail too, and be reported as a fault
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        owner = _describe_lock_owner(descriptor)
        message = f"{owner} already uses the state directory {directory}; {AlreadyRunningError.remedy}"
        raise AlreadyRunningError(message) from None


def _describe_lock_owner(descriptor: int) -> str:
    description = "another sensor"
    with suppress(EmosenseError):
        description = f"the sensor {DaemonClient(OWNER_QUERY_TIMEOUT_SECONDS).get('/api/state')['device']}"
    with suppress(OSError):
        inode = os.fstat(descriptor).st_ino
        if match := re.search(rf"FLOCK +\w+ +WRITE +(\d+) \w+:\w+:{inode} ", Path("/proc/locks").read_text()):
            description += f" (process {match[1]})"
    return description
