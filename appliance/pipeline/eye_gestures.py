"""One face's eye closure cues, and its blinks and winks.

Two signals are combined. The lid drop is how far an eye's aperture is below that person's open eye; it sees a
blink that a frame catches only halfway. The frame network's `closed` logit tells a closed eye from a squint
or a downward gaze, which lower the lids as far.
"""

from math import inf

from emosense.models.classification.frame_network import FrameMeasurement
from emosense.models.classification.prediction import Gesture

MIN_FACE_SIZE_PIXELS = 48  # below this, the eyes are not measured
# Apertures in face sizes. The open one adapts to each person, from frames in which the eye is not closing.
CLOSED_APERTURE, MIN_OPEN_APERTURE, DEFAULT_OPEN_APERTURE = 0.008, 0.025, 0.045
OPEN_APERTURE_TIME_CONSTANT_SECONDS = 1.0
OPEN_LOGIT, CLOSED_LOGIT = -1.7, 1.3  # the cue's upper limit rises from 0 to 1 between these
BOWED_PITCH_DEGREES, LOGIT_PER_BOWED_DEGREE = -10.0, 0.35  # below this pitch, lowered lids look closed
FULL_SMILE_LOGIT = 1.2  # and so do the narrowed eyes of a smile
CLOSED_CUE, REOPENED_CUE = 0.5, 0.15
FULL_BLINK_CUE = 0.8  # which both eyes reach in each blink of a double blink
BLINK_DROP, REOPENED_DROP = 0.35, 0.3
# A blurred eye's drop is noisy, so it must be deeper.
BLINK_DROP_PER_NOISE, NOISE_TIME_CONSTANT_SECONDS = 2.5, 1.0
LONG_BLINK_SECONDS, WINK_SECONDS = 0.7, 0.3
MAX_HELD_BOW_DEGREES = 7.0  # if the head drops further as the eyes close, the person is looking down
OPEN_PITCH_DEGREES_PER_SECOND = 5.0  # at which the reference for that follows a lower head
MAX_DOUBLE_BLINK_SECONDS = 0.6  # from the end of the first blink to the end of the second
MAX_OPEN_DROP = 0.5  # of the other eye, during a wink
MIN_WINK_LOGIT_DIFFERENCE = 3.0  # between the eyes
FRAME_JITTER_SECONDS = 0.01


class _Eye:
    def __init__(self) -> None:
        self.drop = self.cue = 0.0
        self.is_closed = self.is_open = False  # an eye in between is neither
        self._open_aperture = DEFAULT_OPEN_APERTURE
        self._open_seconds = 0.0

    def update(self, logit: float, aperture: float, interval_seconds: float) -> None:
        self.drop = min(
            max((self._open_aperture - aperture) / (self._open_aperture - CLOSED_APERTURE), 0.0), 1.0
        )
        self.cue = min(self.drop, max((logit - OPEN_LOGIT) / (CLOSED_LOGIT - OPEN_LOGIT), 0.0))
        self.is_closed = self.cue > (REOPENED_CUE if self.is_closed else CLOSED_CUE)
        self.is_open = logit < 0 and self.drop < MAX_OPEN_DROP
        if interval_seconds and logit < OPEN_LOGIT:
            self._open_seconds = min(
                self._open_seconds + interval_seconds, OPEN_APERTURE_TIME_CONSTANT_SECONDS
            )
            fraction = min(interval_seconds / self._open_seconds, 1.0)
            self._open_aperture += (max(aperture, MIN_OPEN_APERTURE) - self._open_aperture) * fraction


class EyeGestureDetector:
    """Left and right are the person's own."""

    def __init__(self) -> None:
        self._left, self._right = _Eye(), _Eye()
        self._blink_started_at: float | None = None
        self._last_drop = self._drop_noise = 0.0
        self._is_full_blink = False  # both eyes were seen closed during it
        self._full_blink_ended_at = -inf
        self._held_gesture: Gesture | None = None  # what the eyes show, and have shown since `_held_since`
        self._held_since = 0.0
        self._is_hold_reported = False
        self._is_asymmetric = False
        self._pitch = 0.0
        self._open_pitch = -inf  # the highest recent pitch with open eyes

    @property
    def cues(self) -> list[float]:
        """`eyes_closed`, `left_eye_closed` and `right_eye_closed`."""
        return [min(self._left.cue, self._right.cue), self._left.cue, self._right.cue]

    def update_cues(
        self, measurement: FrameMeasurement, smile_cue: float, interval_seconds: float, is_mirrored: bool
    ) -> None:
        """`interval_seconds` is the time since the last measurement, and `is_mirrored` is the image's."""
        penalty = max(BOWED_PITCH_DEGREES - measurement.pitch, 0.0) * LOGIT_PER_BOWED_DEGREE
        penalty += smile_cue * FULL_SMILE_LOGIT
        self._pitch = measurement.pitch
        if not (self._left.is_closed or self._right.is_closed):
            self._open_pitch = max(
                self._pitch, self._open_pitch - OPEN_PITCH_DEGREES_PER_SECOND * interval_seconds
            )
        image_left, image_right = (self._left, self._right) if is_mirrored else (self._right, self._left)
        left_logit = measurement.left_closed_logit - penalty
        right_logit = measurement.right_closed_logit - penalty
        self._is_asymmetric = abs(left_logit - right_logit) > MIN_WINK_LOGIT_DIFFERENCE
        if not self._is_asymmetric:  # the eyes act together, so each supports the other
            mean_logit = (left_logit + right_logit) / 2
            left_logit, right_logit = max(left_logit, mean_logit), max(right_logit, mean_logit)
        image_left.update(left_logit, measurement.left_aperture, interval_seconds)
        image_right.update(right_logit, measurement.right_aperture, interval_seconds)

    def detect_gestures(
        self, timestamp: float, interval_seconds: float, is_speaking: bool, may_be_speaking: bool
    ) -> list[Gesture]:
        """Return the gestures that the last `update_cues` completes. Speech has only plain blinks.

        The short gestures are easily mistaken, so `may_be_speaking` is enough to rule them out.
        """
        gestures = self._detect_blinks(timestamp, interval_seconds, may_be_speaking)
        left, right = self._left, self._right
        held: Gesture | None = None
        if left.is_closed and right.is_closed:
            held = "long_blink"
        elif left.is_closed and right.is_open and self._is_asymmetric:
            held = "wink_left"
        elif right.is_closed and left.is_open and self._is_asymmetric:
            held = "wink_right"
        if held != self._held_gesture:
            # The eyes changed at some time since the previous frame.
            self._held_gesture, self._held_since = held, timestamp - interval_seconds / 2
        if not (left.is_closed or right.is_closed):
            self._is_hold_reported = False
        hold_seconds, is_speech = (
            (LONG_BLINK_SECONDS, is_speaking) if held == "long_blink" else (WINK_SECONDS, may_be_speaking)
        )
        is_due = timestamp - self._held_since >= hold_seconds - FRAME_JITTER_SECONDS
        is_looking_down = self._open_pitch - self._pitch > MAX_HELD_BOW_DEGREES
        if held and is_due and not (self._is_hold_reported or is_speech or is_looking_down):
            self._is_hold_reported = True
            gestures.append(held)
        return gestures

    def _detect_blinks(self, timestamp: float, interval_seconds: float, is_speaking: bool) -> list[Gesture]:
        left, right = self._left, self._right
        drop = (left.drop + right.drop) / 2
        change, self._last_drop = abs(drop - self._last_drop), drop
        if self._blink_started_at is None:
            min_drop = BLINK_DROP + BLINK_DROP_PER_NOISE * self._drop_noise
            if drop < min_drop or min(left.drop, right.drop) < BLINK_DROP / 2:
                self._drop_noise += (
                    (change - self._drop_noise) * interval_seconds / NOISE_TIME_CONSTANT_SECONDS
                )
                return []
            self._blink_started_at, self._is_full_blink = timestamp, False
        self._is_full_blink |= min(left.cue, right.cue) > FULL_BLINK_CUE
        if drop > REOPENED_DROP:
            return []
        duration_seconds, self._blink_started_at = timestamp - self._blink_started_at, None
        if duration_seconds >= LONG_BLINK_SECONDS:
            return []
        if self._is_full_blink and not is_speaking:
            if timestamp - self._full_blink_ended_at <= MAX_DOUBLE_BLINK_SECONDS:
                self._full_blink_ended_at = -inf
                return ["blink", "double_blink"]
            self._full_blink_ended_at = timestamp
        return ["blink"]
