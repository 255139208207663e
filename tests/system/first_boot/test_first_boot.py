"""A card from Imager and prepare_card.py boots to a sensor, under real cloud-init. Run as root."""

import json
import os
import re
import shlex
import shutil
import socket
import struct
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest

from tests.support.imager_card import write_imager_card
from tests.system.first_boot.machines import Container, EmulatedBoard, run_command

pytestmark = pytest.mark.timeout(0)  # each stage has its own timeout

CHECKOUT = Path(__file__).parents[3]
NTP_EPOCH_OFFSET_SECONDS = 2_208_988_800


@pytest.fixture
def work_directory():
    """Not under /tmp, which may be in memory."""
    with tempfile.TemporaryDirectory(prefix="emosense-first-boot-", dir="/var/tmp") as directory:
        yield Path(directory)
        for console_path in Path(directory).glob("console.log"):
            print(console_path.read_text(errors="replace")[-3000:])


@pytest.fixture
def time_server():
    """An SNTP server on loopback, which QEMU's guest reaches as 10.0.2.2."""

    def serve_requests():
        while (received := server.recvfrom(1024))[0]:
            request, address = received
            now = struct.pack("!Q", int((time.time() + NTP_EPOCH_OFFSET_SECONDS) * 2**32))
            header = struct.pack("!BBbb8x4s", 0x24, 1, 6, -20, b"LOCL")  # version 4, server, stratum 1
            server.sendto(header + now + request[40:48] + now + now, address)

    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 123))
        (thread := threading.Thread(target=serve_requests)).start()
        yield
        server.sendto(b"", server.getsockname())
        thread.join()


def substitute_prebuilt_packages(machine, archive_path):
    """Replace package.sh in the card's source with a script that copies the packages of `make deb`."""
    source_directory = machine.directory / "source"
    shutil.unpack_archive(archive_path, source_directory)
    (source_directory / "deploy/package.sh").write_text('#!/bin/sh\nsleep 10\ncp /opt/*.deb "$2"\n')
    run_command("tar", "-czf", archive_path, "-C", source_directory, ".")
    for pattern in "emosense_*_arm64.deb", "emosense-appliance_*.deb":
        shutil.copy(max((CHECKOUT / "dist").glob(pattern), key=os.path.getmtime), machine.root / "opt")


def prepare_card(machine, is_prebuilt=False):
    """Do what the guide says, with the demo as the camera, and return what prepare_card.py printed."""
    key_path, boot_partition = machine.directory / "key", machine.directory / "bootfs"
    run_command("ssh-keygen", "-ted25519", "-N", "", "-f", key_path)
    write_imager_card(
        boot_partition, ssh_key=key_path.with_suffix(".pub").read_text().strip(), has_wifi=False
    )
    instructions = run_command(sys.executable, "-I", CHECKOUT / "deploy/prepare_card.py", boot_partition)
    config_path = boot_partition / "emosense.toml"
    config_path.write_text(config_path.read_text().replace('# source = "auto"', 'source = "demo"\nfps = 4'))
    if is_prebuilt:
        substitute_prebuilt_packages(machine, boot_partition / "emosense-install/source.tar.gz")
    machine.insert_card(boot_partition)
    shutil.rmtree(boot_partition)
    print(instructions)
    return instructions


def run_ssh(machine, command):
    options = f"-i {machine.directory / 'key'} -p {machine.ports[22]} -o LogLevel=error -o BatchMode=yes"
    options += " -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"
    return machine.run_client("ssh", *options.split(), "cook@127.0.0.1", command)


def assert_sensor_works(machine, instructions):
    """Use only what prepare_card.py printed. Then log in, to check that Imager's settings are in force."""
    machine.wait_for_console("emosense is installed")
    url, user, password = (
        re.search(rf"(?m)^{field}: +(.+)", instructions)[1] for field in ("Page", "User", "Password")
    )
    subscribe_command = re.search(r"(?m)^mosquitto_sub .*", instructions)[0]
    subscribe_command = subscribe_command.replace("kitchen.local", f"127.0.0.1 -p {machine.ports[1883]}")
    event = json.loads(machine.run_client(*shlex.split(subscribe_command), "-C", 1, "-W", 600))
    print(event)
    assert event["emotion"] in {"happy", "neutral", "absent"}
    redirect = f"kitchen.local:80:127.0.0.1:{machine.ports[80]}"
    page = machine.run_client("curl", "-fsS", "--connect-to", redirect, "-u", f"{user}:{password}", url)
    assert "<title>" in page
    info_text = machine.read_boot_file("EMOSENSE.txt")
    assert url in info_text and password in info_text
    assert password not in machine.read_console()
    assert not {"emosense-install", "EMOSENSE-PROBLEM.txt"} & set(machine.list_boot_files())

    output = run_ssh(machine, "whoami; hostname; readlink /etc/localtime; dpkg --audit; ls /var/tmp")
    assert output.split()[:3] == ["cook", "kitchen", "/usr/share/zoneinfo/Europe/Berlin"]
    assert "emosense-build" not in output and "packages" not in output


def test_native_plain_boot(work_directory):
    machine = Container(work_directory)
    instructions = prepare_card(machine)
    with machine.boot():
        assert_sensor_works(machine, instructions)
    with machine.boot():
        machine.wait_for_console("Finished cloud-final.service")
        assert "waiting for the network" not in machine.read_console()


def test_native_power_cuts_while_dpkg_unpacks(work_directory):
    machine = Container(work_directory)
    instructions = prepare_card(machine)
    # The second cut leaves a half-installed package that no archive offers.
    for package in "python3-pip", "emosense":
        with machine.boot():
            machine.wait_for_console(f"Unpacking {package} (")
        audit = run_command("sh", "-c", f"dpkg --root={machine.root} --audit || true")
        print(audit)
        assert package in audit
    with machine.boot():
        assert_sensor_works(machine, instructions)


@pytest.mark.parametrize("packages", ["compiled", "prebuilt"])
def test_emulated_boot_without_network_then_power_cut(work_directory, time_server, packages):
    machine = EmulatedBoard(work_directory)
    instructions = prepare_card(machine, is_prebuilt=packages == "prebuilt")
    with machine.boot(is_link_up=False):
        machine.wait_for_console("cannot reach the internet")
        machine.wait_for_console("Finished cloud-final.service")
        assert "cannot reach the internet" in machine.read_boot_file("EMOSENSE-PROBLEM.txt")
        machine.set_link(True)
        machine.wait_for_console("Unpacking python3-pip (")
        has_synchronized = "Initial clock synchronization" in machine.read_console()
    assert "EMOSENSE.txt" not in machine.list_boot_files()
    with machine.boot():
        assert_sensor_works(machine, instructions)
        assert "Out of memory" not in machine.read_console()
        print(run_ssh(machine, "uname -m; date; grep -E 'MemTotal|SwapTotal' /proc/meminfo"))
        assert has_synchronized, "timesyncd had not set the clock when the installer started"
        led_states = run_ssh(machine, "cat /var/log/activity-led.log").splitlines()
        print(led_states)
        remaining_states = iter(led_states)  # a sample may fall between two writes, so others are skipped
        first_boot_states = ["timer 100 2900", "timer 500 1500"]
        expected_states = [*first_boot_states * 2, "timer 1000 1000", "timer 1800 200", "heartbeat"]
        assert all(state in remaining_states for state in expected_states)
