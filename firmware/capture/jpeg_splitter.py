"""Finds the JPEG images in a byte stream by their markers.

Multipart headers are ignored, because cameras get them wrong: a part may have no Content-Type, a nonstandard
one, no Content-Length, or its boundary after the image.
"""

import re
from collections.abc import Iterable, Iterator

JPEG_SIGNATURE = b"\xff\xd8\xff"
MAX_JPEG_BYTES = 32 << 20
MAX_GAP_BYTES = 1 << 20  # between two images
START_OF_SCAN = 0xDA
_IMAGE_END = re.compile(rb"\xff(?:\xd9|\xd8)")  # the end marker, or else the start of the next image


def split_jpegs(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield each image, even a truncated one, as soon as its last byte has been read.

    Stop if `chunks` exceeds MAX_JPEG_BYTES within an image, or MAX_GAP_BYTES without one.
    """
    buffer = bytearray()
    position, is_in_scan = 0, False  # `position` is 0 between images, and otherwise the next byte to parse
    for chunk in chunks:
        buffer += chunk
        while True:
            if not position:
                if (start := buffer.find(JPEG_SIGNATURE)) < 0:
                    break
                del buffer[:start]
                position, is_in_scan = 2, False
            if not is_in_scan:
                position, is_in_scan = _skip_segments(buffer, position)
                if not is_in_scan:
                    break
            if not (match := _IMAGE_END.search(buffer, position)):
                position = max(position, len(buffer) - 1)
                break
            end = match.end() if match[0] == b"\xff\xd9" else match.start()
            yield bytes(buffer[:end])
            del buffer[:end]
            position = 0
        if len(buffer) > (MAX_JPEG_BYTES if position else MAX_GAP_BYTES):
            return
    if position:
        yield bytes(buffer)


def _skip_segments(buffer: bytearray, position: int) -> tuple[int, bool]:
    """Return the position after the header segments in `buffer`, and whether the header has ended there.

    They are skipped by length, because Exif data may contain a thumbnail with markers of its own.
    """
    while position + 4 <= len(buffer):
        if buffer[position] != 0xFF or buffer[position + 1] in (START_OF_SCAN, 0xD8, 0xD9):
            return position, True
        is_fill_byte = buffer[position + 1] == 0xFF
        position += 1 if is_fill_byte else 2 + (buffer[position + 2] << 8 | buffer[position + 3])
    return position, False
