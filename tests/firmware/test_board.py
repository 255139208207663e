import subprocess
import sys

import pytest

from emosense.firmware import board


@pytest.fixture
def write_system_file(tmp_path, monkeypatch):
    """A function that writes an executable file under an initially empty `board.ROOT`."""
    monkeypatch.setattr(board, "ROOT", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def write_file(relative_path, text):
        path = tmp_path / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)

    return write_file


@pytest.mark.usefixtures("write_system_file")
def test_unavailable_values_are_none():
    assert board.read_model_name() is None
    assert board.read_serial_number() is None
    assert board.read_cpu_temperature() is None
    assert board.is_under_voltage() is None
    assert board.read_throttling_causes() is None
    assert not board.is_raspberry_pi()


def test_raspberry_pi_values_are_parsed(write_system_file):
    write_system_file("sys/firmware/devicetree/base/model", "Raspberry Pi Zero 2 W Rev 1.0\0")
    write_system_file("sys/firmware/devicetree/base/serial-number", "00000000a1b2c3d4\0")
    write_system_file("proc/cpuinfo", "processor\t: 0\nCPU part\t: 0xd03\n")
    write_system_file("sys/class/thermal/thermal_zone0/temp", "48312\n")
    write_system_file("sys/class/hwmon/hwmon0/name", "cpu_thermal\n")
    write_system_file("sys/class/hwmon/hwmon1/name", "rpi_volt\n")
    write_system_file("sys/class/hwmon/hwmon1/in0_lcrit_alarm", "1\n")
    assert board.is_raspberry_pi()
    assert board.read_serial_number() == "00000000a1b2c3d4"
    assert board.read_cpu_name() == "Cortex-A53"
    assert board.read_cpu_temperature() == 48.312
    assert board.is_under_voltage()


@pytest.mark.parametrize(
    ("output", "expected_causes"),
    [
        ("throttled=0x0", []),
        ("throttled=0x50001", ["under-voltage", "throttled earlier"]),
        ("Can't open device file", None),
    ],
)
def test_throttling_causes_distinguish_current_from_past(write_system_file, output, expected_causes):
    write_system_file("bin/vcgencmd", f'#!/bin/sh\necho "{output}"\n')
    assert board.read_throttling_causes() == expected_causes


def test_total_cpu_time_includes_running_child():
    script = "import time\nwhile time.process_time() < 0.2: pass\nprint(flush=True)\ninput()"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        assert str(child.pid) in board.list_child_pids()
        parent_seconds = board.read_total_cpu_seconds([])
        assert board.read_total_cpu_seconds([str(child.pid)]) - parent_seconds > 0.15
        child.communicate(b"\n")
    assert str(child.pid) not in board.list_child_pids()
