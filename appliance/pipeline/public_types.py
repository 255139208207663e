"""The public result types of the Python API, `analyze` and `/api/state`. Their field names are JSON keys."""

from itertools import chain
from typing import Self

from msgspec import Struct

from emosense.appliance.pipeline.results import FaceResult, FrameResult, LabelTransition, QualityIssue
from emosense.firmware.kernels import round_values
from emosense.models.classification.labels import get_emoticon
from emosense.models.classification.prediction import Gesture
from emosense.models.detection.geometry import Box, Point

SCORE_DECIMALS, MEASURE_DECIMALS = 4, 2


class FaceRecord(Struct, frozen=True):
    """One face in one frame. Coordinates are in pixels of the upright image."""

    id: int
    """Starts from 1, and is stable for a face throughout a video."""
    box: Box
    """x, y, width and height."""
    eyes: list[Point]
    """Ordered from left to right in the image."""
    landmarks: list[Point]
    """The eyes, the nose tip and the mouth corners; empty if they could not be measured."""
    emotion: str
    """A label, or `unsure`."""
    reason: QualityIssue | None
    """Why `emotion` is `unsure`; otherwise None."""
    confidence: float
    """The score of `emotion`; the top score when `unsure`."""
    scores: dict[str, float]
    """One for each of the model's labels. They sum to 1."""
    fresh: bool
    """True if the face was classified on this frame; False if only its position was updated."""
    pose: dict[str, int] | None
    """`yaw`, `pitch` and `roll` in degrees. Positive: nose to the image's right; up; clockwise."""
    facing: bool | None
    """Whether the head points at the camera."""
    cues: dict[str, float | None] | None
    """`smile`, `brow_raise`, `brow_lower`, `mouth_open`, `eyes_closed` (both), and the person's own
    `left_eye_closed` and `right_eye_closed`, from 0 to 1; on video, relative to the face's neutral baseline.
    The eye cues are None for a face under 48 pixels.
    Like `pose` and `facing`, None if the model runs no neural network."""
    valence: float | None
    """From -1 to 1: how pleasant the expression looks. None if the model runs no neural network."""
    arousal: float | None
    """From -1 to 1: how animated the expression looks. None if the model runs no neural network."""
    speaking: bool | None
    """Whether the lips move as in speech. None for an image, or if the model runs no neural network."""
    gestures: list[Gesture]
    """The gestures that this frame completed."""
    distance_m: float | None
    """The distance from the camera in metres, estimated from the face's size. None for a cropped face."""
    present_seconds: float | None
    """The time since the face appeared. None for an image."""
    facing_seconds: float | None
    """The part of `present_seconds` for which `facing` was true. None for an image, or if `facing` is."""

    @classmethod
    def from_result(cls, result: FaceResult) -> Self:
        detection = result.detection
        coordinates = round_values(chain.from_iterable(detection.landmarks), 1)
        points = list(zip(coordinates[::2], coordinates[1::2], strict=True))
        scores = dict(zip(result.scores, round_values(result.scores.values(), SCORE_DECIMALS), strict=True))
        top_label = max(scores, key=scores.__getitem__)
        # The top score absorbs the rounding error, so that the scores still sum to 1.
        scores[top_label] = round(scores[top_label] + 1 - sum(scores.values()), SCORE_DECIMALS)
        valence, arousal, distance_m, present_seconds, facing_seconds = round_values(
            (
                result.valence,
                result.arousal,
                result.distance_m,
                result.present_seconds,
                result.facing_seconds,
            ),
            MEASURE_DECIMALS,
        )
        return cls(
            id=result.id,
            box=detection.box,
            eyes=sorted(points[:2]),
            landmarks=points if detection.aligned else [],
            emotion=result.emotion,
            reason=result.reason,
            confidence=scores.get(result.emotion, scores[top_label]),
            scores=scores,
            fresh=result.fresh,
            pose=result.get_head_pose_by_name(),
            facing=result.facing,
            cues=result.get_cues_by_name(),
            valence=valence,
            arousal=arousal,
            speaking=result.speaking,
            gestures=list(result.gestures),
            distance_m=distance_m,
            present_seconds=present_seconds,
            facing_seconds=facing_seconds,
        )


class EventRecord(Struct, frozen=True):
    """A label transition: a face's first label, a new label, a label timeout, or the end of its track."""

    face: int
    """The face's `id`."""
    emotion: str
    """The new label; `unsure` when the previous label timed out; `absent` when the track ended."""
    previous: str
    """The `emotion` of the face's previous event, or `absent` for its first."""
    confidence: float
    emoticon: str

    @classmethod
    def from_transition(cls, transition: LabelTransition) -> Self:
        track_id, emotion, previous, confidence = transition
        return cls(track_id, emotion, previous, round(confidence, SCORE_DECIMALS), get_emoticon(emotion))


class FrameRecord(Struct, frozen=True):
    """The result for an image, or for one frame of a video."""

    source: str | None
    """The file name; None for an array."""
    frame: int
    """The frame index, from 0 in each file."""
    seconds: float
    """The timestamp, from the start of the video."""
    ms: dict[str, float]
    """Processing time in milliseconds: `total`, and `detect` for the stages before alignment."""
    faces: list[FaceRecord]
    """The faces detected in this frame, largest first."""
    events: list[EventRecord]
    """The events that this frame emitted."""

    @classmethod
    def from_result(cls, source: str | None, frame_index: int, result: FrameResult) -> Self:
        return cls(
            source,
            frame_index,
            round(result.timestamp, 4),
            {"detect": round(result.timing_ms.detect, 4), "total": round(result.timing_ms.total, 4)},
            [FaceRecord.from_result(face) for face in result.faces],
            [EventRecord.from_transition(transition) for transition in result.transitions],
        )
