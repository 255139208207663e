import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from emosense.common import files
from emosense.common.errors import EmosenseError


def test_state_directory_prefers_systemd_variable_over_xdg(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.delenv("STATE_DIRECTORY", raising=False)
    assert files.get_state_directory() == tmp_path / "emosense"
    monkeypatch.setenv("STATE_DIRECTORY", "/var/lib/one:/var/lib/two")
    assert str(files.get_state_directory()) == "/var/lib/one"


@pytest.mark.parametrize("variable", ["STATE_DIRECTORY", "RUNTIME_DIRECTORY"])
def test_prefer_service_applies_only_if_directory_exists_and_no_instance_is_selected(
    monkeypatch, tmp_path, variable
):
    user_directory, service_directory = tmp_path / "emosense", tmp_path / "service"
    monkeypatch.setattr(files, "SERVICE_STATE_DIRECTORY", service_directory)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.delenv("STATE_DIRECTORY", raising=False)
    monkeypatch.delenv("RUNTIME_DIRECTORY", raising=False)
    assert files.get_state_directory(prefer_service=True) == user_directory
    service_directory.mkdir()
    assert files.get_state_directory(prefer_service=True) == service_directory
    assert files.get_state_directory() == user_directory
    monkeypatch.setenv(variable, str(user_directory))
    assert files.get_state_directory(prefer_service=True) == user_directory


def test_full_disk_preserves_old_file_and_removes_temporary_file(tmp_path, monkeypatch):
    path = tmp_path / "new directory" / "saved"
    files.write_atomically(path, b"old")

    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(EmosenseError, match="saved: cannot be saved: No space"):
        files.write_atomically(path, b"new")
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_crash_during_write_preserves_old_file(tmp_path):
    path = tmp_path / "saved"
    path.write_bytes(b"old")
    script = f"""
import os, pathlib, emosense.common.files
os.fsync = lambda _: os._exit(9)
emosense.common.files.write_atomically(pathlib.Path({str(path)!r}), b"new")"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 9
    assert path.read_bytes() == b"old"


def test_quarantine_does_not_overwrite_earlier_files(tmp_path):
    for contents in ("first", "second"):
        (tmp_path / "saved").write_text(contents)
        files.quarantine_file(tmp_path / "saved")
    assert [path.read_text() for path in sorted(tmp_path.iterdir())] == ["first", "second"]


def test_file_is_synced_after_rename_as_fat_requires(tmp_path, monkeypatch):
    synced_paths = []
    monkeypatch.setattr(
        os, "fsync", lambda descriptor: synced_paths.append(Path(f"/proc/self/fd/{descriptor}").readlink())
    )
    files.write_atomically(tmp_path / "saved", b"new")
    assert synced_paths[1:] == [tmp_path / "saved", tmp_path]
    synced_paths[0].touch()
    files.remove_temporary_files(tmp_path)
    assert list(tmp_path.iterdir()) == [tmp_path / "saved"]
