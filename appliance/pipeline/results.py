"""The pipeline's internal result types for one frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from emosense.firmware.kernels import ImagePyramid, round_values
from emosense.models.classification.labels import UNSURE
from emosense.models.classification.prediction import CUES, Gesture, HeadPose
from emosense.models.detection.geometry import Detection

# These are the public values of `reason`.
QualityIssue = Literal[
    "turned away", "too small", "too dark", "blurred", "covered", "low confidence", "initializing"
]
# The reasons that say nothing against the image, so that cues remain valid and no hint is due.
CLASSIFIABLE_REASONS = None, "low confidence", "initializing"
MAX_FACING_YAW_DEGREES, MAX_FACING_PITCH_DEGREES = 25, 25


@dataclass(slots=True)
class FaceResult:
    """One face in one frame."""

    id: int
    detection: Detection
    emotion: str  # a label, or `unsure`
    reason: QualityIssue | None  # why `emotion` is `unsure`
    confidence: float  # the score of `emotion`; the top score when `unsure`
    scores: dict[str, float]  # sums to 1
    last_event_label: str | None  # of the last transition; persists while `unsure`, until it times out
    fresh: bool = True  # False if the scores come from a prediction on an earlier frame
    # In the order of CUES; None if the model runs no neural network. A small face has None for its eye cues.
    cues: list[float | None] | None = None
    head_pose: HeadPose | None = None
    raw_label: str = UNSURE  # on video, the label of the last prediction, before smoothing and hold time
    valence: float | None = None  # None if the model runs no neural network, like `arousal` and `speaking`
    arousal: float | None = None
    speaking: bool | None = None  # None for an image, like the two durations
    gestures: Sequence[Gesture] = ()  # those that this frame completed
    distance_m: float | None = None
    present_seconds: float | None = None  # since the track started
    facing_seconds: float | None = None  # the part of that time for which `facing` was true

    @property
    def has_valid_cues(self) -> bool:
        return self.cues is not None and self.reason in CLASSIFIABLE_REASONS

    @property
    def facing(self) -> bool | None:
        """Whether the head points at the camera; None if there is no `head_pose`."""
        pose = self.head_pose
        if pose is None:
            return None
        if self.reason == "turned away":
            return False
        return abs(pose.yaw) <= MAX_FACING_YAW_DEGREES and abs(pose.pitch) <= MAX_FACING_PITCH_DEGREES

    def get_cues_by_name(self) -> dict[str, float | None] | None:
        """Return the cues rounded to three decimals, or None if there are none."""
        return dict(zip(CUES, round_values(self.cues, 3), strict=True)) if self.cues else None

    def get_head_pose_by_name(self) -> dict[str, int] | None:
        """Return the angles rounded to whole degrees, or None if there is no `head_pose`."""
        if not self.head_pose:
            return None
        return {name: round(angle) for name, angle in zip(HeadPose._fields, self.head_pose, strict=True)}


class LabelTransition(NamedTuple):
    """A face's first label, a new label, a label timeout, or the end of its track. Each becomes an event."""

    track_id: int
    emotion: str
    previous: str
    confidence: float


class Timing(NamedTuple):
    """Milliseconds per stage of a frame. The field names are public: they are the metric label `stage`."""

    detect: float
    align: float
    read: float  # track matching, classification and smoothing
    total: float


@dataclass(slots=True)
class FrameResult:
    image: ImagePyramid  # valid until the pipeline's next frame
    timestamp: float  # seconds
    faces: list[FaceResult]  # detected in this frame, largest first
    tracked_faces: list[FaceResult]  # `faces`, then the last result of each live track with no detection
    transitions: list[LabelTransition]
    timing_ms: Timing

    @property
    def labels(self) -> list[str]:
        """One label per tracked face, for the counters and the timeline. An undetected face is `unsure`."""
        undetected_count = len(self.tracked_faces) - len(self.faces)
        return [face.emotion for face in self.faces] + [UNSURE] * undetected_count
