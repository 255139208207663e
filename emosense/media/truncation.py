"""Detects a truncated video file from its container's structure.

Frame counts and durations are unsuitable: they are estimates at variable frame rates, include the frames that
an edit list omits, and are missing from a browser's recording.
"""

from collections.abc import Callable
from pathlib import Path

from emosense.media.file_types import MATROSKA_MAGIC, get_iso_brand, read_header

CHUNK_HEADER_BYTES = 16  # enough for each supported container
MIN_BOX_BYTES = 8
TRANSPORT_STREAM_SYNC_BYTE = b"\x47"
TRANSPORT_STREAM_LAYOUTS = ((188, 0), (192, 4))  # (packet length, offset of the sync byte): TS and M2TS
# The first byte of a Matroska element that may occur at the top level, in a segment or in a cluster.
MATROSKA_ID_PREFIXES = frozenset((*range(0x10, 0x20), 0x58, 0xA0, 0xA3, 0xA7, 0xAB, 0xBF, 0xE7, 0xEC))


def is_truncated(path: Path) -> bool:
    """Return whether `path` ends inside a chunk or a packet. Return False for an unrecognized container."""
    header, file_size = read_header(path), path.stat().st_size
    if header.startswith(b"RIFF"):
        return _find_end_offset(path, _parse_riff_length) > file_size
    if get_iso_brand(header):
        return _find_end_offset(path, _parse_box_length) > file_size
    if header.startswith(MATROSKA_MAGIC):
        return _find_end_offset(path, _parse_matroska_length) > file_size
    for packet_bytes, sync_offset in TRANSPORT_STREAM_LAYOUTS:
        if header[sync_offset::packet_bytes] == TRANSPORT_STREAM_SYNC_BYTE * 3:
            return file_size % packet_bytes > 0
    return False


def _find_end_offset(path: Path, parse_length: Callable[[bytes], int | None]) -> int:
    """Return the declared end of the last chunk.

    `parse_length` maps a chunk's header to the distance to the next one, or to None if that is unknown.
    """
    offset = 0
    with path.open("rb") as file:
        file_size = path.stat().st_size
        while offset < file_size:
            file.seek(offset)
            if not (length := parse_length(file.read(CHUNK_HEADER_BYTES))):
                break
            offset += length
    return offset


def _parse_riff_length(header: bytes) -> int | None:
    length = int.from_bytes(header[4:8], "little")
    return length + 8 if header.startswith(b"RIFF") and length != 0xFFFFFFFF else None


def _parse_box_length(header: bytes) -> int | None:
    if len(header) < MIN_BOX_BYTES or not header[4:8].isalnum():
        return None
    length = int.from_bytes(header[:4])
    return int.from_bytes(header[8:]) if length == 1 else length


def _parse_matroska_length(header: bytes) -> int | None:
    """A live recording's segment and clusters have an unknown size, so their children are visited instead."""
    if header[0] not in MATROSKA_ID_PREFIXES:
        return None
    id_bytes = 9 - header[0].bit_length()
    if len(header) <= id_bytes:
        return id_bytes + 1
    size_bytes = 9 - header[id_bytes].bit_length()
    unknown_size = (1 << 7 * size_bytes) - 1
    size = int.from_bytes(header[id_bytes : id_bytes + size_bytes]) & unknown_size
    return id_bytes + size_bytes + (0 if size == unknown_size else size)
