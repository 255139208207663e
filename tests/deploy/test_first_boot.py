"""deploy/first_boot.py, with a scripted installer. tests/system/first_boot runs the real one."""

import http.server
import io
import tarfile
import threading
import time
from types import SimpleNamespace

import pytest

from deploy import first_boot

SUCCESSFUL_INSTALLER = 'echo "== 1 of 3"; echo "== 2 of 3"; echo "== 3 of 3: $1"; echo "Password: secret"'


class ArchiveHandler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        if self.server.is_online:
            self.send_response_only(404)  # any response proves that the network works
            self.send_header("Date", self.server.date)
            self.end_headers()


@pytest.fixture
def board(tmp_path, monkeypatch):
    """Redirects the paths, the package archive and the clock. `sleeps` lists the simulated delays."""
    for name in "INSTALL_DIRECTORY", "ERROR_REPORT_PATH", "SOURCE_DIRECTORY", "LED_DIRECTORY":
        monkeypatch.setattr(first_boot, name, tmp_path / name)
    monkeypatch.setattr(first_boot, "CLOCK_SYNCHRONIZED_PATH", tmp_path / "synchronized")
    for name in "WAIT_FOR_CLOUD_INIT_COMMAND", "RESTART_NTP_COMMAND":
        monkeypatch.setattr(first_boot, name, ["true"])
    monkeypatch.setattr(first_boot.os, "sync", lambda: None)
    first_boot.CLOCK_SYNCHRONIZED_PATH.touch()
    first_boot.LED_DIRECTORY.mkdir()
    (first_boot.LED_DIRECTORY / "trigger").write_text("none timer [mmc0] heartbeat")
    write_installer(SUCCESSFUL_INSTALLER)

    with http.server.HTTPServer(("127.0.0.1", 0), ArchiveHandler) as server:
        server.is_online, server.date = True, "Fri, 01 Jan 2100 00:00:00 GMT"
        monkeypatch.setattr(first_boot, "PACKAGE_ARCHIVE_URL", f"http://127.0.0.1:{server.server_port}/")
        board = SimpleNamespace(server=server, sleeps=[], clock_settings=[], on_sleep=lambda: None)
        fake_time = SimpleNamespace(
            CLOCK_REALTIME=time.CLOCK_REALTIME,
            time=time.time,
            monotonic=lambda: sum(board.sleeps),
            sleep=lambda seconds: (board.sleeps.append(seconds), board.on_sleep()),
            clock_settime=lambda _, seconds: board.clock_settings.append(seconds),
        )
        monkeypatch.setattr(first_boot, "time", fake_time)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield board
        server.shutdown()


def write_installer(commands):
    first_boot.INSTALL_DIRECTORY.mkdir(exist_ok=True)
    (first_boot.INSTALL_DIRECTORY / "first_boot.py").touch()
    contents = f"#!/bin/sh\n{commands}\n".encode()
    member = tarfile.TarInfo("deploy/install.sh")
    member.size, member.mode = len(contents), 0o755
    with tarfile.open(first_boot.INSTALL_DIRECTORY / "source.tar.gz", "w:gz") as archive:
        archive.addfile(member, io.BytesIO(contents))


def read_led_attributes():
    return [(first_boot.LED_DIRECTORY / name).read_text() for name in ("trigger", "delay_on", "delay_off")]


def test_success_removes_the_trigger_and_restores_the_led(board, capsys):
    assert first_boot.main() == 0
    output = capsys.readouterr().out
    assert "3 of 3: --full" in output and "secret" not in output
    assert not first_boot.INSTALL_DIRECTORY.exists() and not first_boot.ERROR_REPORT_PATH.exists()
    assert read_led_attributes() == ["mmc0", "1800", "200"]
    assert board.sleeps == board.clock_settings == []


def test_failure_is_reported_and_retried(board):
    write_installer("seq 100; printf 'E: No space left \\377\\n' >&2; exit 100")
    assert first_boot.main() == 1
    report = first_boot.ERROR_REPORT_PATH.read_text()
    assert "status 100" in report and "No space left" in report and "\n50\n" not in report
    assert read_led_attributes() == ["timer", "100", "100"]
    assert board.sleeps == [60, 300, 1800]
    assert (first_boot.INSTALL_DIRECTORY / "first_boot.py").exists()

    board.on_sleep = lambda: write_installer(SUCCESSFUL_INSTALLER)
    assert first_boot.main() == 0


@pytest.mark.parametrize(
    "corrupt", [lambda contents: contents[:40], lambda contents: contents[:-8] + bytes(8), lambda _: b""]
)
def test_corrupt_archive_is_reported(board, corrupt):
    archive_path = first_boot.INSTALL_DIRECTORY / "source.tar.gz"
    archive_path.write_bytes(corrupt(archive_path.read_bytes()))
    assert first_boot.main() == 1
    assert "Run prepare_card.py again" in first_boot.ERROR_REPORT_PATH.read_text()


def test_missing_network_is_reported_until_it_is_available(board):
    def connect_once_reported():
        if first_boot.ERROR_REPORT_PATH.exists():
            assert "cannot reach the internet" in first_boot.ERROR_REPORT_PATH.read_text()
            assert read_led_attributes() == ["timer", "100", "2900"]
            board.server.is_online = True

    board.server.is_online, board.on_sleep = False, connect_once_reported
    assert first_boot.main() == 0
    assert sum(board.sleeps) == 125
    assert not first_boot.ERROR_REPORT_PATH.exists()


@pytest.mark.parametrize(
    ("date", "expected_settings"),
    [("Fri, 01 Jan 2100 00:00:00 GMT", [4102444800]), ("Sat, 01 Jan 2000 00:00:00 GMT", []), ("", [])],
)
def test_clock_only_advances_to_the_archives_time_without_ntp(board, date, expected_settings):
    first_boot.CLOCK_SYNCHRONIZED_PATH.unlink()
    board.server.date = date
    assert first_boot.main() == 0
    assert (sum(board.sleeps), board.clock_settings) == (120, expected_settings)


def test_board_without_an_led_is_installed(board, monkeypatch, tmp_path):
    monkeypatch.setattr(first_boot, "LED_DIRECTORY", tmp_path / "missing")
    assert first_boot.main() == 0
