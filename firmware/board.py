"""Reads hardware and kernel status. A function returns None if the machine does not provide its value."""

import ctypes
import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path

ROOT = Path("/")
LIBC = ctypes.CDLL(None)
UNDER_VOLTAGE = "under-voltage"
# Bits 0 to 3 of `vcgencmd get_throttled` are the current state; bits 16 to 19 are the same since boot.
THROTTLE_BITS = (UNDER_VOLTAGE, "frequency capped", "throttled", "temperature limit")
ARM_CPU_NAMES = {"0xd03": "Cortex-A53", "0xd08": "Cortex-A72", "0xd0b": "Cortex-A76"}
CLOCK_UNSYNCHRONIZED_MESSAGE = "not synchronised, so the times of events may be wrong"
CLOCK_REMEDY = (
    "run `sudo timedatectl set-ntp true`; with no internet, set NTP= in /etc/systemd/timesyncd.conf"
)
POWER_SUPPLY_REMEDY = "use the official power supply for this board, and a shorter or thicker USB cable"
TIME_ERROR = 5  # adjtimex(2): the clock is not synchronized
M_ARENA_MAX = -8  # mallopt(3): the maximum number of arenas
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # mallopt(3): the sizes at which memory returns to the kernel
TimexBuffer = ctypes.c_char * 512  # larger than struct timex on every architecture


def _read_system_file(relative_path: str) -> str | None:
    try:
        return (ROOT / relative_path).read_text().strip("\0\n ")
    except OSError:
        return None


def _read_cpuinfo(key: str) -> str | None:
    match = re.search(rf"^{key}\s*: (.+)$", _read_system_file("proc/cpuinfo") or "", re.MULTILINE)
    return match[1] if match else None


def read_model_name() -> str | None:
    """Return the board's model, such as "Raspberry Pi 4 Model B Rev 1.4"."""
    return _read_system_file("sys/firmware/devicetree/base/model")


def is_raspberry_pi() -> bool:
    return (read_model_name() or "").startswith("Raspberry Pi")


def read_serial_number() -> str | None:
    """Return the board's serial number, in hexadecimal."""
    return _read_system_file("sys/firmware/devicetree/base/serial-number") or _read_cpuinfo("Serial")


def read_cpu_name() -> str:
    return _read_cpuinfo("model name") or ARM_CPU_NAMES.get(
        _read_cpuinfo("CPU part") or "", platform.machine()
    )


def _read_process_stat(pid: str) -> list[str]:
    """Return the fields of proc_pid_stat(5) from the third onwards, or [] if the process has exited."""
    try:
        return (ROOT / f"proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return []


def list_child_pids() -> list[str]:
    """Return the PIDs of this process's children, such as the capture worker. Reads one file per process."""
    parent_field = [str(os.getpid())]
    return [
        path.name for path in ROOT.glob("proc/[0-9]*") if _read_process_stat(path.name)[1:2] == parent_field
    ]


def read_process_cpu_seconds(pid: int) -> float:
    """Return the CPU time of all threads of `pid`, or 0 if it has exited. Linux only."""
    try:
        return time.clock_gettime(~pid << 3 | 2)  # the clock id that clock_getcpuclockid(3) returns
    except OSError:
        return 0.0


def read_total_cpu_seconds(other_pids: Iterable[str]) -> float:
    """Return the CPU time of this process plus that of the `other_pids` that are still running."""
    return time.process_time() + sum(read_process_cpu_seconds(int(pid)) for pid in other_pids)


def read_pss_mib(pid: int) -> float:
    """Return the proportional set size of `pid`, or 0 if it is unavailable."""
    match = re.search(r"^Pss: +(\d+)", _read_system_file(f"proc/{pid}/smaps_rollup") or "", re.MULTILINE)
    return int(match[1]) / 1024 if match else 0.0


def list_csi_cameras() -> list[str]:
    """Return the CSI image sensors that were detected at boot, such as ["imx708"]."""
    names = (path.read_text() for path in ROOT.glob("sys/class/video4linux/v4l-subdev*/name"))
    return sorted(match[0] for name in names if (match := re.match(r"(imx|ov|arducam)\w+", name)))


def list_webcams() -> list[int]:
    """Return N for each /dev/videoN that is a standalone capture device, USB devices first.

    Platform devices are excluded: the CSI receiver, the codecs and the ISP also have such nodes.
    """
    webcams = []
    for node in ROOT.glob("sys/class/video4linux/video[0-9]*"):
        bus = (node / "device/subsystem").resolve().name
        # A webcam's second node provides only frame metadata.
        if bus != "platform" and _read_system_file(f"{node.relative_to(ROOT)}/index") == "0":
            webcams.append((bus != "usb", int(node.name.removeprefix("video"))))
    return [device_index for _, device_index in sorted(webcams)]


def is_camera_detection_enabled() -> bool | None:
    """Return whether a Raspberry Pi's config.txt loads a CSI camera driver."""
    if (config := _read_system_file("boot/firmware/config.txt")) is None:
        return None
    return bool(
        re.search(r"^\s*(camera_auto_detect=1|dtoverlay=(imx|ov[0-9]|arducam))", config, re.MULTILINE)
    )


def list_devices(pattern: str) -> list[Path]:
    """Return the sorted paths in /dev that match the glob `pattern`."""
    return sorted(ROOT.glob(f"dev/{pattern}"))


def read_cpu_temperature() -> float | None:
    """Return degrees Celsius."""
    millidegrees = _read_system_file("sys/class/thermal/thermal_zone0/temp")
    return int(millidegrees) / 1000 if millidegrees else None


def is_under_voltage() -> bool | None:
    """Return a Raspberry Pi's current under-voltage alarm from sysfs, without starting a subprocess."""
    for monitor in ROOT.glob("sys/class/hwmon/hwmon*"):
        directory = monitor.relative_to(ROOT)
        if _read_system_file(f"{directory}/name") == "rpi_volt":
            return _read_system_file(f"{directory}/in0_lcrit_alarm") == "1"
    return None


def read_throttling_causes() -> list[str] | None:
    """Return a Pi's throttling causes since boot, such as ["under-voltage", "throttled earlier"]."""
    try:
        process = subprocess.run(["vcgencmd", "get_throttled"], capture_output=True, check=True, timeout=5)
        flags = int(process.stdout.partition(b"=")[2], 16)
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    return [
        cause if flags >> bit & 1 else f"{cause} earlier"
        for bit, cause in enumerate(THROTTLE_BITS)
        if flags >> bit & 0x10001
    ]


def is_clock_synchronized() -> bool | None:
    """Return whether NTP has set the clock. A Pi has no battery, so its time is unreliable until then."""
    if sys.platform != "linux":
        return None
    state = LIBC.adjtimex(TimexBuffer())
    if state >= 0:
        return bool(state != TIME_ERROR)
    # The service's sandbox denies adjtimex, so fall back to the marker file of systemd-timesyncd.
    if (ROOT / "run/systemd/timesync/synchronized").exists():
        return True
    return False if (ROOT / "run/systemd/timesync").exists() else None


def release_free_memory() -> None:
    """Return freed heap memory to the kernel, which glibc otherwise retains in each thread's arena."""
    if malloc_trim := getattr(LIBC, "malloc_trim", None):
        malloc_trim(0)


def limit_malloc_arenas() -> None:
    """Make all threads use one glibc arena. Per-thread arenas fragment further with each thread restart."""
    if mallopt := getattr(LIBC, "mallopt", None):
        mallopt(M_ARENA_MAX, 1)


def retain_free_memory(size_bytes: int) -> None:
    """Make glibc keep up to `size_bytes` of freed memory, so that reusing it causes no page faults."""
    if mallopt := getattr(LIBC, "mallopt", None):
        mallopt(M_TRIM_THRESHOLD, size_bytes)
        mallopt(M_MMAP_THRESHOLD, size_bytes)
