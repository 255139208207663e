"""Converts the intervals between frames to watched time and to time in view."""

from msgspec import Struct

from emosense.appliance.pipeline.results import FrameResult
from emosense.models.classification.labels import UNSURE


class Durations(Struct, frozen=True):
    """What one frame adds to the history and the totals."""

    watched_seconds: float
    occupied_seconds: float  # with at least one face in view
    face_seconds: dict[str, float]  # by label, summed over faces
    facing_seconds: float | None = None  # summed over faces; None if no face has a head pose


class DurationMeter:
    """Measures an uninterrupted sequence of frames.

    The time for which a track is undetected counts, as `unsure`, only once it is detected again. So the
    `tracking.gap` after a departure is not time in view.
    """

    def __init__(self) -> None:
        self._undetected_seconds: dict[int, float] = {}  # by track id
        self._unoccupied_seconds = 0.0  # since the last frame with a detection

    def measure_frame(self, result: FrameResult, interval_seconds: float) -> Durations:
        """`result` represents the `interval_seconds` since the previous frame."""
        undetected_seconds = self._undetected_seconds
        face_seconds: dict[str, float] = {}
        if not (result.tracked_faces or undetected_seconds):
            return Durations(interval_seconds, 0, face_seconds)
        max_dropout_seconds, facing_seconds = 0.0, None
        for face in result.faces:
            if (is_facing := face.facing) is not None:
                facing_seconds = (facing_seconds or 0.0) + is_facing * interval_seconds
            face_seconds[face.emotion] = face_seconds.get(face.emotion, 0) + interval_seconds
            if dropout_seconds := undetected_seconds.get(face.id):
                face_seconds[UNSURE] = face_seconds.get(UNSURE, 0) + dropout_seconds
                max_dropout_seconds = max(max_dropout_seconds, dropout_seconds)
        self._undetected_seconds = {
            face.id: undetected_seconds.get(face.id, 0) + interval_seconds
            for face in result.tracked_faces[len(result.faces) :]
        }
        if not result.faces:
            self._unoccupied_seconds += interval_seconds
            return Durations(interval_seconds, 0, face_seconds)
        occupied_seconds = interval_seconds + min(max_dropout_seconds, self._unoccupied_seconds)
        self._unoccupied_seconds = 0.0
        return Durations(interval_seconds, occupied_seconds, face_seconds, facing_seconds)
