import os
import socket
import subprocess
import sys

import pytest

from emosense.appliance.daemon.systemd import SystemdNotifier


@pytest.mark.parametrize(("get_watchdog_pid", "expects_ping"), [(os.getpid, True), (os.getppid, False)])
def test_notifier_follows_the_sd_notify_protocol(monkeypatch, get_watchdog_pid, expects_ping):
    socket_name = f"emosense-test-{os.urandom(8).hex()}"
    variables = {
        "NOTIFY_SOCKET": f"@{socket_name}",
        "WATCHDOG_USEC": "30000000",
        "WATCHDOG_PID": str(get_watchdog_pid()),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{socket_name}")
        notifier = SystemdNotifier()
        notifier.ping_watchdog()
        notifier.send_message("STATUS=" + "\N{GRINNING FACE}" * 5000)
        if expects_ping:
            assert systemd.recv(99_999) == b"WATCHDOG=1"
        status = systemd.recv(99_999)
    assert status.startswith(b"STATUS=") and len(status) <= 4096
    assert not variables.keys() & os.environ.keys()


def test_watchdog_without_systemd_terminates_a_hung_process():
    script = (
        "import time; from emosense.appliance.daemon.systemd import SystemdNotifier; "
        "SystemdNotifier().ping_watchdog(); time.sleep(99)"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], env={"WATCHDOG_USEC": "100000"}, capture_output=True
    )
    assert result.returncode == 1 and b"Timeout" in result.stderr
