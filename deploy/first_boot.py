"""Runs install.sh unattended, as root, at each boot until it succeeds.

prepare_card.py copies this file to the boot partition, beside the source archive. It runs before emosense
is installed, so it imports only the standard library.
"""

import email.utils
import http.client
import os
import re
import shutil
import subprocess
import sys
import tarfile
import time
import urllib.error
import urllib.request
import zlib
from collections import deque
from contextlib import suppress
from pathlib import Path

INSTALL_DIRECTORY = Path("/boot/firmware/emosense-install")
ERROR_REPORT_PATH = Path("/boot/firmware/EMOSENSE-PROBLEM.txt")
SOURCE_DIRECTORY = Path("/usr/local/src/emosense")
LED_DIRECTORY = Path("/sys/class/leds/ACT")
CLOCK_SYNCHRONIZED_PATH = Path("/run/systemd/timesync/synchronized")
PACKAGE_ARCHIVE_URL = "http://deb.debian.org/debian/"
# Imager's user-data makes cloud-init run apt. With no user set, its last stage never starts.
WAIT_FOR_CLOUD_INIT_COMMAND = ("timeout", "900", "cloud-init", "status", "--wait")
RESTART_NTP_COMMAND = ("systemctl", "try-restart", "systemd-timesyncd.service")

POLL_INTERVAL_SECONDS = 5.0
NETWORK_REPORT_DELAY_SECONDS = 120.0
CLOCK_TIMEOUT_SECONDS = 120.0
RETRY_DELAYS_SECONDS = (60.0, 300.0, 1800.0)
REPORTED_LINE_COUNT = 40

# (on, off) in milliseconds. None is a group of flashes, with which the Pi's firmware reports boot errors.
WAITING_BLINK = (100, 2900)
STEP_BLINKS = {"1": (500, 1500), "2": (1000, 1000), "3": (1800, 200)}  # by install.sh's step number
FAILURE_BLINK = (100, 100)

NO_NETWORK_REPORT = f"""\
emosense is not installed yet: the Pi cannot reach the internet ({PACKAGE_ARCHIVE_URL}).

Connect an Ethernet cable, or check the Wi-Fi name, password and country that you gave Imager.
A Zero 2 W or a Pi 3 B sees only 2.4 GHz networks. To change the Wi-Fi settings, write the card
and run prepare_card.py again. The install continues by itself once the Pi is online.
"""


class InstallError(Exception):
    """One install attempt failed. The message is for the owner."""


class ActivityLed:
    """The board's green LED, blinked by the kernel's timer trigger. A missing LED is ignored."""

    def __init__(self) -> None:
        self._original_trigger = "none"
        with suppress(OSError):
            if match := re.search(r"\[(\S+)]", (LED_DIRECTORY / "trigger").read_text()):
                self._original_trigger = match[1]

    def start_blinking(self, on_and_off_ms: tuple[int, int]) -> None:
        self._write_attributes(trigger="timer", delay_on=on_and_off_ms[0], delay_off=on_and_off_ms[1])

    def restore_trigger(self) -> None:
        self._write_attributes(trigger=self._original_trigger)

    def _write_attributes(self, **values: object) -> None:
        with suppress(OSError):
            for name, value in values.items():
                (LED_DIRECTORY / name).write_text(str(value))


def main() -> int:
    """Return the exit status. After a failure the LED keeps blinking, and the next boot tries again."""
    led = ActivityLed()
    for retry_delay_seconds in (*RETRY_DELAYS_SECONDS, None):
        try:
            attempt_install(led)
        except (InstallError, OSError) as error:
            led.start_blinking(FAILURE_BLINK)
            write_error_report(
                "emosense could not be installed. The Pi tries again by itself, and at each boot.\n"
                f"This file is deleted when it succeeds.\n\n{error}\n"
            )
            if retry_delay_seconds is not None:
                time.sleep(retry_delay_seconds)
        else:
            os.sync()  # the install must be on the card before its trigger is removed
            (INSTALL_DIRECTORY / "first_boot.py").unlink()
            shutil.rmtree(INSTALL_DIRECTORY)
            os.sync()
            led.restore_trigger()
            print("emosense is installed")
            return 0
    return 1


def attempt_install(led: ActivityLed) -> None:
    led.start_blinking(WAITING_BLINK)
    wait_for_network()
    wait_for_clock()
    print("waiting for cloud-init")
    subprocess.run(WAIT_FOR_CLOUD_INIT_COMMAND, stdout=subprocess.DEVNULL, check=False)
    extract_source()
    os.sync()  # cloud-init applies Imager's settings only once, so a power cut must not lose them
    run_installer(led)


def fetch_archive_headers() -> http.client.HTTPMessage | None:
    """Return the response headers of PACKAGE_ARCHIVE_URL, or None if it does not respond."""
    request = urllib.request.Request(PACKAGE_ARCHIVE_URL, method="HEAD")
    try:
        response = urllib.request.urlopen(request, timeout=20)
    except urllib.error.HTTPError as error:
        response = error
    except (OSError, http.client.HTTPException):
        return None
    with response:
        headers: http.client.HTTPMessage = response.headers
        return headers


def wait_for_network() -> None:
    """Block until the package archive responds. A long wait is reported on the boot partition."""
    print("waiting for the network")
    report_time = time.monotonic() + NETWORK_REPORT_DELAY_SECONDS
    while fetch_archive_headers() is None:
        if time.monotonic() >= report_time and not has_error_report(NO_NETWORK_REPORT):
            write_error_report(NO_NETWORK_REPORT)
        time.sleep(POLL_INTERVAL_SECONDS)
    if has_error_report(NO_NETWORK_REPORT):
        ERROR_REPORT_PATH.unlink()


def wait_for_clock() -> None:
    """Block until NTP has set the clock. A Pi boots in the past, where signatures are not valid yet.

    If the network blocks NTP, advance the clock to the package archive's time.
    """
    print("waiting for the clock")
    if not CLOCK_SYNCHRONIZED_PATH.exists():
        # Its retry interval doubles while there is no network, up to half an hour.
        subprocess.run(RESTART_NTP_COMMAND, check=False)
    deadline = time.monotonic() + CLOCK_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        if CLOCK_SYNCHRONIZED_PATH.exists():
            return
        time.sleep(POLL_INTERVAL_SECONDS)
    headers = fetch_archive_headers()
    date = email.utils.parsedate_tz(headers["Date"]) if headers else None
    if date and (server_time := email.utils.mktime_tz(date)) > time.time():
        print("NTP does not respond; setting the clock from the package archive")
        time.clock_settime(time.CLOCK_REALTIME, server_time)


def extract_source() -> None:
    archive_path = INSTALL_DIRECTORY / "source.tar.gz"
    shutil.rmtree(SOURCE_DIRECTORY, ignore_errors=True)
    try:
        with tarfile.open(archive_path, "r:gz") as archive:
            # The archive's timestamps are 0, which is earlier than a wheel can store.
            archive.extractall(SOURCE_DIRECTORY, filter=set_current_mtime)
            while archive.fileobj.read(1 << 16):  # gzip verifies its checksum at the end
                pass
    except (tarfile.TarError, zlib.error, EOFError, OSError) as error:
        raise InstallError(
            f"{archive_path} cannot be extracted: {error}\n"
            "Run prepare_card.py again, and eject the card before you remove it."
        ) from error


def set_current_mtime(member: tarfile.TarInfo, destination: str) -> tarfile.TarInfo:
    return tarfile.data_filter(member, destination).replace(mtime=time.time())


def run_installer(led: ActivityLed) -> None:
    """Run install.sh, and show its step on `led`. Raises InstallError with its last lines if it fails."""
    last_lines: deque[str] = deque(maxlen=REPORTED_LINE_COUNT)
    with subprocess.Popen(
        [SOURCE_DIRECTORY / "deploy/install.sh", "--full"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as installer:
        for line in installer.stdout or ():
            if step := re.match(r"== ([123]) of 3", line):
                led.start_blinking(STEP_BLINKS[step[1]])
            if not line.startswith(("Password:", "mosquitto_sub")):  # the journal must not hold the login
                print(line, end="")
                last_lines.append(line)
    if installer.returncode:
        output = "".join(last_lines)
        raise InstallError(f"The installer exited with status {installer.returncode}:\n\n{output}")


def has_error_report(text: str) -> bool:
    with suppress(OSError):
        return ERROR_REPORT_PATH.read_bytes() == text.encode()
    return False


def write_error_report(text: str) -> None:
    """Write `text` to the journal and, if it is writable, to the boot partition."""
    print(text)
    with suppress(OSError):
        ERROR_REPORT_PATH.write_bytes(text.encode())
        os.sync()


if __name__ == "__main__":
    sys.exit(main())
