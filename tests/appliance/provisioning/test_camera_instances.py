"""`emosense-camera`. tests/system runs it under systemd and in containers."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from emosense.appliance.config import loader
from emosense.appliance.control.socket_path import get_socket_path
from emosense.appliance.provisioning import camera_instances
from emosense.common.errors import UsageError
from emosense.common.files import get_state_directory
from tests.support.polling import find_free_port


@pytest.fixture(autouse=True)
def redirect_paths(tmp_path, monkeypatch):
    for name in "CONFIG_DIRECTORY", "STATE_ROOT":
        (tmp_path / name).mkdir()
        monkeypatch.setattr(camera_instances, name, tmp_path / name)
    monkeypatch.setattr(loader, "SYSTEM_CONFIG_PATH", tmp_path / "emosense.toml")
    first_port = find_free_port()
    monkeypatch.setattr(camera_instances, "PORTS", range(first_port, first_port + 100))


def add_camera(name, text='[camera]\nsource = "demo"\n', encoding="utf-8"):
    (camera_instances.CONFIG_DIRECTORY / f"{name}.toml").write_text(text, encoding)


def start_camera(name):
    return int(camera_instances.build_environment(name, is_daemon=True)["EMOSENSE_WEB__PORT"])


def test_camera_file_overrides_the_shared_settings(monkeypatch):
    loader.SYSTEM_CONFIG_PATH.write_text(
        '[device]\nid = "pi"\n[mqtt]\nhost = "broker"\n[camera]\nfps = 5\nmirror = true\n[button]\npin = 4\n'
    )
    source = "rtsp://admin:p$&'#@camera/1?a=b"
    text = f'[camera]\nsource = "{source}"\nfps = 8\n[device]\nname = "Tür \\"1\\""\n'
    add_camera("123", text + '[[actions]]\nexpression = "happy"\ncommand = ["echo", "a b"]\n', "utf-8-sig")
    monkeypatch.setattr(os, "environ", camera_instances.build_environment("123", is_daemon=True))
    settings = loader.load_config().settings
    assert (settings.device.id, settings.device.name, settings.mqtt.host) == ("123", 'Tür "1"', "broker")
    assert (settings.camera.source, settings.camera.fps, settings.camera.mirror) == (source, 8, True)
    assert (settings.leds.pin_assignments, settings.button.pin) == ([], 0)
    assert settings.actions[0].command == ("echo", "a b")
    assert get_state_directory() == get_socket_path().parent == camera_instances.STATE_ROOT / "123"


def test_cameras_that_start_at_once_get_different_ports_and_keep_them():
    names = [f"camera-{index}" for index in range(8)]
    for name in names:
        add_camera(name)
    with ThreadPoolExecutor(len(names)) as executor:
        ports = list(executor.map(start_camera, names))
    assert len(set(ports)) == len(names)
    assert [start_camera(name) for name in reversed(names)] == ports[::-1]
    listing = CliRunner().invoke(camera_instances.main).output
    assert listing.splitlines() == [f"{name}\t{port}" for name, port in zip(names, ports, strict=True)]


def test_port_in_use_is_skipped_and_a_configured_port_is_listed():
    add_camera("door")
    add_camera("hall", '[camera]\nsource = "demo"\n[web]\nport = 9000\n')
    with socket.create_server(("127.0.0.1", camera_instances.PORTS[0])):
        assert start_camera("door") > camera_instances.PORTS[0]
    assert start_camera("hall") == 9000
    assert camera_instances.read_assigned_ports()["hall"] == "9000"


def test_corrupt_port_file_is_replaced():
    add_camera("door")
    port = start_camera("door")
    (camera_instances.STATE_ROOT / "door/port").write_bytes(b"\0\xff")
    assert start_camera("door") == port


def test_other_commands_create_no_state():
    add_camera("door")
    camera_instances.build_environment("door", is_daemon=False)
    assert not list(camera_instances.STATE_ROOT.iterdir())


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("../door", None, "the camera's name"),
        ("door", None, r"needs a camera\.source in .*door\.toml"),
        ("door", '[camera]\nsorce = "demo"\n', r"door\.toml: .*did you mean camera\.source"),
    ],
)
def test_invalid_camera_is_refused(name, text, message):
    if text:
        add_camera(name, text)
    with pytest.raises(UsageError, match=message):
        start_camera(name)
