"""Aggregates a stream of frames into episodes and totals, for each face of each source.

This is the one definition of an episode. It starts at an event that names a label. It ends at that face's
next event, or with the last frame in which the face was detected, whichever is earlier.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from emosense.appliance.batch.analysis.affect_series import AffectSeries
from emosense.appliance.batch.analysis.inputs import format_path
from emosense.appliance.pipeline.public_types import EventRecord, FaceRecord, FrameRecord
from emosense.common.errors import EmosenseError
from emosense.models.classification.labels import ABSENT, UNSURE

NO_FACE_REASON = "no face"
TIME_DECIMALS = 4  # as in FrameRecord.seconds


@dataclass(slots=True)
class Episode:
    face_id: int
    label: str
    start: float
    end: float
    peak_confidence: float

    @property
    def seconds(self) -> float:
        return self.end - self.start


@dataclass(slots=True)
class Coverage:
    """The seconds in which an expression could be classified, and for each reason those in which not."""

    classified_seconds: float = 0.0
    seconds_by_reason: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add_seconds(self, seconds: float, reason: str | None) -> None:
        if reason:
            self.seconds_by_reason[reason] += seconds
        else:
            self.classified_seconds += seconds


@dataclass(slots=True)
class FaceTotals:
    """`start` and `end` span the frames in which the face was detected."""

    face_id: int
    start: float
    end: float
    episodes: list[Episode] = field(default_factory=list)
    coverage: Coverage = field(default_factory=Coverage)
    affect: AffectSeries = field(default_factory=AffectSeries)
    speaking_seconds: float | None = None  # None if no frame reports `speaking`
    open_episode: Episode | None = None

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def add_event(self, event: EventRecord, timestamp: float) -> None:
        """Call it before `add_detection` for the same frame."""
        self.open_episode = None
        if event.emotion not in (UNSURE, ABSENT):
            self.open_episode = Episode(self.face_id, event.emotion, timestamp, timestamp, event.confidence)
            self.episodes.append(self.open_episode)

    def add_detection(self, face: FaceRecord, start: float, end: float) -> None:
        """Add a frame that is shown from `start` to `end`, in seconds."""
        self.end = end
        self.coverage.add_seconds(end - start, face.reason)
        if episode := self.open_episode:
            episode.end = end
            if face.emotion == episode.label:
                episode.peak_confidence = max(episode.peak_confidence, face.confidence)
        if face.valence is not None and face.arousal is not None:
            self.affect.add_sample(start, end, face.valence, face.arousal)
        if face.speaking is not None:
            self.speaking_seconds = (self.speaking_seconds or 0.0) + (end - start) * face.speaking


@dataclass(slots=True)
class SourceTotals:
    """One video, image or array. An image has one frame, and no duration."""

    name: str | None
    start: float
    end: float
    frame_count: int = 0
    faces: dict[int, FaceTotals] = field(default_factory=dict)
    coverage: Coverage = field(default_factory=Coverage)
    error: str | None = None  # why it was not read to its end

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def add_frame(self, frame: FrameRecord, end: float) -> None:
        """Add `frame`, which is shown until `end`."""
        start, self.end = frame.seconds, end
        self.frame_count += 1
        for face in frame.faces:
            if face.id not in self.faces:
                self.faces[face.id] = FaceTotals(face.id, start, end)
        for event in frame.events:
            self.faces[event.face].add_event(event, start)
        for face in frame.faces:
            self.faces[face.id].add_detection(face, start, end)
        # A frame is classified if any face is. Otherwise the largest face supplies the reason.
        reasons: list[str | None] = [face.reason for face in frame.faces] or [NO_FACE_REASON]
        self.coverage.add_seconds(end - start, reasons[0] if all(reasons) else None)

    def list_episodes(self) -> list[Episode]:
        episodes = (episode for face in self.faces.values() for episode in face.episodes)
        return sorted(episodes, key=lambda episode: episode.start)


class Aggregator:
    """Its memory grows with the numbers of faces and episodes, and not with the number of frames."""

    def __init__(self) -> None:
        self.sources: list[SourceTotals] = []
        self.errors: list[str] = []
        self._pending_frame: FrameRecord | None = None  # its duration is known only from the next frame

    def observe_frames(self, frames: Iterable[FrameRecord]) -> Iterator[FrameRecord]:
        """Yield `frames` unchanged. `sources` is complete once this iterator is exhausted."""
        for frame in frames:
            if frame.frame == 0 or frame.source is None:
                self._finish_source()
                self.sources.append(SourceTotals(frame.source, frame.seconds, frame.seconds))
            elif self._pending_frame:
                self.sources[-1].add_frame(self._pending_frame, frame.seconds)
            self._pending_frame = frame
            yield frame
        self._finish_source()

    def add_error(self, error: EmosenseError) -> None:
        self.errors.append(message := format_path(str(error)))
        if self.sources and message.startswith(prefix := f"{self.sources[-1].name}: "):
            self.sources[-1].error = message.removeprefix(prefix)

    def _finish_source(self) -> None:
        """Add the source's last frame, with the mean duration of the others."""
        if frame := self._pending_frame:
            source = self.sources[-1]
            mean_seconds = source.seconds / max(source.frame_count, 1)
            source.add_frame(frame, round(frame.seconds + mean_seconds, TIME_DECIMALS))
            self._pending_frame = None


def group_episodes(episodes: Iterable[Episode], labels: Sequence[str]) -> dict[str, list[Episode]]:
    """Return the `episodes` of each of `labels`, in that order."""
    groups: dict[str, list[Episode]] = {label: [] for label in labels}
    for episode in episodes:
        groups[episode.label].append(episode)
    return groups


def sum_seconds(episodes: Iterable[Episode]) -> float:
    return round(sum((episode.seconds for episode in episodes), 0.0), TIME_DECIMALS)
