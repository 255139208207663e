#!/usr/bin/env python3
"""Prepare an SD card so that the Raspberry Pi installs emosense by itself at its next boot.

Write Raspberry Pi OS Lite (64-bit) with Raspberry Pi Imager first.
"""

# This runs on the owner's computer, before anything is installed. So it imports only the standard library,
# and runs on Python 3.9, which macOS ships.
from __future__ import annotations

import argparse
import gzip
import io
import os
import re
import secrets
import shlex
import shutil
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parents[1]
LINKED_PACKAGES = ("appliance", "firmware", "models")  # emosense/ holds a symbolic link to each
SOURCE_DIRECTORIES = (*LINKED_PACKAGES, "emosense", "deploy", "docs")
SOURCE_FILES = ("setup.py", "setup.cfg", "pyproject.toml", "MANIFEST.in", "README.md", "LICENSE", "NOTICE")
CONFIG_TEMPLATE_PATH = "deploy/emosense-appliance/usr/share/emosense/emosense.toml"
INSTALL_DIRECTORY_NAME = "emosense-install"
STATE_IMAGE_BYTES = 64 << 20
FIRST_TRIXIE_RELEASE_DATE = "2025-10-01"
PASSWORD_ALPHABET = "abcdefghjkmnpqrstuvwxyz23456789"  # excludes visually ambiguous characters
REWRITE_REMEDY = "write Raspberry Pi OS Lite (64-bit) to the card with Raspberry Pi Imager 2 or later"

# cloud-init reads vendor-data besides Imager's user-data, caches it, and runs a boot hook at every boot.
# The unit is transient, so the root file system has nothing to corrupt or to clean up.
VENDOR_DATA = f"""\
#cloud-boothook
#!/bin/sh
# Written by emosense's prepare_card.py. It has no effect once the install has finished.
script=/boot/firmware/{INSTALL_DIRECTORY_NAME}/first_boot.py
exec systemd-run --quiet --no-block --unit=emosense-install --property=RequiresMountsFor=/boot/firmware \\
    --property=ConditionPathExists=$script --property=OOMPolicy=continue /usr/bin/python3 -Iu $script
"""


class CardError(Exception):
    """The card cannot be prepared. The message gives the cause and the remedy."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "boot_partition",
        metavar="BOOT_PARTITION",
        help="the card's drive named bootfs, such as E: or /Volumes/bootfs or /media/$USER/bootfs",
    )
    boot_partition = parse_drive(parser.parse_args().boot_partition)
    try:
        validate_boot_partition(boot_partition)
        write_install_files(boot_partition)
        print(format_instructions(boot_partition))
    except CardError as error:
        sys.exit(f"prepare_card: {error}")
    except OSError as error:
        sys.exit(f"prepare_card: {error}; check that the card is inserted and not write-protected")


def parse_drive(argument: str) -> Path:
    """Return the path for `argument`. On Windows, `E:` alone would mean that drive's current directory."""
    argument = argument.rstrip('"')  # cmd.exe passes "E:\" as E:"
    return Path(f"{argument}/" if re.fullmatch("[A-Za-z]:", argument) else argument)


def validate_boot_partition(boot_partition: Path) -> None:
    """Raise CardError unless `boot_partition` is that of 64-bit Raspberry Pi OS trixie."""

    def has_file(name: str) -> bool:
        return (boot_partition / name).is_file()

    if not boot_partition.is_dir():
        raise CardError(
            f"{boot_partition} is not a mounted drive; Imager ejects the card, so insert it again, "
            "and give the drive named bootfs"
        )
    if not all(map(has_file, ("cmdline.txt", "config.txt", "issue.txt"))):
        raise CardError(
            f"{boot_partition} is not a Raspberry Pi OS boot partition, which has cmdline.txt, config.txt "
            "and issue.txt; give the card's drive named bootfs"
        )
    # The 32-bit system has kernel8.img too.
    if not has_file("kernel8.img") or any(map(has_file, ("kernel.img", "kernel7.img", "kernel7l.img"))):
        raise CardError(f"{boot_partition} holds a 32-bit system; {REWRITE_REMEDY}")
    # issue.txt has a date but no release name. Bookworm is still released, but has no cloud-init.
    release_date = re.search(r"\d{4}-\d\d-\d\d", read_text(boot_partition / "issue.txt"))
    predates_trixie = release_date and release_date[0] < FIRST_TRIXIE_RELEASE_DATE
    if predates_trixie or not all(map(has_file, ("user-data", "meta-data"))):
        raise CardError(
            f"{boot_partition} does not hold trixie with cloud-init (user-data and meta-data); "
            f"{REWRITE_REMEDY}, not the Legacy edition"
        )
    vendor_data = read_text(boot_partition / "vendor-data")
    if vendor_data.strip() and "emosense's prepare_card.py" not in vendor_data:
        raise CardError(
            f"{boot_partition / 'vendor-data'} belongs to another program and would be replaced; "
            "move its contents into user-data, and delete it"
        )


def write_install_files(boot_partition: Path) -> None:
    """Write the source, the first-boot script and its hook. Existing settings and passwords are kept."""
    install_directory = boot_partition / INSTALL_DIRECTORY_NAME
    is_installed = (boot_partition / "emosense.state").exists()
    archive = build_source_archive()
    required_bytes = 2 * len(archive) + (0 if is_installed else STATE_IMAGE_BYTES)
    if shutil.disk_usage(boot_partition).free < required_bytes:
        raise CardError(f"{boot_partition} needs {required_bytes / 1e6:.0f} MB of free space")

    install_directory.mkdir(exist_ok=True)
    write_file(install_directory / "source.tar.gz", archive)
    if not is_installed:
        if not read_text(install_directory / "password").strip():
            write_file(install_directory / "password", f"{generate_password()}\n".encode())
        if not any(boot_partition.glob("emosense.toml*")):
            write_file(boot_partition / "emosense.toml", read_source_file(CHECKOUT / CONFIG_TEMPLATE_PATH))
    if not (boot_partition / "vendor-data").exists():
        disable_datasource_cache(boot_partition / "cmdline.txt")
    write_file(boot_partition / "vendor-data", VENDOR_DATA.encode())
    # Last, because its existence starts the install.
    write_file(install_directory / "first_boot.py", read_source_file(CHECKOUT / "deploy/first_boot.py"))


def disable_datasource_cache(cmdline_path: Path) -> None:
    """Make cloud-init read the new vendor-data on a card that has already booted.

    cloud-init uses its cached copy of the boot partition's files if the kernel command line has the instance
    id. meta-data has the same id, so without that argument none of Imager's settings is applied again.
    """
    cmdline = cmdline_path.read_bytes()
    has_booted = b"resize" not in cmdline.split()  # the first boot removes that argument
    new_cmdline = re.sub(rb"(?<= ds=nocloud);i=[^\s;]+", b"", cmdline)
    if has_booted and new_cmdline != cmdline:
        write_file(cmdline_path, new_cmdline)


def build_source_archive() -> bytes:
    """Return the checkout as a tar.gz file, which is the same from a clone or a zip, on any system.

    Windows and zip files lose symbolic links and execute bits, so both are recreated.
    """
    buffer = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=buffer, mode="wb", mtime=0) as stream,
        tarfile.open(fileobj=stream, mode="w") as archive,
    ):
        for name in sorted(path.relative_to(CHECKOUT).as_posix() for path in list_source_files()):
            contents = read_source_file(CHECKOUT / name)
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(contents), 0o755 if contents.startswith(b"#!") else 0o644
            archive.addfile(member, io.BytesIO(contents))
        for package in LINKED_PACKAGES:
            link = tarfile.TarInfo(f"emosense/{package}")
            link.type, link.linkname = tarfile.SYMTYPE, f"../{package}"
            archive.addfile(link)
    return buffer.getvalue()


def list_source_files() -> Iterator[Path]:
    """Yield the files that the installer needs, without build products and hidden files such as .env."""
    for name in (*SOURCE_FILES, *SOURCE_DIRECTORIES):
        if not (CHECKOUT / name).exists():
            raise CardError(f"{CHECKOUT / name} is missing; run this script in a complete clone or zip")
    yield from (CHECKOUT / name for name in SOURCE_FILES)
    links = {CHECKOUT / "emosense" / package for package in LINKED_PACKAGES}
    directories = [CHECKOUT / name for name in SOURCE_DIRECTORIES]
    while directories:
        for path in directories.pop().iterdir():
            if path in links or re.fullmatch(r"\..*|__pycache__|.*\.(so|pyd)", path.name):
                continue
            if path.is_dir():
                directories.append(path)
            else:
                yield path


def read_source_file(path: Path) -> bytes:
    """Return the contents, with LF line ends if they are text. Git on Windows checks out CRLF."""
    contents = path.read_bytes()
    return contents if b"\0" in contents else contents.replace(b"\r\n", b"\n")


def generate_password() -> str:
    return "-".join("".join(secrets.choice(PASSWORD_ALPHABET) for _ in range(4)) for _ in range(4))


def format_instructions(boot_partition: Path) -> str:
    """Return the next steps, the web UI's URL and the login, then any warnings."""
    text = (
        "The card is ready. Eject it, insert it in the Pi, and switch on.\n"
        "The Pi's green LED blinks until the install has finished. If it fails, read\n"
        "EMOSENSE-PROBLEM.txt on this drive.\n\n"
    )
    if (boot_partition / "emosense.state").exists() and (boot_partition / "EMOSENSE.txt").exists():
        info_text = read_text(boot_partition / "EMOSENSE.txt").rstrip()
        return f"{text}This card has emosense, which will be upgraded. Its login stays:\n\n{info_text}"

    warnings = []
    hostname = re.search(r"(?m)^hostname: *[\"']?([\w-]+)", read_text(boot_partition / "user-data"))
    if not hostname:
        warnings.append("Imager has set no host name on this card.")
    if not re.search(r"(?m)^ +wifis:", read_text(boot_partition / "network-config")):
        warnings.append("Imager has set no Wi-Fi on this card, so connect an Ethernet cable.")
    try:
        config = load_boot_config(boot_partition)
    except (ImportError, ValueError) as error:
        config = {}
        warnings.append(f"emosense.toml was not read ({error}). A login in it replaces the one above.")
    password = read_text(boot_partition / INSTALL_DIRECTORY_NAME / "password").strip()
    text += format_login(hostname[1] if hostname else "raspberrypi", password, config)
    return text + "".join(f"\n\nWarning: {warning}" for warning in warnings)


def load_boot_config(boot_partition: Path) -> dict[str, Any]:
    """Return the settings in emosense.toml. Raises ValueError if it is not plain UTF-8 TOML."""
    paths = sorted(boot_partition.glob("emosense.toml*"), key=lambda path: path.stat().st_mtime)
    text = paths[-1].read_text("utf-8-sig") if paths else ""
    if not re.search(r"(?m)^[^#\n]*=", text):
        return {}
    import tomllib  # requires Python 3.11, so it is imported only if the user has set a value

    config = tomllib.loads(text)
    if not all(isinstance(config.get(section, {}), dict) for section in ("web", "mqtt")):
        raise ValueError("web and mqtt must be tables")
    return config


def format_login(hostname: str, generated_password: str, config: dict[str, Any]) -> str:
    """Return the URL and the login that the Pi will write to EMOSENSE.txt, given the boot `config`."""
    web, mqtt, mdns_name = config.get("web", {}), config.get("mqtt", {}), f"{hostname}.local"
    local_hosts = ("localhost", "127.0.0.1", "::1", hostname.lower(), mdns_name.lower())
    has_local_broker = str(mqtt.get("host", "localhost")).lower() in local_hosts
    password = web.get("password") or (has_local_broker and mqtt.get("password")) or generated_password
    port = web.get("port") or 80
    text = f"Page:     http://{mdns_name}{'' if port == 80 else f':{port}'}/\n"
    text += f"User:     {web.get('user', 'emosense')}\nPassword: {password}"
    if not mqtt:
        command = ["mosquitto_sub", "-h", mdns_name, "-u", "emosense", "-P", str(password)]
        text += f"\n\nWatch the events:\n\n{shlex.join(command)} -t emosense/+/event"
    return text


def read_text(path: Path) -> str:
    """Return the text of `path`, or "" if it does not exist."""
    return path.read_text("utf-8-sig", errors="replace") if path.exists() else ""


def write_file(path: Path, contents: bytes) -> None:
    """Replace `path` once `contents` are on the card, so that a removed card has no partial file."""
    temporary_path = path.with_name(f".{path.name}.part")
    with temporary_path.open("wb") as file:
        file.write(contents)
        file.flush()
        os.fsync(file.fileno())
    temporary_path.replace(path)


if __name__ == "__main__":
    main()
