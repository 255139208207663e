"""manifest.py IMAGE.img.xz [URL]: print a manifest for Raspberry Pi Imager.

With it, Imager offers its Wi-Fi, user and SSH options for the image.
"""

import datetime
import hashlib
import json
import lzma
import sys
from pathlib import Path

DEVICE_TAGS = {
    "Raspberry Pi 5": "pi5-64bit",
    "Raspberry Pi 4": "pi4-64bit",
    "Raspberry Pi 3": "pi3-64bit",
    "Raspberry Pi Zero 2 W": "pi3-64bit",
}


def build_manifest(image: Path, url: str = "") -> dict[str, object]:
    with lzma.open(image) as image_file:
        digest, size = hashlib.file_digest(image_file, "sha256").hexdigest(), image_file.tell()
    os_entry = {
        "name": image.name.removesuffix(".img.xz"),
        "description": "A facial-expression sensor on Raspberry Pi OS Lite (64-bit)",
        "icon": "",
        "url": f"{url}/{image.name}" if url else image.resolve().as_uri(),
        "extract_size": size,
        "extract_sha256": digest,
        "image_download_size": image.stat().st_size,
        "release_date": datetime.date.today().isoformat(),
        "init_format": "cloudinit-rpi",
        "devices": sorted(set(DEVICE_TAGS.values())),
    }
    boards = [{"name": name, "description": name, "tags": [tag]} for name, tag in DEVICE_TAGS.items()]
    return {"imager": {"devices": boards}, "os_list": [os_entry]}


if __name__ == "__main__":
    print(json.dumps(build_manifest(Path(sys.argv[1]), *sys.argv[2:]), indent=2))
