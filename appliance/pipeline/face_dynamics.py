"""What one tracked face does from frame to frame: speech, eye closure and gestures."""

from math import inf

from emosense.appliance.pipeline.eye_gestures import MIN_FACE_SIZE_PIXELS, EyeGestureDetector
from emosense.appliance.pipeline.head_gestures import HeadGestureDetector
from emosense.appliance.pipeline.speech import SpeechDetector
from emosense.models.classification.frame_network import FrameMeasurement
from emosense.models.classification.prediction import Gesture

MAX_INTERVAL_SECONDS = 0.35  # no gesture spans a longer gap between two measurements
SPEECH_PAUSE_SECONDS = 0.5  # for gestures, speech outlasts its evidence by this long
WARM_UP_SECONDS = 0.8  # it takes this long to know whether a new face speaks
UNMEASURED_EYE_CUES: list[float | None] = [None] * 3


class FaceDynamics:
    def __init__(self, timestamp: float) -> None:
        self.speech = SpeechDetector()
        self.eye_cues = UNMEASURED_EYE_CUES
        self.gestures: list[Gesture] = []  # those that the last measurement completed
        self._eyes, self._head = EyeGestureDetector(), HeadGestureDetector()
        self._measured_at = -inf
        self._maybe_speaking_until = timestamp + WARM_UP_SECONDS

    def update(
        self,
        measurement: FrameMeasurement,
        face_size: float,
        smile_cue: float,
        timestamp: float,
        is_mirrored: bool,
    ) -> None:
        """`face_size` is in pixels. `is_mirrored` says that the frame is a mirror image."""
        interval_seconds, self._measured_at = timestamp - self._measured_at, timestamp
        if interval_seconds > MAX_INTERVAL_SECONDS:
            self._eyes, self._head, interval_seconds = EyeGestureDetector(), HeadGestureDetector(), 0.0
        self.speech.update(measurement, timestamp)
        if self.speech.evidence:
            self._maybe_speaking_until = timestamp + SPEECH_PAUSE_SECONDS
        may_be_speaking = timestamp < self._maybe_speaking_until
        if face_size < MIN_FACE_SIZE_PIXELS:
            self.eye_cues, self.gestures = UNMEASURED_EYE_CUES, []
        else:
            self._eyes.update_cues(measurement, smile_cue, interval_seconds, is_mirrored)
            self.eye_cues = [*self._eyes.cues]
            self.gestures = self._eyes.detect_gestures(
                timestamp, interval_seconds, self.speech.is_speaking, may_be_speaking
            )
        if gesture := self._head.detect_gesture(
            measurement.yaw, measurement.pitch, timestamp, may_be_speaking
        ):
            self.gestures.append(gesture)
