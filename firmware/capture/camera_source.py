"""Parses the setting `camera.source`. The settings import this module, so it must not import NumPy."""

import re
from typing import Literal, NamedTuple, Self

from emosense.firmware.capture.camera_url import SCHEME_PATTERN, URL_PATTERN, CameraUrl

# A malformed URL must not match as a file path, because fault messages include the path unredacted.
_FILE_PATTERN = (
    r"(?!usb:|/dev/video|[^\0]*://|\s*(?i:rtsps?|https?)\W*[:/]|[^/]*:[^\0]*@)(?=[^\0]*[./])[^\0]*"
)
PATTERN = (
    rf"^(?=[^\0]{{1,4096}}\Z)(auto|picamera(:[0-9])?|demo|usb:[0-9]{{1,3}}|{URL_PATTERN}|{_FILE_PATTERN})\Z"
)
DESCRIPTION = (
    "auto, picamera, picamera:N, usb:N (for /dev/videoN), demo, the path of a video file, "
    "or an address such as rtsp://USER:PASSWORD@HOST/PATH (also rtsps, http and https)"
)


class CameraSource(NamedTuple):
    kind: Literal["auto", "picamera", "usb", "network", "demo", "file"]
    name: str  # the setting's value, redacted if it is a URL
    device_index: int = 0  # N in /dev/videoN, for "usb"; picamera2's camera number, for "picamera"
    url: str = ""  # including credentials, for "network"

    @classmethod
    def parse(cls, text: str) -> Self:
        """`text` must match PATTERN."""
        if re.match(SCHEME_PATTERN, text):
            camera_url = CameraUrl.parse(text)
            return cls("network", camera_url.redacted, url=camera_url.url)
        match text.partition(":"):
            case ("auto" | "picamera" | "demo") as kind, "", _:
                return cls(kind, text)
            case ("usb" | "picamera") as kind, ":", device_index if device_index.isdecimal():
                return cls(kind, text, int(device_index))
        return cls("file", text)

    @property
    def is_device(self) -> bool:
        return self.kind in ("auto", "picamera", "usb")

    @property
    def is_live(self) -> bool:
        return self.is_device or self.kind == "network"

    @property
    def uses_http(self) -> bool:
        return self.url.startswith("http")

    @property
    def may_be_csi(self) -> bool:
        return self.kind in ("auto", "picamera")
