"""Compiles a condition to functions of one face. They run on every frame, so each does the minimum."""

from collections.abc import Callable

from emosense.appliance.config.rules import ANY_FACE, Condition
from emosense.appliance.pipeline.results import CLASSIFIABLE_REASONS, FaceResult
from emosense.models.classification.labels import ABSENT
from emosense.models.classification.prediction import CUES, HeadPose

HYSTERESIS_RATIO = 0.7  # a completed hold lasts until its level falls below this fraction of the threshold

type LevelReader = Callable[[FaceResult], float | None]
# The arguments are a face, a margin to add to `above`, and a factor that relaxes the thresholds (1: none).
type FacePredicate = Callable[[FaceResult, float, float], bool]


def make_cue_reader(cue: str) -> LevelReader:
    index = CUES.index(cue)
    return lambda face: face.cues[index] if face.cues and face.reason in CLASSIFIABLE_REASONS else None


def make_turn_reader(direction: str, *, is_mirrored: bool) -> LevelReader:
    """The level is the head's angle towards `direction`, in degrees."""
    index = HeadPose._fields.index("pitch" if direction in ("up", "down") else "yaw")
    # Without a mirror, the person's left is the image's right, where the yaw is positive.
    sign = 1 if direction in ("up", "right" if is_mirrored else "left") else -1
    return lambda face: sign * face.head_pose[index] if face.head_pose else None


def compile_condition(condition: Condition, *, is_mirrored: bool, uses_raw_labels: bool) -> FacePredicate:
    """With `uses_raw_labels`, an expression also matches the label before smoothing."""
    matches_subject = _compile_subject(condition, is_mirrored, uses_raw_labels)
    if condition.speaking:
        return lambda face, margin, factor: bool(face.speaking) and matches_subject(face, margin, factor)
    return matches_subject


def _compile_subject(condition: Condition, is_mirrored: bool, uses_raw_labels: bool) -> FacePredicate:
    label, min_score, min_angle = condition.expression, condition.min_score, condition.min_angle
    if condition.cue:
        read_cue, (lower, upper) = make_cue_reader(condition.cue), condition.cue_range
        return lambda face, margin, factor: (
            (level := read_cue(face)) is not None
            and (lower < 0 or level > (lower + margin) * factor)
            and (level < upper or (factor < 1 and level < min(upper / factor, (1 + upper) / 2)))
        )
    if condition.turn:
        read_angle = make_turn_reader(condition.turn, is_mirrored=is_mirrored)
        return lambda face, _margin, factor: (read_angle(face) or 0) > min_angle * factor
    if label in ("", ANY_FACE, ABSENT):
        return lambda _face, _margin, _factor: True
    return lambda face, _margin, factor: (
        (face.emotion == label or (uses_raw_labels and face.raw_label == label))
        and face.scores.get(label, 0) >= min_score * factor
    )
