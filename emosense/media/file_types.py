"""Lists the files in a directory tree, and detects images and videos by signature, then by suffix."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from emosense.common.errors import EmosenseError

MediaType = Literal["image", "video"]

HEADER_BYTES = 400
HEIC_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"}
ANIMATION_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")  # Pillow's names
MATROSKA_MAGIC = b"\x1aE\xdf\xa3"
_IMAGE_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|....ftypavi[fs]", re.S
)
# A file that may be animated: any GIF, a PNG unless its image data precedes an animation control chunk, a
# WebP with the extended header, and an AVIF with the sequence brand.
_ANIMATION_SIGNATURE = re.compile(
    rb"GIF8[79]a|\x89PNG(.*acTL|(?!.*IDAT))|RIFF....WEBPVP8X|....ftyp(....){0,12}avis", re.S
)
_VIDEO_SIGNATURE = re.compile(
    rb"RIFF....AVI |....ftyp(?!M4[ABP] |crx )|" + MATROSKA_MAGIC
    + rb"|(....)?\x47[\0-\x5f].{186}(....)?\x47.{187}(....)?\x47"  # MPEG-TS; `.ts` is also TypeScript
    + rb"|\0\0\x01\xba|FLV\x01|YUV4MPEG2|DKIF|DHAV",
    re.S,
)  # fmt: skip
_IMAGE_SUFFIX = re.compile(r"\.(jpe?g?|jfif|jp2|a?png|bmp|p[bgpn]m|gif|webp|tiff?|avif|hei[cf])")
_VIDEO_SUFFIX = re.compile(
    r"\.(mp4|m4v|mov|qt|avi|divx|mkv|webm|mpe?g|m2v|m2?ts|vob|mxf|dv|wmv|asf|f[l4]v|3g[p2]|ogv|h?26[45]|hevc|y4m)"
)
_MOTION_JPEG_SUFFIX = re.compile(r"\.mjpe?g")  # has the same signature as a JPEG image
_SYSTEM_DIRECTORIES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}


def read_header(path: Path) -> bytes:
    """Return the first HEADER_BYTES of `path`. Raise EmosenseError if it is empty or unreadable."""
    try:
        with path.open("rb", buffering=0) as file:
            header = file.read(HEADER_BYTES)
    except OSError as error:
        raise EmosenseError(f"{path}: {error.strerror}") from error
    if not header:
        raise EmosenseError(f"{path}: the file is empty")
    return header


def get_iso_brand(header: bytes) -> bytes | None:
    """Return the major brand of an ISO base media file (MP4, MOV, HEIC, AVIF), or None for other formats."""
    return header[8:12] if header[4:8] == b"ftyp" else None


def detect_media_type(path: Path) -> MediaType | None:
    """Return None for other files. An unreadable file is typed by suffix, so its reader reports the error."""
    try:
        header = read_header(path)
    except EmosenseError:
        header = b""
    suffix = path.suffix.lower()
    if _MOTION_JPEG_SUFFIX.fullmatch(suffix):
        return "video"
    if _is_animated(path, header):
        return "video"
    if _IMAGE_SIGNATURE.match(header) or get_iso_brand(header) in HEIC_BRANDS:
        return "image"
    if _VIDEO_SIGNATURE.match(header) or _VIDEO_SUFFIX.fullmatch(suffix):
        return "video"
    return "image" if _IMAGE_SUFFIX.fullmatch(suffix) else None


def is_animated_image(path: Path) -> bool:
    """Return whether `path` is in one of ANIMATION_FORMATS and has several frames."""
    return _is_animated(path, read_header(path))


def _is_animated(path: Path, header: bytes) -> bool:
    if not _ANIMATION_SIGNATURE.match(header):
        return False
    from PIL import Image  # the capture process does not otherwise need Pillow

    try:
        with Image.open(path, formats=ANIMATION_FORMATS) as file:
            return bool(getattr(file, "is_animated", False))
    except Exception:  # a corrupt file counts as an image, whose reader reports the cause
        return False


def walk_files(directory: Path, ancestors: frozenset[str] = frozenset()) -> Iterator[Path | EmosenseError]:
    """Yield non-hidden files in natural order (frame2 before frame10), and an error per unreadable directory.

    Symbolic links are followed, except to `ancestors`: the real paths of the directories being traversed.
    """
    real_path = os.path.realpath(directory)
    if real_path in ancestors:
        return
    try:
        entries = sorted(os.scandir(directory), key=lambda entry: (_make_natural_key(entry.name), entry.name))
    except OSError as error:
        yield EmosenseError(f"{directory}: {error.strerror}")
        return
    for entry in entries:
        if entry.name.startswith(".") or entry.name in _SYSTEM_DIRECTORIES:
            continue
        path = directory / entry.name
        if entry.is_symlink():
            is_directory, is_file = path.is_dir(), path.is_file() or not path.exists()
        else:
            is_directory, is_file = entry.is_dir(), entry.is_file()
        if is_directory:
            yield from walk_files(path, ancestors | {real_path})
        elif is_file:
            yield path


def _make_natural_key(name: str) -> list[int | str]:
    return [int(token) if index % 2 else token for index, token in enumerate(re.split(r"([0-9]+)", name))]
