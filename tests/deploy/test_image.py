import hashlib
import json
import lzma
import re
import subprocess
import sys
from pathlib import Path

IMAGE_DIRECTORY = Path(__file__).parents[2] / "deploy/image"


def test_manifest_enables_imager_customisation(tmp_path):
    contents = bytes(range(256)) * 5000
    image = tmp_path / "emosense 1.img.xz"
    image.write_bytes(lzma.compress(contents))
    manifest = json.loads(subprocess.check_output([sys.executable, IMAGE_DIRECTORY / "manifest.py", image]))
    (os_entry,) = manifest["os_list"]
    assert (os_entry["init_format"], os_entry["url"]) == ("cloudinit-rpi", image.as_uri())
    assert (os_entry["extract_size"], os_entry["image_download_size"]) == (
        len(contents),
        image.stat().st_size,
    )
    assert os_entry["extract_sha256"] == hashlib.sha256(contents).hexdigest()
    assert {tag for board in manifest["imager"]["devices"] for tag in board["tags"]} == set(
        os_entry["devices"]
    )


def test_stage_scripts_are_executable():
    """pi-gen skips a script that is not executable."""
    scripts = list(IMAGE_DIRECTORY.rglob("*.sh"))
    assert len(scripts) == 3
    assert all(script.stat().st_mode & 0o100 for script in scripts)


def test_pinned_pi_gen_keeps_the_disk_id_across_the_first_resize():
    """pi-gen's commit 5ce85f2b, of 2026-10-26, fixes that. A clone of an earlier tag must not be reused."""
    script = (IMAGE_DIRECTORY.parent / "image.sh").read_text()
    assert re.search(r"(?m)^PI_GEN_TAG=([\d-]{10})-raspios-trixie-arm64$", script)[1] > "2026-10-26"
    assert "work=$ROOTS/pi-gen-$PI_GEN_TAG" in script
