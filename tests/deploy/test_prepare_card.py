"""deploy/prepare_card.py, on directories that are laid out as Raspberry Pi Imager leaves a card."""

import ast
import io
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path, PureWindowsPath

import pytest

from deploy import prepare_card
from emosense.appliance.provisioning import provision
from tests.support.imager_card import CMDLINE, INSTANCE_ID, write_imager_card

CHECKOUT = Path(__file__).parents[2]
build_source_archive = prepare_card.build_source_archive


@pytest.fixture
def card(tmp_path):
    return write_imager_card(tmp_path / "boot fs")


@pytest.fixture
def run_script(card, monkeypatch, capsys):
    """A function that runs the script on `card`, with a placeholder archive, and returns its output."""
    monkeypatch.setattr(prepare_card, "build_source_archive", lambda: b"archive")

    def run_main(path=card):
        monkeypatch.setattr(sys, "argv", ["prepare_card.py", str(path)])
        prepare_card.main()
        return capsys.readouterr().out

    return run_main


def read_tree(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_script_runs_without_site_packages_and_keeps_imagers_files(card):
    original_files = read_tree(card)
    command = [sys.executable, "-IS", CHECKOUT / "deploy/prepare_card.py", card]
    output = subprocess.check_output(command, text=True, cwd=card.parent)
    password = (card / "emosense-install/password").read_text().strip()
    assert f"Page:     http://kitchen.local/\nUser:     emosense\nPassword: {password}\n" in output
    assert "Warning" not in output
    assert read_tree(card).items() >= original_files.items()
    assert (card / "vendor-data").read_bytes().startswith(b"#cloud-boothook\n#!/bin/sh\n")

    with tarfile.open(card / "emosense-install/source.tar.gz") as archive:
        members = {member.name: member for member in archive}
        weights_path = "models/weights/default.npz"
        assert archive.extractfile(weights_path).read() == (CHECKOUT / weights_path).read_bytes()
    assert not [name for name in members if name.endswith((".so", ".pyc"))]
    for name, member in members.items():
        if member.issym():
            assert Path(member.linkname) == (CHECKOUT / name).readlink()
        else:
            assert member.mode & 0o100 == (CHECKOUT / name).stat().st_mode & 0o100, name


def test_script_has_the_syntax_of_the_python_that_macos_ships():
    ast.parse((CHECKOUT / "deploy/prepare_card.py").read_text(), feature_version=(3, 9))


def test_second_run_changes_nothing(card, run_script):
    first_output = run_script()
    (card / "emosense.toml").write_text('[camera]\nsource = "demo"\n')
    files = read_tree(card)
    assert run_script() == first_output
    assert read_tree(card) == files


def test_password_has_the_format_of_the_pis_own():
    passwords = {prepare_card.generate_password() for _ in range(20)}
    assert len(passwords) == 20
    group = f"[{provision.PASSWORD_ALPHABET}]{{4}}"
    assert all(re.fullmatch(f"{group}(-{group}){{3}}", password) for password in passwords)


@pytest.mark.parametrize("link_form", ["text file", "copied directory", "missing"])
def test_windows_checkout_gives_the_same_archive(tmp_path, monkeypatch, link_form):
    binary_contents = b"\0\r\n\xff"

    def build_archive(name, line_end):
        checkout = tmp_path / name
        contents_by_path = dict.fromkeys(prepare_card.SOURCE_FILES, b"text\n")
        contents_by_path |= {f"{directory}/a.py": b"x = 1\n" for directory in prepare_card.SOURCE_DIRECTORIES}
        contents_by_path |= {"deploy/install.sh": b"#!/bin/bash\ntrue\n"}
        for path, contents in contents_by_path.items():
            (checkout / path).parent.mkdir(parents=True, exist_ok=True)
            (checkout / path).write_bytes(contents.replace(b"\n", line_end))
        (checkout / "models/weights.npz").write_bytes(binary_contents)
        for package in prepare_card.LINKED_PACKAGES:
            link = checkout / "emosense" / package
            if name == "linux":
                link.symlink_to(f"../{package}")
            elif link_form == "text file":
                link.write_text(f"../{package}")
            elif link_form == "copied directory":
                shutil.copytree(checkout / package, link)
        if name == "windows":
            for stray_path in "deploy/.env", "docs/._a.py", "firmware/image.pyd":
                (checkout / stray_path).write_text("PASSWORD=private")
        monkeypatch.setattr(prepare_card, "CHECKOUT", checkout)
        return build_source_archive()

    archive_bytes = build_archive("windows", b"\r\n")
    assert archive_bytes == build_archive("linux", b"\n")
    with tarfile.open(fileobj=io.BytesIO(archive_bytes)) as archive:
        assert archive.getmember("deploy/install.sh").mode == 0o755
        assert archive.extractfile("models/weights.npz").read() == binary_contents


def test_script_outside_a_checkout_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(prepare_card, "CHECKOUT", tmp_path)
    with pytest.raises(prepare_card.CardError, match="complete clone or zip"):
        build_source_archive()


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("issue.txt", None, "not a Raspberry Pi OS boot partition"),
        ("cmdline.txt", None, "not a Raspberry Pi OS boot partition"),
        ("kernel7.img", "", "32-bit"),
        ("kernel8.img", None, "32-bit"),
        ("user-data", None, "does not hold trixie"),
        ("issue.txt", "Raspberry Pi reference 2025-05-13\n", "does not hold trixie"),
        ("vendor-data", "#cloud-config\npackages: [vim]\n", "belongs to another program"),
    ],
)
def test_unsuitable_drive_is_refused_and_unchanged(card, run_script, name, contents, message):
    if contents is None:
        (card / name).unlink()
    else:
        (card / name).write_text(contents)
    files = read_tree(card)
    with pytest.raises(SystemExit, match=message):
        run_script()
    assert read_tree(card) == files


def test_missing_or_full_drive_is_refused(card, run_script, monkeypatch):
    with pytest.raises(SystemExit, match="insert it again"):
        run_script(card / "ejected")
    usage = shutil.disk_usage(card)._replace(free=60_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(SystemExit, match="needs 67 MB"):
        run_script()


@pytest.mark.parametrize("argument", ["E:", 'E:"', "E:/"])
def test_drive_letter_means_the_drives_root(argument, monkeypatch):
    monkeypatch.setattr(prepare_card, "Path", PureWindowsPath)
    assert str(prepare_card.parse_drive(argument)) == "E:\\"


@pytest.mark.parametrize("line", ["hostname: hall", 'hostname: "hall"', "hostname: 'hall'\r"])
def test_hostname_is_read_in_each_imager_versions_quoting(card, run_script, line):
    (card / "user-data").write_bytes(f"#cloud-config\n#hostname: example\n{line}\n".encode())
    assert "http://hall.local/" in run_script()


def test_card_without_imagers_settings_gets_warnings(card, run_script):
    (card / "user-data").write_text("#cloud-config\n#hostname: example\n")
    (card / "network-config").write_text("#network:\n#  wifis:\n")
    output = run_script()
    assert "http://raspberrypi.local/" in output
    assert "no host name" in output and "Ethernet cable" in output


def test_login_in_the_boot_config_is_printed(card, run_script):
    config_text = '[web]\r\npassword = "my own"\r\nport = 8000\r\n'
    (card / "emosense.toml").write_bytes(config_text.encode("utf-8-sig"))
    assert "http://kitchen.local:8000/\nUser:     emosense\nPassword: my own\n" in run_script()
    (card / "emosense.toml").write_text("[web]\npassword = unquoted\n")
    assert "Warning: emosense.toml was not read" in run_script()


def test_card_that_has_booted_loses_only_the_argument_that_enables_the_cache(card, run_script):
    booted_cmdline = CMDLINE.replace(" resize", "")
    (card / "cmdline.txt").write_text(booted_cmdline)
    run_script()
    assert (card / "cmdline.txt").read_text() == booted_cmdline.removesuffix(f";i={INSTANCE_ID}")


def test_installed_card_keeps_its_login(card, run_script):
    (card / "emosense.state").write_bytes(b"state")
    (card / "EMOSENSE.txt").write_text("Password: existing\n")
    assert run_script().endswith("Password: existing\n")
    assert not (card / "emosense-install/password").exists() and not (card / "emosense.toml").exists()
