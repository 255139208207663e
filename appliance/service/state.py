"""The state that every output reports: the faces in view and their labels."""

from math import inf
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from emosense.appliance.pipeline.results import FaceResult, FrameResult
from emosense.appliance.service.debounce import DebouncedFace
from emosense.models.classification.labels import ABSENT, UNSURE

Status = Literal["starting", "ok", "paused", "camera_down", "model_down"]

PRIMARY_FACE_SWITCH_RATIO = 1.2  # another face replaces the primary one if it is this many times wider
DROPOUT_TOLERANCE_SECONDS = 0.35  # a face that is unsure or undetected this briefly still shows its label
MEASUREMENT_INTERVAL_SECONDS = 0.3  # between two refreshes of the measurements, such as `confidence`


class State(Struct, frozen=True):
    """The JSON of the `state` topic. Unless `status` is `ok`, the scene is unknown (None), not empty."""

    status: Status
    faces: int | None = None
    expressions: dict[str, int] | None = None  # face counts by the label of their last event
    showing: dict[str, int] | None = None  # the same, excluding faces that are unsure or undetected
    emotion: str | None = None  # of the primary face; `absent` if there is none
    confidence: float | None = None
    cause: str | None = None  # of `camera_down`, `model_down`, or the demo fallback
    faults: dict[str, str] = {}  # causes by component
    hint: str | None = None  # what impairs detection or classification, such as `too dark`
    demo: bool = False
    # Of the primary face, if the model provides them. `facing`, `active_cues` and `speaking` are debounced.
    facing: bool | None = None
    active_cues: list[str] | None = None
    cues: dict[str, float | None] | None = None
    pose: dict[str, int] | None = None
    speaking: bool | None = None
    valence: float | None = None
    arousal: float | None = None
    distance_m: float | None = None
    present_seconds: float | None = None
    facing_seconds: float | None = None

    def copy_with_measurements(self, other: "State") -> "State":
        """Return this state with the fields that change on every frame taken from `other`."""
        return replace(
            self,
            confidence=other.confidence,
            cues=other.cues,
            pose=other.pose,
            valence=other.valence,
            arousal=other.arousal,
            distance_m=other.distance_m,
            present_seconds=other.present_seconds,
            facing_seconds=other.facing_seconds,
        )


EMPTY_SCENE = State("ok", 0, {}, {}, ABSENT)


class StateAggregator:
    """Computes the state from an uninterrupted sequence of frames."""

    def __init__(self) -> None:
        self._last_labels: dict[int, tuple[str, float]] = {}  # (label, timestamp) by track id
        self._primary_face: DebouncedFace | None = None
        self._state, self._built_at = EMPTY_SCENE, -inf
        self._labels: list[object] = []  # what `_state` was built from, except for the measurements

    def handle_frame(self, result: FrameResult) -> State:
        """Return the state after `result`, without `cause`, `faults`, `hint` or `demo`.

        While only measurements change, the same object is returned for MEASUREMENT_INTERVAL_SECONDS.
        """
        faces, now = result.tracked_faces, result.timestamp
        if not faces:
            self._last_labels, self._primary_face, self._labels = {}, None, []
            return EMPTY_SCENE
        self._update_last_labels(result)
        primary = self._select_primary_face(faces)
        if not self._primary_face or self._primary_face.track_id != primary.id:
            self._primary_face = DebouncedFace(primary)
        has_new_flags = primary.cues and self._primary_face.update(primary, now)
        expressions = [face.last_event_label for face in faces]
        showing = [label for label, _ in self._last_labels.values()]
        labels: list[object] = [primary.id, primary.emotion, expressions, showing]
        if has_new_flags or labels != self._labels or now - self._built_at >= MEASUREMENT_INTERVAL_SECONDS:
            self._state = _build_state(primary, self._primary_face, expressions, showing)
            self._labels, self._built_at = labels, now
        return self._state

    def _update_last_labels(self, result: FrameResult) -> None:
        now, last_labels = result.timestamp, {}
        for index, face in enumerate(result.tracked_faces):
            if index < len(result.faces) and face.emotion != UNSURE:
                last_labels[face.id] = face.emotion, now
            elif (entry := self._last_labels.get(face.id)) and now - entry[1] <= DROPOUT_TOLERANCE_SECONDS:
                last_labels[face.id] = entry
        self._last_labels = last_labels

    def _select_primary_face(self, faces: list[FaceResult]) -> FaceResult:
        if len(faces) == 1:
            return faces[0]
        current_id = self._primary_face.track_id if self._primary_face else None
        return max(
            faces,
            key=lambda face: (
                face.detection.box[2] * (PRIMARY_FACE_SWITCH_RATIO if face.id == current_id else 1)
            ),
        )


def _build_state(
    primary: FaceResult, flags: DebouncedFace, expressions: list[str | None], showing: list[str]
) -> State:
    """`expressions` has the last event's label of each tracked face."""
    state = State(
        "ok",
        len(expressions),
        _count_labels([label for label in expressions if label]),
        _count_labels(showing),
        primary.emotion,
        round(primary.confidence, 2),
        valence=primary.valence and round(primary.valence, 2),
        arousal=primary.arousal and round(primary.arousal, 2),
        distance_m=primary.distance_m and round(primary.distance_m, 2),
        present_seconds=primary.present_seconds and round(primary.present_seconds, 1),
        facing_seconds=primary.facing_seconds and round(primary.facing_seconds, 1),
    )
    if not primary.cues:
        return state
    return replace(
        state,
        facing=flags.is_facing,
        active_cues=flags.active_cues,
        cues=primary.get_cues_by_name(),
        pose=primary.get_head_pose_by_name(),
        speaking=flags.is_speaking,
    )


def _count_labels(labels: list[str]) -> dict[str, int]:
    return {label: labels.count(label) for label in dict.fromkeys(labels)}
