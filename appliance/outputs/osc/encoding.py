"""Flattens a frame into OSC messages, and packs them into bundles that each fit a datagram."""

from collections.abc import Iterable, Iterator
from typing import Any, get_args
from urllib.parse import quote

from msgspec.structs import asdict
from pythonosc.osc_bundle_builder import IMMEDIATELY, OscBundleBuilder
from pythonosc.osc_message_builder import build_msg

from emosense.appliance.service.frame_feed import FrameMessage
from emosense.models.classification.prediction import Gesture

ADDRESS_PREFIX = "/emosense"
MAX_DATAGRAM_BYTES = 1000  # below the MTU, since one lost fragment would lose the whole datagram
BUNDLE_HEADER_BYTES, ELEMENT_HEADER_BYTES = 16, 4
INT32_MASK = 0x7FFFFFFF


def convert_frame(message: FrameMessage) -> dict[str, Any]:
    """Return the tree of values to send for `message`. Faces are indexed from 1, largest first."""
    faces = {
        str(index): asdict(face)
        | {
            "reason": face.reason or "",
            "gestures": {gesture: gesture in face.gestures for gesture in get_args(Gesture)},
        }
        for index, face in enumerate(message.faces, 1)
    }
    values = asdict(message) | {"frame": message.frame & INT32_MASK, "faces": len(faces), "face": faces}
    del values["seconds"]  # after a day of uptime, a 32-bit float is too coarse for frame intervals
    return values


def encode_datagrams(values: dict[str, Any]) -> Iterator[bytes]:
    """Yield bundles with a message for each leaf of `values`, in order. None is omitted."""
    builder, byte_count = OscBundleBuilder(IMMEDIATELY), BUNDLE_HEADER_BYTES
    for address, arguments in _flatten_values(ADDRESS_PREFIX, values):
        message = build_msg(address, arguments)
        element_bytes = ELEMENT_HEADER_BYTES + message.size
        if byte_count + element_bytes > MAX_DATAGRAM_BYTES:
            yield builder.build().dgram
            builder, byte_count = OscBundleBuilder(IMMEDIATELY), BUNDLE_HEADER_BYTES
        builder.add_content(message)
        byte_count += element_bytes
    yield builder.build().dgram


def _flatten_values(address: str, value: object) -> Iterator[tuple[str, list[Any]]]:
    if isinstance(value, dict):
        for key, child in value.items():
            # A custom label may contain a space, a slash, or a pattern character.
            yield from _flatten_values(f"{address}/{quote(key, safe='')}", child)
    elif value is not None and (arguments := list(_flatten_arguments([value]))):
        yield address, arguments


def _flatten_arguments(values: Iterable[object]) -> Iterator[object]:
    """Yield only the types of OSC 1.0, which has no booleans or arrays."""
    for value in values:
        if isinstance(value, list | tuple):
            yield from _flatten_arguments(value)
        else:
            yield int(value) if isinstance(value, bool) else value
