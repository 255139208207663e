"""Detects faces in images and videos, and classifies their expressions.

    for frame in emosense.analyze("clip.mp4"):
        for face in frame.faces:
            print(frame.seconds, face.emotion)

Only the names in `__all__` are public. docs/python.md has examples.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = [
    "Analysis",
    "EmosenseError",
    "Event",
    "Face",
    "Frame",
    "Summary",
    "Tracker",
    "UsageError",
    "analyze",
    "rows",
    "summarize",
]

if TYPE_CHECKING:
    from emosense.api import (
        Analysis,
        EmosenseError,
        Event,
        Face,
        Frame,
        Summary,
        Tracker,
        UsageError,
        analyze,
        rows,
        summarize,
    )
else:
    # NumPy and the networks load on first use, so `emosense --help` and the capture worker start fast.
    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'emosense' has no attribute {name!r}")
        return getattr(import_module("emosense.api"), name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
