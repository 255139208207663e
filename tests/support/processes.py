"""Resource usage of processes, from Linux's /proc."""

import re
from pathlib import Path
from typing import NamedTuple


class ResourceUsage(NamedTuple):
    pss_mib: float  # shared pages are divided among the processes that map them
    rss_mib: float  # shared pages count in full
    anonymous_mib: float  # not file-backed, so a leak increases it
    thread_count: int
    descriptor_count: int


def get_process_tree(pid):
    """Return `pid` and the ids of its direct children."""
    children_files = Path(f"/proc/{pid}/task").glob("*/children")
    return [pid, *(int(child) for file in children_files for child in file.read_text().split())]


def measure_usage(*pids):
    """Return the usage summed over `pids`."""
    directories = [Path(f"/proc/{pid}") for pid in pids]
    rollups = "".join((directory / "smaps_rollup").read_text() for directory in directories)
    sizes_mib = [
        sum(map(int, re.findall(rf"^{key}: +(\d+)", rollups, re.M))) / 1024
        for key in ("Pss", "Rss", "Anonymous")
    ]
    counts = [
        sum(len(list((directory / name).iterdir())) for directory in directories) for name in ("task", "fd")
    ]
    return ResourceUsage(*sizes_mib, *counts)
