"""The state machine that turns frame results into a rule's press and release events."""

from collections.abc import Container
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from emosense.appliance.config.pipeline_settings import Zone
from emosense.appliance.config.rules import ANY_FACE, HEAD_GESTURES, Rule
from emosense.appliance.pipeline.results import FaceResult, FrameResult
from emosense.appliance.service.rules.conditions import (
    HYSTERESIS_RATIO,
    compile_condition,
    make_cue_reader,
    make_turn_reader,
)
from emosense.appliance.service.rules.head_motion import HeadMotionMeter
from emosense.appliance.service.rules.noise_estimator import NoiseEstimator
from emosense.appliance.service.state import DROPOUT_TOLERANCE_SECONDS
from emosense.media.orientation import contains_point
from emosense.models.classification.labels import ABSENT, UNSURE

MIN_PREDICTIONS_PER_HOLD = 4
SHORT_HOLD_SECONDS = 0.5  # a shorter hold adds the face's noise margin to the cue threshold
FRAME_JITTER_SECONDS = 0.01  # a frame that is early by this much still completes a hold
GESTURE_PULSE_SECONDS = 0.5  # a gesture rule is on for this long
WHOLE_FRAME = (0, 0, 1, 1)
# These cues are measured on every frame, so they need no additional predictions.
CUES_BY_EYE_GESTURE = {
    "long_blink": "eyes_closed",
    "double_blink": "eyes_closed",
    "wink_left": "left_eye_closed",
    "wink_right": "right_eye_closed",
}

HoldKey = int | None  # a track id, or None for a hold of the whole scene: `absent`, or `faces = "all"`
type Matches = dict[HoldKey, FaceResult | None]


class TriggerEvent(NamedTuple):
    pressed: bool  # False: released
    face_result: FaceResult | None  # None for an `absent` rule
    rule: Rule


@dataclass(slots=True)
class Hold:
    """An interval during which a face matches the rule."""

    started_at: float
    last_matched_at: float
    is_complete: bool = False  # it has lasted for the rule's `hold`


class Trigger:
    """Emits one press for each gesture or uninterrupted hold, unless that completes during the cooldown.

    The rule is then on until no completed hold remains, which emits a release.
    """

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.active_press: TriggerEvent | None = None  # None while the rule is off
        self._holds: dict[HoldKey, Hold] = {}
        self._noise_estimators: dict[int, NoiseEstimator] = {}  # by track id
        self._pressed_at = -inf
        self._label = "" if rule.expression in (ANY_FACE, ABSENT) else rule.expression
        self._read_noisy_cue = (
            make_cue_reader(rule.cue) if rule.cue and rule.hold < SHORT_HOLD_SECONDS else None
        )
        self._head_motion = HeadMotionMeter(rule.gesture) if rule.gesture in HEAD_GESTURES else None
        self._is_scene_rule = rule.expression == ABSENT or rule.faces == "all"
        # The grace period bridges a blink in a long hold, and scales down so that a short hold ends promptly.
        self._grace_seconds = min(DROPOUT_TOLERANCE_SECONDS, rule.hold / 2)
        self.configure(rule.zone, 0)

    def configure(self, zone: Zone, label_hold_seconds: float, *, is_mirrored: bool = False) -> float:
        """Return the longest prediction interval that the rule allows, in seconds, or inf for no limit.

        `zone` is the rule's zone in the current orientation, and `label_hold_seconds` is `tracking.hold`.
        """
        rule, self.zone, self._is_mirrored = self.rule, zone, is_mirrored
        self._has_filters = bool(rule.min_face or rule.max_distance_m or zone != WHOLE_FRAME)
        # Smoothing delays a label by `tracking.hold`, so a rule with a shorter hold also matches raw labels.
        uses_raw_labels = rule.hold < label_hold_seconds
        self._matches_condition, *self._exclusions = (
            compile_condition(condition, is_mirrored=is_mirrored, uses_raw_labels=uses_raw_labels)
            for condition in (rule, *rule.exclusions)
        )
        needs_predictions = rule.cue not in ("", *CUES_BY_EYE_GESTURE.values()) or (
            self._label and uses_raw_labels
        )
        return rule.hold / MIN_PREDICTIONS_PER_HOLD if needs_predictions else inf

    def process_frame(self, result: FrameResult) -> TriggerEvent | None:
        """Return the press or release that `result` causes, if any."""
        if self.rule.gesture:
            return self._process_gestures(result)
        matches: Matches = {}
        if self._is_scene_rule:
            matches = self._match_scene(result)
        else:
            for face in result.faces:
                if self._matches_face(face, face.id) and self._is_counted(face, result):
                    matches[face.id] = face
        if self._read_noisy_cue:
            self._update_noise_estimates(result, matches)
        return self._update_holds(result, matches) if matches or self._holds else None

    def cancel_holds(self) -> TriggerEvent | None:
        """End every hold because frames have stopped, and return the pending release, if any."""
        self._holds = {}
        return self._release_press()

    def measure_level(self, result: FrameResult) -> float | None:
        """Return the value that the rule's threshold applies to, of the face that decides it, or None.

        That is a cue, a score, an angle in degrees, or for a rule on mere presence a distance in metres.
        """
        rule, faces = self.rule, result.faces
        if cue := rule.cue or CUES_BY_EYE_GESTURE.get(rule.gesture):
            read_level = make_cue_reader(cue)
        elif rule.turn:
            read_level = make_turn_reader(rule.turn, is_mirrored=self._is_mirrored)
        elif self._head_motion:
            read_level = self._head_motion.measure_amplitude
        elif self._label:
            read_level = lambda face: face.scores.get(self._label)  # noqa: E731
        else:
            return min((face.distance_m for face in faces if face.distance_m), default=None)
        levels = (read_level(face) for face in faces if self._is_counted(face, result))
        is_upper_limit = bool(rule.cue) and rule.cue_range[0] < 0
        select_level = min if (rule.faces == "all") != is_upper_limit else max
        return select_level((level for level in levels if level is not None), default=None)

    def _process_gestures(self, result: FrameResult) -> TriggerEvent | None:
        rule, now, head_motion = self.rule, result.timestamp, self._head_motion
        if head_motion:
            head_motion.add_frame(result)
        for face in result.faces:
            if (
                rule.gesture in face.gestures
                and self._matches_face(face, face.id)
                and self._is_counted(face, result)
                and (not head_motion or head_motion.measure_amplitude(face) >= rule.min_angle)
                and (press := self._try_press(face, now))
            ):
                return press
        is_pulse_over = self.active_press and now - self._pressed_at >= GESTURE_PULSE_SECONDS
        return self._release_press() if is_pulse_over else None

    def _update_holds(self, result: FrameResult, matches: Matches) -> TriggerEvent | None:
        now, holds, press = result.timestamp, self._holds, None
        for key, face in matches.items():
            hold = holds.get(key) or holds.setdefault(key, Hold(now, now))
            hold.last_matched_at = now
            if not hold.is_complete and now - hold.started_at >= self.rule.hold - FRAME_JITTER_SECONDS:
                hold.is_complete = True
                press = press or self._try_press(face, now)
        if len(holds) == len(matches):
            return press
        for key in holds.keys() - matches.keys():
            if now - holds[key].last_matched_at > self._grace_seconds or self._is_refuted(key, result):
                del holds[key]
        return press if any(hold.is_complete for hold in holds.values()) else self._release_press()

    def _try_press(self, face: FaceResult | None, now: float) -> TriggerEvent | None:
        rule = self.rule
        if (self.active_press and not rule.can_repeat_press) or now - self._pressed_at < rule.cooldown:
            return None
        self.active_press, self._pressed_at = TriggerEvent(True, face, rule), now
        return self.active_press

    def _release_press(self) -> TriggerEvent | None:
        press, self.active_press = self.active_press, None
        return press and press._replace(pressed=False)

    def _match_scene(self, result: FrameResult) -> Matches:
        faces = [face for face in result.tracked_faces if self._is_counted(face, result)]
        if self.rule.expression == ABSENT:
            return {} if any(self._matches_face(face, None) for face in faces) else {None: None}
        is_match = faces and result.faces and all(self._matches_face(face, None) for face in faces)
        return {None: faces[0]} if is_match else {}

    def _is_refuted(self, key: HoldKey, result: FrameResult) -> bool:
        """Return whether the unmatched hold `key` gets no grace period: a face has another definite label."""
        return self.rule.expression == ABSENT or any(
            key in (face.id, None) and face.emotion not in (self._label, UNSURE)
            for face in result.faces
            if self._label and self._is_counted(face, result)
        )

    def _is_counted(self, face: FaceResult, result: FrameResult) -> bool:
        """Return whether `face` passes the rule's `min_face`, `max_distance_m` and `zone` filters."""
        if not self._has_filters:
            return True
        rule, box, image = self.rule, face.detection.rotated_box, result.image
        return (
            face.detection.box[2] >= rule.min_face
            and (not rule.max_distance_m or (face.distance_m or inf) <= rule.max_distance_m)
            and contains_point(self.zone, box.x / image.width, box.y / image.height)
        )

    def _matches_face(self, face: FaceResult, key: HoldKey) -> bool:
        margin, factor = 0.0, 1.0
        if self._holds and (hold := self._holds.get(key)) and hold.is_complete:
            factor = HYSTERESIS_RATIO
        if self._noise_estimators and (estimator := self._noise_estimators.get(face.id)):
            margin = estimator.margin
        return (
            self._matches_condition(face, margin, factor)
            and (not self.rule.facing or face.facing is True)
            and not (self._exclusions and any(matches(face, 0, 1) for matches in self._exclusions))
        )

    def _update_noise_estimates(self, result: FrameResult, matches: Container[HoldKey]) -> None:
        assert self._read_noisy_cue
        now, estimators = result.timestamp, self._noise_estimators
        for face in result.faces:
            if face.head_pose:
                if face.id not in estimators:
                    estimators[face.id] = NoiseEstimator(face.head_pose, now)
                is_held = face.id in matches or None in matches
                cue = self._read_noisy_cue(face) or 0
                estimators[face.id].add_sample(cue, face.head_pose, now, is_held=is_held)
        if len(estimators) > len(result.tracked_faces):
            track_ids = {face.id for face in result.tracked_faces}
            self._noise_estimators = {key: estimators[key] for key in estimators.keys() & track_ids}
