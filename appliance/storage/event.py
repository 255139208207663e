"""The event record. Its JSON is both published and stored in the outbox."""

from msgspec import Struct


class Event(Struct, frozen=True, omit_defaults=True):
    device: str
    boot: str
    seq: int
    time: str
    face: int
    emotion: str
    previous: str
    confidence: float
    emoticon: str
    late: bool = False
    demo: bool = False
