import json
import os
import socket
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from emosense.appliance.cli.cli import main
from emosense.appliance.control import client
from emosense.appliance.control.socket_path import get_socket_path
from emosense.appliance.diagnostics import standalone_checks
from emosense.firmware import board
from tests.support.fake_camera import make_wide_scene
from tests.support.polling import find_free_port
from tests.support.web_camera import WebCamera

FAKES_DIRECTORY = Path(__file__).parents[2] / "support/fakes"
RASPBERRY_PI_FILES = {"sys/firmware/devicetree/base/model": "Raspberry Pi 4 Model B Rev 1.4\0"}


@pytest.fixture
def run_doctor(tmp_path, monkeypatch):
    """A function that runs `doctor` with no daemon, on a fake root directory that contains only `files`."""
    monkeypatch.setattr(board, "ROOT", tmp_path)
    monkeypatch.setenv("RUNTIME_DIRECTORY", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    (tmp_path / "empty.toml").touch()

    def run_with_settings(*settings, files=(), options=()):
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
            (tmp_path / name).chmod(0o755)
        overrides = [
            f"--set={text}" for text in ("camera.source=demo", "mqtt.host=", "leds.mode=off", *settings)
        ]
        arguments = ["doctor", "--json", f"--config={tmp_path / 'empty.toml'}", *overrides, *options]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        return parse_checks(result.exit_code, result.stdout)

    return run_with_settings


def parse_checks(exit_code, output):
    """Assert that the report is consistent, and return "result: detail / fix" by check name."""
    report = json.loads(output)
    assert exit_code == (not report["ok"]) == any(check["result"] == "fail" for check in report["checks"])
    for check in report["checks"]:
        assert bool(check["fix"]) == (check["result"] in ("warn", "fail"))
    return {
        check["check"]: f"{check['result']}: {check['detail']} / {check['fix']}" for check in report["checks"]
    }


def test_healthy_host_passes(broker, run_doctor):
    results = run_doctor("mqtt.host=127.0.0.1", f"mqtt.port={broker.port}")
    assert [name for name in results if results[name].startswith("ok") and name != "clock"] == [
        "camera",
        "broker",
        "model",
    ]
    assert {"cable", "gpio", "clock", "power", "throttling"} < results.keys()


def test_distant_face_in_a_reduced_stream_is_a_warning_that_a_crop_clears(run_doctor):
    with closing(WebCamera(make_wide_scene())) as camera:
        source = f"camera.source={camera.get_url('/capture.jpg')}"
        results = run_doctor(source)
        assert "640x360, reduced 3.0 times" in results["camera"]
        assert results["view"].startswith("warn: too far / a face spans only 2")
        assert "view" not in run_doctor(source, "camera.crop=[0.6, 0.1, 0.3, 0.4]")


def test_each_failure_is_reported_and_remaining_checks_run(run_doctor, tmp_path):
    results = run_doctor(
        f"camera.source={tmp_path}/missing.mp4",
        "mqtt.host=127.0.0.1",
        f"mqtt.port={find_free_port()}",
        f"model.name={tmp_path}/bad.npz",
        files={"bad.npz": "not a model"},
    )
    for name, cause, fix in (
        ("camera", "missing.mp4", "camera.source"),
        ("broker", "no broker", "mqtt.port"),
        ("model", "bad.npz", "model.name"),
    ):
        assert results[name].startswith("fail")
        assert cause in results[name]
        assert fix in results[name].rpartition(" / ")[2]


def test_rejected_login_is_reported_without_password(broker_with_login, run_doctor):
    results = run_doctor(
        "mqtt.host=127.0.0.1", f"mqtt.port={broker_with_login.port}", "mqtt.user=pi", "mqtt.password=hunter2"
    )
    assert "refused the login" in results["broker"]
    assert "hunter2" not in str(results)


@pytest.fixture
def broker_with_login(idle_broker):
    return idle_broker.start(users={"pi": "right"})


@pytest.mark.parametrize(
    ("files", "expected_text"),
    [
        ({"boot/firmware/config.txt": "camera_auto_detect=1\n"}, "reseat the ribbon"),
        ({"boot/firmware/config.txt": "#camera_auto_detect=1\n"}, "add camera_auto_detect=1"),
        ({"sys/class/video4linux/v4l-subdev0/name": "imx708 10-001a\n"}, "ok: imx708"),
    ],
)
def test_cable_fault_is_distinguished_from_firmware_setting(
    run_doctor, camera, monkeypatch, files, expected_text
):
    monkeypatch.syspath_prepend(FAKES_DIRECTORY)
    monkeypatch.setenv("FAKE_CAMERA_DIRECTORY", str(camera.directory))
    camera.set_failure_mode("missing")
    results = run_doctor("camera.source=picamera", files=RASPBERRY_PI_FILES | files)
    assert results["camera"].startswith("fail: no camera")
    assert expected_text in results["cable"]


@pytest.mark.parametrize(
    ("throttled_flags", "celsius", "power", "throttling", "fix"),
    [
        ("0x0", 50, "ok", "ok", "None"),
        ("0x50005", 50, "fail", "fail", "power supply"),
        ("0x50000", 50, "warn", "warn", "power supply"),
        ("0x80008", 83, "ok", "fail", "heat sink"),
    ],
)
def test_undervoltage_is_distinguished_from_overheating(
    run_doctor, throttled_flags, celsius, power, throttling, fix
):
    files = {
        "bin/vcgencmd": f"#!/bin/sh\necho throttled={throttled_flags}",
        "sys/class/thermal/thermal_zone0/temp": f"{celsius}000",
    }
    results = run_doctor(files=RASPBERRY_PI_FILES | files)
    assert results["power"].startswith(f"{power}:")
    assert results["throttling"].startswith(f"{throttling}:")
    assert fix in results["throttling"]


def test_unsynchronized_clock_is_warning(run_doctor, monkeypatch):
    monkeypatch.setattr(board, "is_clock_synchronized", lambda: False)
    assert run_doctor()["clock"].startswith("warn: not synchronised")


def test_gpio_permission_error_suggests_group(run_doctor, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    monkeypatch.setattr(Path, "group", lambda path: "gpio")
    results = run_doctor("leds.mode=rgb", files=RASPBERRY_PI_FILES | {"dev/gpiochip0": ""})
    assert "sudo adduser $USER gpio" in results["gpio"]


def test_led_test_lights_one_led_at_a_time(run_doctor, monkeypatch):
    from gpiozero import Device
    from gpiozero.pins.mock import MockFactory

    pin_factory, lit_pins_per_step = MockFactory(), []
    monkeypatch.setenv("GPIOZERO_PIN_FACTORY", "mock")
    monkeypatch.setattr(Device, "pin_factory", pin_factory)

    def record_lit_pins(_duration_seconds):
        lit_pins_per_step.append([number for number in (17, 27, 22, 23) if pin_factory.pin(number).state])

    monkeypatch.setattr(standalone_checks, "sleep", record_lit_pins)
    assert run_doctor("leds.mode=rgb", options=["--leds"])["leds"].startswith("ok")
    assert lit_pins_per_step == [[17], [27], [22], [23]]


def test_unresponsive_daemon_is_failure(run_doctor, monkeypatch):
    monkeypatch.setattr("emosense.appliance.cli.doctor.DAEMON_TIMEOUT_SECONDS", 0.1)
    with socket.create_server(str(get_socket_path()), family=socket.AF_UNIX):
        results = run_doctor()
    assert "did not answer" in results["sensor"]
    assert "camera" not in results


def test_socket_permission_error_suggests_group(run_doctor, monkeypatch):
    def raise_permission_error(path, timeout):
        raise PermissionError

    monkeypatch.setattr(client, "connect_socket", raise_permission_error)
    monkeypatch.setattr(Path, "group", lambda path: "video")
    assert run_doctor()["sensor"].endswith("control.sock / run `sudo adduser $USER video` and log in again")


def test_running_daemon_is_queried_and_keeps_camera(start_daemon, camera, broker_with_login):
    login = {"mqtt.user": "pi", "mqtt.password": "hunter2", "web.password": "hunter2"}
    daemon = start_daemon(login, broker=broker_with_login, camera=camera, pins=True)
    camera_owner_pid = daemon.wait_until(lambda: "the page is at" in daemon.log and camera.get_owner_pid())
    process = daemon.run_cli("doctor", "--leds", "--json")
    results = parse_checks(process.returncode, process.stdout)
    assert results["camera"].startswith("ok: picamera, 640x480")
    assert results["broker"].startswith("fail")
    assert "refused the login" in results["broker"]
    assert "hunter2" not in process.stdout + process.stderr
    assert "green (GPIO 27)" in process.stderr
    assert (27, 1) in [change[:2] for change in daemon.read_pin_changes()]
    assert camera.get_owner_pid() == camera_owner_pid
    assert "fix: set mqtt.user" in daemon.run_cli("doctor").stdout
