"""Classifies one tracked face over time: schedules predictions, smooths them, and emits label transitions."""

import math
from dataclasses import replace

from emosense.appliance.config.pipeline_settings import TrackingSettings
from emosense.appliance.pipeline.evidence import discount_speech, penalize_unsupported_labels
from emosense.appliance.pipeline.face_dynamics import FaceDynamics
from emosense.appliance.pipeline.neutral_baseline import NeutralBaseline
from emosense.appliance.pipeline.quality import check_face_quality
from emosense.appliance.pipeline.results import FaceResult, LabelTransition
from emosense.appliance.pipeline.smoothing import LabelSmoother, compute_smoothed_thresholds, select_label
from emosense.firmware.kernels import ImagePyramid, compute_patch_distance
from emosense.models.classification.base import ExpressionModel
from emosense.models.classification.frame_network import FrameMeasurement
from emosense.models.classification.labels import ABSENT, NEUTRAL, UNSURE
from emosense.models.classification.prediction import EYES_CLOSED, SMILE, Prediction
from emosense.models.detection.appearance import THUMBNAIL_SIDE_PIXELS, Thumbnail
from emosense.models.detection.geometry import Detection

THUMBNAIL_CHANGE_THRESHOLD = 9.0  # the patch distance above which a face is classified early
# Head motion and speech change the thumbnail but not the scores. After this many consecutive early
# predictions that changed nothing, the model's `changing_interval_seconds` is multiplied by the factor.
BACKOFF_PREDICTION_COUNT, BACKOFF_FACTOR = 2, 2.0
LABEL_TIMEOUT_SECONDS = 1.8  # an emitted label expires after this long without a frame that confirms it
MAX_PREDICTION_WEIGHT_SECONDS = 0.14  # caps one prediction's weight, unless the frame interval is longer


class TrackClassifier:
    """If `settings` is None, the face is classified on every frame, without smoothing or hold time."""

    def __init__(self, model: ExpressionModel, settings: TrackingSettings | None, now: float) -> None:
        self._settings = settings
        self._last_event_label = ABSENT
        self._label_confirmed_at = -math.inf  # the last frame whose label was `_last_event_label`
        self._dynamics = FaceDynamics(now)
        self._started_at = now
        self._facing_seconds = 0.0
        self._reset_model_state(model)

    def _reset_model_state(self, model: ExpressionModel) -> None:
        self._model, requirements = model, model.requirements
        self.provides_attributes = requirements.provides_attributes
        self._steady_interval_seconds = requirements.steady_interval_seconds
        self._changing_interval_seconds = requirements.changing_interval_seconds
        self._baseline = NeutralBaseline(model.labels)
        self._smoother = LabelSmoother(model.labels, self._settings)
        self._track_state: dict[str, object] = {}  # owned by the model
        self._last_predicted_at = -math.inf
        self.last_prediction: Prediction | None = None
        self._cues: list[float] | None = None
        self._raw_label = UNSURE
        self._redundant_prediction_count = 0

    def set_model(self, model: ExpressionModel) -> None:
        """If `model` is not the current model, switch to it and discard all model-dependent state."""
        if model is not self._model:
            self._reset_model_state(model)

    def apply_settings(self, settings: TrackingSettings) -> None:
        self._settings = settings
        self._smoother.apply_settings(settings)

    def is_prediction_due(self, now: float, max_interval_seconds: float) -> bool:
        """Return whether the model's steady interval or `max_interval_seconds` has elapsed."""
        if self._settings is None:
            return True
        interval_seconds = min(self._steady_interval_seconds, max_interval_seconds)
        return now - self._last_predicted_at >= interval_seconds

    def needs_early_prediction(self, thumbnail: Thumbnail, now: float) -> bool:
        """Return whether `thumbnail` has changed, or the smoother or baseline has not converged.

        Return False until the model's `changing_interval_seconds` has elapsed.
        """
        factor = BACKOFF_FACTOR if self._redundant_prediction_count >= BACKOFF_PREDICTION_COUNT else 1.0
        if now - self._last_predicted_at < self._changing_interval_seconds * factor:
            return False
        return (
            self._smoother.is_unstable
            or self._baseline.is_initializing
            or compute_patch_distance(thumbnail, self._last_thumbnail, THUMBNAIL_SIDE_PIXELS)
            > THUMBNAIL_CHANGE_THRESHOLD
        )

    def add_measurement(
        self, measurement: FrameMeasurement, face_size: float, now: float, is_mirrored: bool
    ) -> None:
        self._dynamics.update(
            measurement, face_size, self._cues[SMILE] if self._cues else 0.0, now, is_mirrored
        )

    def predict(self, image: ImagePyramid, detection: Detection, now: float) -> Prediction:
        return self._model.predict(image, detection, now, self._track_state)

    def add_prediction(
        self,
        prediction: Prediction,
        image: ImagePyramid,
        detection: Detection,
        thumbnail: Thumbnail,
        now: float,
        frame_interval_seconds: float,
    ) -> None:
        """Update the baseline and the smoother with `prediction`, weighted by the time since the last one."""
        max_weight_seconds = max(MAX_PREDICTION_WEIGHT_SECONDS, frame_interval_seconds)
        weight_seconds = min(now - self._last_predicted_at, max_weight_seconds)
        is_early = now - self._last_predicted_at < self._steady_interval_seconds
        self._last_predicted_at, self.last_prediction = now, prediction
        self._last_thumbnail: Thumbnail = thumbnail
        quality_issue = check_face_quality(image, detection, prediction)
        labels = self._model.labels
        if self._dynamics.speech.evidence and prediction.attributes:
            prediction = discount_speech(
                labels, prediction, prediction.attributes, self._dynamics.speech.evidence
            )
        scores, self._cues, baseline_weight = self._baseline.adjust_prediction(
            prediction, 0.0 if quality_issue else weight_seconds
        )
        if self._cues:
            scores = penalize_unsupported_labels(labels, scores, self._cues, 1 - prediction.adapter_weight)
        thresholds = (
            compute_smoothed_thresholds(self._model, baseline_weight)
            if prediction.baseline_terms
            else self._model.thresholds
        )
        self._raw_label = UNSURE if quality_issue else select_label(labels, scores, thresholds)
        self._smoother.add(scores, thresholds, quality_issue, now, weight_seconds)
        is_redundant = is_early and not (self._smoother.is_unstable or self._baseline.is_initializing)
        self._redundant_prediction_count = self._redundant_prediction_count + 1 if is_redundant else 0

    def mark_detected(
        self,
        track_id: int,
        detection: Detection,
        distance_m: float | None,
        now: float,
        frame_interval_seconds: float,
    ) -> LabelTransition | None:
        """Update `result` for a frame in which the face was detected. Return the transition, if any."""
        label, scores = self._smoother.label, self._smoother.scores
        confidence = scores.get(label) or max(scores.values())
        if label == UNSURE:
            transition = self._expire_label(track_id, confidence, now)
        else:
            self._label_confirmed_at = now
            transition = self._emit_label(track_id, label, confidence)
        result = FaceResult(
            track_id,
            detection,
            label,
            self._smoother.reason if label == UNSURE else None,
            confidence,
            scores,
            self._last_event_label if now - self._label_confirmed_at < LABEL_TIMEOUT_SECONDS else None,
            now == self._last_predicted_at,
        )
        result.raw_label, result.distance_m = self._raw_label, distance_m
        result.present_seconds = now - self._started_at
        if self._cues:
            result.cues = [*self._cues[:EYES_CLOSED], *self._dynamics.eye_cues]
        if attributes := self.last_prediction and self.last_prediction.attributes:
            result.head_pose = attributes.head_pose
            result.valence, result.arousal = attributes.valence, attributes.arousal
            result.speaking, result.gestures = self._dynamics.speech.is_speaking, self._dynamics.gestures
            if result.facing:
                self._facing_seconds += min(frame_interval_seconds, now - self._started_at)
            result.facing_seconds = self._facing_seconds
        self.result: FaceResult = result
        return transition

    def mark_missed(self, now: float) -> LabelTransition | None:
        """Update `result` for a frame in which the live track had no detection. Return any transition."""
        if self.result.gestures:
            self.result = replace(self.result, gestures=())
        if now - self._label_confirmed_at < LABEL_TIMEOUT_SECONDS:
            return None
        reason = self.result.reason or "turned away"
        self.result = replace(self.result, emotion=UNSURE, reason=reason, last_event_label=None, fresh=False)
        return self._expire_label(self.result.id, self.result.confidence, now)

    def end_track(self) -> LabelTransition | None:
        """Return the transition to `absent`, or None if the track never emitted a label."""
        return None if self._last_event_label == ABSENT else self._emit_label(self.result.id, ABSENT, 1.0)

    def _expire_label(self, track_id: int, confidence: float, now: float) -> LabelTransition | None:
        """Return a transition to `unsure` if a label other than `neutral` has timed out."""
        if (
            self._last_event_label in (ABSENT, NEUTRAL)
            or now - self._label_confirmed_at < LABEL_TIMEOUT_SECONDS
        ):
            return None
        return self._emit_label(track_id, UNSURE, confidence)

    def _emit_label(self, track_id: int, label: str, confidence: float) -> LabelTransition | None:
        """Return the transition to `label`, or None if it equals the last emitted label."""
        previous_label, self._last_event_label = self._last_event_label, label
        if label == previous_label:
            return None
        return LabelTransition(track_id, label, previous_label, confidence)
