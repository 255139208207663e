"""The conditions of a rule, which `[[actions]]` and /api/rules share."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, convert
from msgspec.structs import force_setattr

from emosense.appliance.config.pipeline_settings import Zone
from emosense.common.errors import UsageError
from emosense.models.classification.labels import ABSENT
from emosense.models.classification.prediction import CUES, Cue

ANY_FACE = "any"
DEFAULT_CUE_THRESHOLD = 0.3
DEFAULT_TURN_DEGREES = 20.0
HEAD_GESTURES = "nod", "shake"
MAX_FACING_DEGREES = 25  # as in the pipeline, which this package may not import
RULE_NAME_DESCRIPTION = "a name of up to 40 ASCII letters, digits, - and _"
RULE_NAME_PATTERN = r"[A-Za-z0-9_-]{1,40}"  # valid in a topic, a URL path and a Home Assistant unique id

DurationSeconds = Annotated[float, Meta(ge=0, le=86_400)]
CueThreshold = Annotated[float, Meta(gt=0, lt=1)]
EventGesture = Literal["long_blink", "double_blink", "wink_left", "wink_right", "nod", "shake"]


class Condition(Struct, frozen=True, forbid_unknown_fields=True):
    """A predicate on one face in one frame. `expression`, `cue` and `turn` are mutually exclusive."""

    expression: str = ""  # a label; in a rule, also `any` or `absent`
    min_score: Annotated[float, Meta(ge=0, lt=1)] = 0  # of the label
    cue: Literal[Cue, ""] = ""
    above: CueThreshold | UnsetType = UNSET  # DEFAULT_CUE_THRESHOLD, unless `below` is set
    below: CueThreshold | UnsetType = UNSET
    turn: Literal["left", "right", "up", "down", ""] = ""  # the person's own left and right
    # In degrees: of `turn` (0: DEFAULT_TURN_DEGREES), or the peak-to-peak amplitude of a nod or a shake.
    min_angle: Annotated[float, Meta(ge=0, le=60)] = 0
    speaking: bool = False

    def __post_init__(self) -> None:
        if self.above is UNSET and self.below is UNSET:
            force_setattr(self, "above", DEFAULT_CUE_THRESHOLD)
        if self.turn and not self.min_angle:
            force_setattr(self, "min_angle", DEFAULT_TURN_DEGREES)
        self._validate_fields()

    @property
    def cue_range(self) -> tuple[float, float]:
        """The exclusive bounds of `cue`. A bound that is not set lies outside the range of every cue."""
        return -1 if self.above is UNSET else self.above, 2 if self.below is UNSET else self.below

    def _validate_fields(self) -> None:
        self._validate_subject([self.expression, self.cue, self.turn], is_optional=self.speaking)

    def _validate_subject(self, subjects: Sequence[str], *, is_optional: bool) -> None:
        subject_count = sum(map(bool, subjects))
        if subject_count > 1 or not (subject_count or is_optional):
            raise UsageError("a rule requires either an `expression` or a `cue`, a `gesture` or a `turn`")
        lower, upper = self.cue_range
        if self.cue and lower >= upper:
            raise UsageError(f"{self.cue} can never be both above {lower:g} and below {upper:g}")


Exclusions = Annotated[
    str | Condition | tuple[str | Condition, ...],
    Meta(
        description='a cue, a label, "speaking", a table such as { cue = "mouth_open", above = 0.2 }, '
        "or a list of those"
    ),
]


class Rule(Condition, frozen=True, forbid_unknown_fields=True):
    gesture: Literal[EventGesture, ""] = (
        ""  # in place of `expression`, `cue` or `turn`; `hold` does not apply
    )
    unless: Exclusions = ()  # a face that matches any of these does not match the rule
    faces: Literal["any", "all"] = "any"
    facing: bool = False
    # `min_face`, `max_distance_m` (0: no limit) and `zone` select the faces that count.
    min_face: Annotated[int, Meta(ge=0, le=100_000)] = 0
    max_distance_m: Annotated[float, Meta(ge=0, le=100)] = 0
    zone: Zone = (0, 0, 1, 1)
    hold: DurationSeconds = 2
    cooldown: DurationSeconds = 30

    @property
    def subject(self) -> str:
        """The main condition, for messages."""
        return self.expression or self.cue or self.gesture or self.turn or ANY_FACE

    @property
    def can_repeat_press(self) -> bool:
        """Whether another face's hold fires the rule again while it is on."""
        return False

    @property
    def exclusions(self) -> list[Condition]:
        """`unless`, with each name expanded to its condition."""
        items = self.unless if isinstance(self.unless, tuple) else (self.unless,)
        return [_parse_exclusion(item) if isinstance(item, str) else item for item in items if item]

    def find_model_conflict(self, labels: Sequence[str], *, has_attributes: bool) -> str | None:
        """Return why the rule cannot work with a model that has `labels`, or None if it can.

        `has_attributes` is whether the model provides cues and head pose.
        """
        conditions = [self, *self.exclusions]
        for condition in conditions:
            allowed = ("", *labels, ABSENT, ANY_FACE) if condition is self else ("", *labels)
            if condition.expression not in allowed:
                key = "expression" if condition is self else "unless"
                return f"{key} {condition.expression!r} is not one of the labels: {', '.join(labels)}"
        needs_attributes = any(item.cue or item.turn or item.speaking for item in conditions)
        if (needs_attributes or self.facing or self.gesture) and not has_attributes:
            return 'the model provides neither cues nor facing; model.name = "default" does'
        return None

    def _validate_fields(self) -> None:
        subjects = [self.expression, self.cue, self.gesture, self.turn]
        self._validate_subject(subjects, is_optional=self.speaking or self.facing)
        if contradiction := self._find_contradiction():
            raise UsageError(f"the rule on {self.subject!r} can never fire: {contradiction}")

    def _find_contradiction(self) -> str | None:
        x, y, width, height = self.zone
        if not (width and height) or 1 in (x, y):
            return f"it has zone = {list(self.zone)}; its width and height must be above 0, inside the frame"
        if self.faces == "all" and (self.gesture or self.expression == ABSENT):
            return 'faces = "all" does not apply to a gesture or to `absent`'
        if self.turn and self.facing and self.min_angle >= MAX_FACING_DEGREES:
            return f"a face that is turned by min_angle = {self.min_angle:g} degrees is not `facing`"
        if any(map(self._is_covered_by, self.exclusions)):
            return "`unless` excludes every face that it matches"
        return None

    def _is_covered_by(self, other: Condition) -> bool:
        """Return whether each face that matches this rule also matches `other`."""
        (lower, upper), (other_lower, other_upper) = self.cue_range, other.cue_range
        return (
            (self.speaking or not other.speaking)
            and (not other.cue or (other.cue == self.cue and other_lower <= lower and upper <= other_upper))
            and (not other.turn or (other.turn == self.turn and other.min_angle <= self.min_angle))
            and other.expression in ("", self.expression)
            and other.min_score <= self.min_score
        )


def _parse_exclusion(name: str) -> Condition:
    if name == "speaking":
        return Condition(speaking=True)
    return convert({"cue" if name in CUES else "expression": name}, Condition)
