"""Provisioning in a temporary root directory. tests/system boots the complete OS image."""

import os
import re
import shlex
import subprocess
import tomllib
from contextlib import closing
from pathlib import Path

import pytest

from deploy import prepare_card
from emosense.appliance.config import boot_config, loader
from emosense.appliance.provisioning import provision
from emosense.common import files
from emosense.common.errors import UsageError
from tests.support.service_harness import ServiceHarness

TEMPLATE_PATH = Path(__file__).parents[3] / "deploy/emosense-appliance/usr/share/emosense/emosense.toml"


@pytest.fixture(autouse=True)
def system_commands(tmp_path, monkeypatch):
    """Redirect all paths into `tmp_path`, and record systemctl and hostname calls without executing them."""
    path_constants = {
        boot_config: ("BOOT_CONFIG_PATH", "PROVISIONING_STATE_PATH"),
        loader: ("SYSTEM_CONFIG_PATH",),
        files: ("SERVICE_STATE_DIRECTORY",),
        provision: (
            "INFO_FILE_PATH",
            "ERROR_REPORT_PATH",
            "MOTD_PATH",
            "BROKER_DIRECTORY",
            "HOSTNAME_PATH",
            "INITIAL_PASSWORD_PATH",
        ),
    }
    for module, names in path_constants.items():
        for name in names:
            path = tmp_path / getattr(module, name).relative_to("/")
            path.parent.mkdir(parents=True, exist_ok=True)
            monkeypatch.setattr(module, name, path)
    commands, original_run = [], subprocess.run

    def run_or_record(command, **options):
        return commands.append(command) if command[0] == "systemctl" else original_run(command, **options)

    monkeypatch.setattr(subprocess, "run", run_or_record)
    monkeypatch.setattr(provision.socket, "sethostname", lambda name: commands.append(["hostname", name]))
    monkeypatch.setattr(provision.shutil, "chown", lambda *_: None)
    monkeypatch.setattr(boot_config, "get_hostname", lambda: "pi")
    return commands


def run_provisioning(boot_config_text=None, encoding="utf-8"):
    """Write the boot config, if given, provision, and return the settings that the daemon would load."""
    if boot_config_text is not None:
        boot_config.BOOT_CONFIG_PATH.write_bytes(boot_config_text.encode(encoding))
    provision.main()
    return loader.load_config().settings


def read_subscribe_command():
    return shlex.split(re.search("^mosquitto_sub.*", provision.INFO_FILE_PATH.read_text(), re.M)[0])


def test_generated_password_is_unique_and_persisted():
    password = run_provisioning(TEMPLATE_PATH.read_text()).web.password
    info_text = provision.INFO_FILE_PATH.read_text()
    assert len(password) == 19
    assert f"Password: {password}" in info_text
    assert "http://pi.local/" in info_text
    assert info_text in provision.MOTD_PATH.read_text()
    assert run_provisioning().web.password == password
    boot_config.PROVISIONING_STATE_PATH.unlink()
    assert run_provisioning().web.password != password


@pytest.mark.parametrize(
    "config_text",
    [
        "",
        '[web]\npassword = "chosen"\nuser = "cook"\nport = 8000',
        '[mqtt]\nuser = "cook"\npassword = "local"',
        '[mqtt]\nhost = "PI.local"\nuser = "cook"\npassword = "local"',
        '[mqtt]\nhost = "broker"\nuser = "cook"\npassword = "remote"',
    ],
)
def test_login_is_the_one_that_prepare_card_printed(config_text):
    provision.INITIAL_PASSWORD_PATH.write_bytes(b"printed\r\n")
    run_provisioning(config_text)
    provision.INITIAL_PASSWORD_PATH.unlink()
    run_provisioning()
    printed_login = prepare_card.format_login("pi", "printed", tomllib.loads(config_text)).split("\n\n")[0]
    assert f"\n{printed_login}\n" in provision.INFO_FILE_PATH.read_text()


def test_every_commented_setting_in_template_is_valid():
    settings = run_provisioning(re.sub(r"(?m)^# (\w+ = )", r"\1", TEMPLATE_PATH.read_text()))
    assert not provision.ERROR_REPORT_PATH.exists()
    assert (settings.mqtt.host, settings.camera.rotation) == ("homeassistant.local", 180)


def test_unchanged_config_rewrites_no_file_and_only_reloads_broker(system_commands):
    paths = boot_config.PROVISIONING_STATE_PATH, provision.INFO_FILE_PATH
    run_provisioning('[device]\nid = "hall"')
    inodes = [path.stat().st_ino for path in paths]
    run_provisioning()
    assert [path.stat().st_ino for path in paths] == inodes
    assert [command[2] for command in system_commands] == ["restart", "reload-or-restart"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_boot_config_from_notepad_or_textedit_is_applied(encoding):
    assert run_provisioning("[device]\r\nname = \u201cKüche\u201d\r\n", encoding).device.name == "Küche"


def test_boot_config_with_extra_extension_is_applied():
    run_provisioning(TEMPLATE_PATH.read_text())
    os.utime(boot_config.BOOT_CONFIG_PATH, (0, 0))
    Path(f"{boot_config.BOOT_CONFIG_PATH}.txt").write_text('[device]\nid = "hall"')
    assert run_provisioning().device.id == "hall"


@pytest.mark.parametrize(
    ("invalid_text", "expected_message"),
    [
        ("[device]\nid = kitchen", "line 2"),
        ("[mqtt]\nhots = 'hub'", "did you mean mqtt.host"),
        ("[mqtt]\nport = 99999", "65535"),
        ("[mqtt]\nport = 80", "mqtt.port and web.port are both 80"),
        ("[mqtt]\ntls = true", "no TLS"),
        ("[mqtt]\nuser = 'a:b'", "mqtt.user"),
        ("[model]\nname = 'missing'", "missing"),
        ("[mqtt]\nhost = 'hub'\nca = '/nowhere.pem'", "nowhere.pem"),
        ("{\\rtf1\\ansi}", "plain text"),
    ],
)
def test_invalid_boot_config_keeps_last_valid_settings_and_writes_report(invalid_text, expected_message):
    valid_settings = run_provisioning('[device]\nid = "hall"')
    assert run_provisioning(invalid_text) == valid_settings
    assert expected_message in provision.ERROR_REPORT_PATH.read_text()
    assert expected_message in provision.MOTD_PATH.read_text()
    assert run_provisioning('[device]\nid = "attic"').device.id == "attic"
    assert not provision.ERROR_REPORT_PATH.exists()


def test_settings_persist_after_boot_config_is_deleted():
    expected = run_provisioning('[web]\npassword = "mine"')
    boot_config.BOOT_CONFIG_PATH.unlink()
    assert run_provisioning() == expected


def test_error_in_system_config_is_not_attributed_to_boot_config():
    loader.SYSTEM_CONFIG_PATH.write_text("[camera]\nrotation = 45")
    boot_config.BOOT_CONFIG_PATH.write_text('[device]\nid = "hall"')
    provision.main()
    assert str(loader.SYSTEM_CONFIG_PATH) in provision.ERROR_REPORT_PATH.read_text()
    assert "was not used" not in provision.ERROR_REPORT_PATH.read_text()


def test_corrupt_provisioning_state_is_quarantined():
    boot_config.PROVISIONING_STATE_PATH.write_text("{")
    assert run_provisioning('[device]\nid = "hall"').device.id == "hall"
    assert Path(f"{boot_config.PROVISIONING_STATE_PATH}.damaged-1").read_text() == "{"


def test_remote_broker_disables_local_broker():
    broker_config_path = provision.BROKER_DIRECTORY / "mosquitto.conf"
    run_provisioning("")
    assert "allow_anonymous false" in broker_config_path.read_text()
    run_provisioning('[mqtt]\nhost = "hub"\nuser = "{id}"\npassword = "it\'s $(mine)"\n[device]\nid = "hall"')
    assert not broker_config_path.exists()
    expected_arguments = shlex.split("""-h hub -p 1883 -u hall -P "it's $(mine)" -t emosense/hall/event""")
    assert read_subscribe_command()[1:] == expected_arguments


def test_password_from_secrets_file_is_not_copied_to_other_files():
    loader.SYSTEM_CONFIG_PATH.with_name("secrets.toml").write_text('[web]\npassword = "top-secret"')
    assert run_provisioning("").mqtt.password == "top-secret"
    for path in (
        provision.INFO_FILE_PATH,
        provision.MOTD_PATH,
        boot_config.PROVISIONING_STATE_PATH,
        provision.BROKER_DIRECTORY / "passwords",
    ):
        assert "top-secret" not in path.read_text()


def test_secret_that_is_the_default_web_password_stays_redacted_after_a_broker_change():
    loader.SYSTEM_CONFIG_PATH.with_name("secrets.toml").write_text('[mqtt]\npassword = "top-secret"')
    run_provisioning("")
    with closing(ServiceHarness(loader.load_config().layers, files.SERVICE_STATE_DIRECTORY)) as harness:
        harness.service.settings_manager.change_settings({"mqtt": {"host": "hub"}})
        assert harness.snapshot.settings.mqtt.password == ""
    assert run_provisioning().web.password == "top-secret"
    assert "top-secret" not in provision.INFO_FILE_PATH.read_text()


@pytest.mark.parametrize("program", ["mosquitto_passwd", "systemctl"])
@pytest.mark.parametrize("is_missing", [False, True])
def test_failed_system_command_is_reported_and_the_login_is_still_written(monkeypatch, program, is_missing):
    original_run = subprocess.run

    def run_or_fail(command, **options):
        if command[0] != program:
            return original_run(command, **options)
        raise (
            FileNotFoundError(2, "missing", program)
            if is_missing
            else subprocess.CalledProcessError(1, command)
        )

    monkeypatch.setattr(subprocess, "run", run_or_fail)
    password = run_provisioning("").web.password
    assert program in provision.ERROR_REPORT_PATH.read_text()
    assert password in provision.INFO_FILE_PATH.read_text()


def test_only_placeholder_hostname_is_replaced(system_commands, monkeypatch):
    monkeypatch.setattr(provision.board, "read_serial_number", lambda: "10000000c0ffee42")
    run_provisioning("")
    monkeypatch.setattr(boot_config, "get_hostname", lambda: provision.PLACEHOLDER_HOSTNAME)
    run_provisioning()
    assert [command[1] for command in system_commands if command[0] == "hostname"] == ["emosense-c0ffee42"]
    assert provision.HOSTNAME_PATH.read_text() == "emosense-c0ffee42\n"


def test_remote_broker_from_runtime_override_disables_local_broker_and_is_redacted():
    run_provisioning("")
    with closing(ServiceHarness(loader.load_config().layers, files.SERVICE_STATE_DIRECTORY)) as harness:
        settings_manager = harness.service.settings_manager
        with pytest.raises(UsageError, match="no TLS"):
            settings_manager.change_settings({"mqtt": {"tls": True}})
        settings_manager.change_settings({"mqtt": {"host": "hub", "user": "hall", "password": "top-secret"}})
    run_provisioning()
    assert not (provision.BROKER_DIRECTORY / "mosquitto.conf").exists()
    command = read_subscribe_command()
    assert command[command.index("-h") + 1] == "hub"
    assert command[command.index("-P") + 1] == "THE-PASSWORD-FROM-THE-PAGE"
