"""One SD card image in QEMU, tested from another host on its network. The tests depend on their order."""

import base64
import json
import os
import re
import time
from contextlib import ExitStack
from pathlib import Path

import emulator
import pytest
from emulator import TIMEOUT_SECONDS
from remote_client import RemoteClient
from shell import run_shell, wait_until

OBSERVATION_SECONDS = 330  # longer than NetworkManager's timestamp interval of 300 s


@pytest.fixture(scope="module")
def machines():
    """An ExitStack of running machines. Closing it simulates a power loss."""
    emulator.connect_network()
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="module")
def qemu(machines):
    emulator.reset_image()
    config_text = emulator.read_boot_file("emosense.toml").replace(
        '# source = "auto"', 'source = "demo"\nfps = 4'
    )
    config_text = config_text.replace('# id = "kitchen"', 'id = "kitchen"')
    emulator.write_boot_file("emosense.toml", config_text.replace("\n", "\r\n").encode("utf-8-sig"))
    return machines.enter_context(emulator.boot_machine(emulator.GENERIC_MACHINE))


@pytest.fixture(scope="module")
def client(qemu):
    return RemoteClient()


def test_info_file_gives_access_to_mqtt_and_web_ui(client):
    print(client.info_text)
    event = json.loads(
        wait_until(lambda: run_shell(f"{client.subscribe_command} -C 1 -W 300"), TIMEOUT_SECONDS)
    )
    print(event)
    assert event["device"] == "kitchen"
    assert "<title>" in client.get()


def test_web_ui_and_broker_require_password(client):
    assert run_shell(f"curl -s -o /dev/null -w '%{{http_code}}' {client.url}") == "401"
    assert "not authorised" in run_shell(f"! mosquitto_sub -h {client.host} -t '#' -W 120 2>&1")


def test_motd_contains_info_file_and_config_reports_origins(client):
    output = wait_until(lambda: client.run_ssh("emosense config"), TIMEOUT_SECONDS)
    assert client.info_text in output
    assert re.search(r'"kitchen".*/boot/firmware/emosense.toml', output)
    assert re.search(r"\b80\b.*this card", output)


def test_default_user_runs_doctor_and_bench_while_service_runs(client):
    print(doctor_output := client.run_ssh("emosense doctor || true").partition(client.info_text)[2])
    assert re.search(r"(?im)^\W*ok\b.*broker", doctor_output)
    print(bench_output := client.run_ssh("emosense bench").partition(client.info_text)[2])
    assert "NEON" in bench_output
    assert "capture to event" in bench_output


def test_unit_is_sandboxed_and_memory_limited(client):
    print(exposure := client.run_ssh("systemd-analyze security emosense | tail -1").splitlines()[-1])
    assert float(re.search(r"\d+\.\d", exposure)[0]) <= 2.5
    assert client.run_ssh("cat /sys/fs/cgroup/system.slice/emosense.service/memory.max").endswith(
        str(300 << 20)
    )
    assert client.run_ssh("systemctl is-system-running --wait").endswith("running")


def test_only_root_and_the_service_can_read_the_state(client):
    client.run_ssh("emosense pause")
    try:
        for path in ("/boot/firmware/emosense.state", "/var/lib/emosense/paused"):
            assert client.run_ssh(f"test -e {path} && ! test -r {path} && echo private").endswith("private")
    finally:
        client.run_ssh("emosense resume")


def test_wifi_is_disabled_until_enabled(client):
    assert client.run_ssh("nmcli radio wifi").endswith("disabled")
    client.run_ssh("nmcli radio wifi on", "root")
    check_persisted_command = (
        "cd /var/lib/NetworkManager; test -s secret_key && grep WirelessEnabled=true *.state && sync"
    )
    wait_until(lambda: client.run_ssh(check_persisted_command, "root"))


def test_sd_card_is_not_written_in_steady_state(client):
    client.run_ssh("true")
    time.sleep(45)  # lets the login's own writes reach the SD card
    initial_mtime_ns = emulator.IMAGE_PATH.stat().st_mtime_ns
    events = run_shell(f"{client.subscribe_command} -W {OBSERVATION_SECONDS} || true").splitlines()
    print(f"{len(events)} events in {OBSERVATION_SECONDS} s")
    assert events
    assert emulator.IMAGE_PATH.stat().st_mtime_ns == initial_mtime_ns


def test_removing_and_reinstalling_appliance_package_moves_the_state(client):
    package_path = max(Path("/src/dist").glob("emosense-appliance_*.deb"), key=os.path.getmtime)
    encoded_package = base64.b64encode(package_path.read_bytes()).decode()
    client.run_ssh("emosense pause; dpkg --remove emosense-appliance && sync", "root")
    assert "emosense.state" not in emulator.list_boot_files()
    assert "running, but paused" in client.run_ssh("emosense doctor || true")

    client.run_ssh("emosense resume")
    client.run_ssh(f"echo {encoded_package} | base64 -d >/tmp/a.deb && dpkg -i /tmp/a.deb && sync", "root")
    assert "emosense.state" in emulator.list_boot_files()
    wait_until(lambda: client.get_state()["status"] == "ok", TIMEOUT_SECONDS)  # with the same password
    list_copies_command = "mount --bind / /mnt; find /mnt/var/lib/emosense* -type f | wc -l; umount /mnt"
    assert client.run_ssh(list_copies_command, "root").splitlines()[-1] == "0"


def test_invalid_config_is_reported_and_read_only_root_boots(client, qemu, machines):
    # What `raspi-config nonint do_overlayfs 0` does to the root and the boot partition.
    client.run_ssh(
        "sed -i 's/^/overlayroot=tmpfs /' /boot/firmware/cmdline.txt;"
        "sed -i '/firmware/s/defaults/defaults,ro/' /etc/fstab; systemctl --no-block poweroff",
        "root",
    )
    qemu.wait(TIMEOUT_SECONDS)
    emulator.write_boot_file("emosense.toml", b'[device]\nid = "hall"\n[mqtt]\nhots = "broker"\n')
    machines.enter_context(emulator.boot_machine(emulator.GENERIC_MACHINE))

    wait_until(lambda: client.get_state()["status"] == "ok", TIMEOUT_SECONDS)
    print(report := emulator.read_boot_file("EMOSENSE-PROBLEM.txt"))
    assert "did you mean mqtt.host?" in report
    assert emulator.read_boot_file("EMOSENSE.txt") == client.info_text
    assert wait_until(lambda: client.run_ssh("findmnt -no FSTYPE /"), TIMEOUT_SECONDS).endswith("overlay")
    assert client.run_ssh("nmcli radio wifi").endswith("enabled")


def test_state_persists_after_power_loss(client, machines):
    client.run_ssh("touch ~/volatile; sync")
    client.run_ssh("emosense pause")
    client.run_ssh(
        "echo 'camera = {source = \"demo\", fps = 1}' >/etc/emosense/cameras/door.toml"
        " && systemctl start emosense@door && emosense-camera door pause",
        "root",
    )
    machines.close()
    emulator.write_boot_file("emosense.toml", b'[device]\nid = "hall"\n[camera]\nsource = "demo"\n')
    machines.enter_context(emulator.boot_machine(emulator.GENERIC_MACHINE))

    assert client.get_state()["status"] == "paused"
    wait_until(lambda: client.run_ssh("test -e /var/lib/emosense-cameras/door/paused && echo paused", "root"))
    assert wait_until(lambda: client.run_ssh("test -e ~/volatile || echo gone"), TIMEOUT_SECONDS).endswith(
        "gone"
    )
    assert "EMOSENSE-PROBLEM.txt" not in emulator.list_boot_files()
    assert "emosense/hall/event" in emulator.read_boot_file("EMOSENSE.txt")


def test_purging_appliance_package_preserves_pause_state(client):
    client.run_ssh("dpkg --purge emosense-appliance && sync", "root")
    assert emulator.list_boot_files() == ["cmdline.txt"]
    assert "running, but paused" in client.run_ssh("emosense doctor || true")
