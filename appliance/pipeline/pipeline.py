"""Converts pixels to face results and label transitions, using only frame timestamps and no I/O."""

import math
from itertools import count
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from emosense.appliance.config import Settings
from emosense.appliance.config.pipeline_settings import Zone
from emosense.appliance.pipeline.face_detector import FaceDetector
from emosense.appliance.pipeline.face_dynamics import FaceDynamics
from emosense.appliance.pipeline.quality import check_face_quality
from emosense.appliance.pipeline.results import FaceResult, FrameResult, LabelTransition, Timing
from emosense.appliance.pipeline.smoothing import select_label
from emosense.appliance.pipeline.track_classifier import TrackClassifier
from emosense.appliance.pipeline.tracking import (
    IDENTITY_SWITCH_THRESHOLD_LOW,
    Track,
    is_identity_switch,
    match_tracks,
)
from emosense.firmware.kernels import ImagePyramid
from emosense.models.classification.base import ExpressionModel
from emosense.models.classification.frame_network import FrameNetwork
from emosense.models.classification.labels import ABSENT, UNSURE
from emosense.models.classification.prediction import EYES_CLOSED, SMILE, Prediction
from emosense.models.detection.appearance import Thumbnail
from emosense.models.detection.geometry import Detection, RotatedBox
from emosense.models.detection.input_specs import THUMBNAIL_SPEC
from emosense.models.loader import load_model

DEFAULT_FIELD_OF_VIEW_DEGREES = 66.0  # of the standard Camera Modules
FACE_SIZE_METRES = 0.157  # of a face whose eyes, 0.4 sizes apart, are an adult's 63 mm apart


def _compute_timing(started_at: float, detected_at: float, aligned_at: float, classified_at: float) -> Timing:
    return Timing(
        (detected_at - started_at) * 1e3,
        (aligned_at - detected_at) * 1e3,
        (classified_at - aligned_at) * 1e3,
        (perf_counter() - started_at) * 1e3,
    )


class Pipeline:
    """Not thread-safe. A new `model` or `ignore_zones` takes effect from the next frame."""

    def __init__(
        self,
        settings: Settings,
        model: ExpressionModel | None = None,
        *,
        cropped: bool = False,
        every_frame: bool = False,
    ) -> None:
        """`model` defaults to `settings.model.name`. With `cropped`, each image is treated as one face.

        With `every_frame`, each face is classified on each video frame, without smoothing or hold time.
        """
        self.model = model or load_model(settings.model.name)
        self.max_prediction_interval_seconds = math.inf  # per face, even if its thumbnail does not change
        self.field_of_view_degrees = DEFAULT_FIELD_OF_VIEW_DEGREES  # across the frame's longer side
        self._cropped, self._is_mirrored = cropped, settings.camera.mirror
        self._detector = FaceDetector(settings.detector, cropped)
        self._detector_settings = settings.detector
        self._gap_seconds = settings.tracking.gap
        self._smoothing_settings = None if every_frame else settings.tracking
        self._tracks: list[Track] = []
        self._track_ids = count(1)
        self._timestamp = -math.inf
        self._frame_network: FrameNetwork | None = None  # loaded on first use

    @property
    def ignore_zones(self) -> tuple[Zone, ...]:
        return self._detector.ignore_zones

    @ignore_zones.setter
    def ignore_zones(self, zones: tuple[Zone, ...]) -> None:
        self._detector.ignore_zones = zones

    def apply_settings(self, settings: Settings) -> None:
        """Apply `settings.detector` and `settings.tracking` between frames, keeping the existing tracks."""
        if settings.detector != self._detector_settings:
            self._detector = FaceDetector(settings.detector, self._cropped)
            self._detector_settings = settings.detector
        self._gap_seconds, self._smoothing_settings = settings.tracking.gap, settings.tracking
        self._is_mirrored = settings.camera.mirror
        for track in self._tracks:
            track.classifier.apply_settings(settings.tracking)

    def reset(self, *, reset_ids: bool = False) -> None:
        """Discard all tracks without emitting transitions. With `reset_ids`, track ids restart from 1."""
        if reset_ids:
            self._track_ids = count(1)
        self._tracks.clear()
        self._detector.backend.reset()
        self._timestamp = -math.inf

    def process_image(self, pixels: NDArray[np.uint8]) -> FrameResult:
        """Search the whole image and classify each face, without tracking or smoothing."""
        started_at, model = perf_counter(), self.model
        image = ImagePyramid(pixels)
        detections = self._detector.backend.detect_in_image(image)
        detected_at = perf_counter()
        detections = self._detector.filter_and_align(image, detections)
        aligned_at = perf_counter()
        faces: list[FaceResult] = []
        for detection in detections:
            if self._is_reportable(prediction := model.predict(image, detection, 0.0, {})):
                faces.append(self._make_image_result(len(faces) + 1, prediction, image, detection))
        classified_at = perf_counter()
        transitions = [
            LabelTransition(face.id, face.last_event_label, ABSENT, face.confidence)
            for face in faces
            if face.last_event_label
        ]
        timing = _compute_timing(started_at, detected_at, aligned_at, classified_at)
        return FrameResult(image, 0.0, faces, faces, transitions, timing)

    def process_frame(self, pixels: NDArray[np.uint8], timestamp: float) -> FrameResult:
        """Process the next video frame. For tracking, `timestamp` (seconds) is clamped to never decrease."""
        started_at, image = perf_counter(), ImagePyramid(pixels)
        previous_timestamp, now = self._timestamp, max(timestamp, self._timestamp)
        self._timestamp = now
        expired_tracks = [
            track
            for track in self._tracks
            if track.last_detected_at < previous_timestamp
            and now - track.last_detected_at > self._gap_seconds
        ]
        transitions = [self._end_track(track) for track in expired_tracks]
        thumbnail_cache: dict[RotatedBox, Thumbnail] = {}  # for faces located by template tracking
        expected = [self._predict_location(track, image, thumbnail_cache) for track in self._tracks]
        detections = self._detector.backend.detect_in_frame(image, now, expected)
        detected_at = perf_counter()
        if not (detections or self._tracks or transitions):  # fast path: most frames show an empty scene
            timing = _compute_timing(started_at, detected_at, detected_at, detected_at)
            return FrameResult(image, timestamp, [], [], [], timing)

        detections = self._detector.filter_and_align(image, detections)
        aligned_at = perf_counter()
        thumbnails = [
            thumbnail_cache.get(detection.rotated_box)
            or image.extract_patch(detection.rotated_box, THUMBNAIL_SPEC)
            for detection in detections
        ]
        matches = match_tracks(self._tracks, detections, thumbnails, now)
        interval_seconds = now - previous_timestamp if math.isfinite(previous_timestamp) else 0.0
        detected_tracks = [
            self._update_track(
                matches[index], image, detection, thumbnails[index], interval_seconds, transitions
            )
            for index, detection in enumerate(detections)
        ]
        classified_at = perf_counter()

        faces = [track.classifier.result for track in detected_tracks if track.id]
        tracked_faces, detected_set = faces.copy(), set(detected_tracks)
        for track in self._tracks:
            if track.id and track not in detected_set:
                transitions.append(track.classifier.mark_missed(now))
                tracked_faces.append(track.classifier.result)
        emitted_transitions = [transition for transition in transitions if transition]
        timing = _compute_timing(started_at, detected_at, aligned_at, classified_at)
        return FrameResult(image, timestamp, faces, tracked_faces, emitted_transitions, timing)

    def _predict_location(
        self, track: Track, image: ImagePyramid, thumbnail_cache: dict[RotatedBox, Thumbnail]
    ) -> RotatedBox | Detection:
        """Return a Detection if template tracking suffices, or else the box for the detector to verify.

        A face that is due for classification is always verified, because that needs its most accurate box.
        """
        now, classifier = self._timestamp, track.classifier
        predicted_box = track.predict_box(now)
        classifier.set_model(self.model)
        if classifier.is_prediction_due(now, self.max_prediction_interval_seconds):
            return predicted_box
        detection, thumbnail = track.track_by_template(image, predicted_box)
        if detection is None or classifier.needs_early_prediction(thumbnail, now):
            return predicted_box
        thumbnail_cache[detection.rotated_box] = thumbnail
        return detection

    def _update_track(
        self,
        track: Track | None,
        image: ImagePyramid,
        detection: Detection,
        thumbnail: Thumbnail,
        interval_seconds: float,
        transitions: list[LabelTransition | None],
    ) -> Track:
        """Update `track` with `detection`, classify the face if due, and append to `transitions`.

        Return the track, which is a new one if `track` is None or the face belongs to another person.
        `interval_seconds` is the time since the previous frame.
        """
        now = self._timestamp
        appearance_distance = track.update(detection, thumbnail, now) if track is not None else 0.0
        if track is None:
            track = self._start_track(detection, thumbnail)
        classifier = track.classifier
        classifier.set_model(self.model)
        if classifier.provides_attributes:
            measurement = self._get_frame_network().measure_face(image, detection, thumbnail)
            classifier.add_measurement(measurement, detection.rotated_box.size, now, self._is_mirrored)
        if (
            classifier.is_prediction_due(now, self.max_prediction_interval_seconds)
            or classifier.needs_early_prediction(thumbnail, now)
            or appearance_distance > IDENTITY_SWITCH_THRESHOLD_LOW
        ):
            prediction = classifier.predict(image, detection, now)
            if is_identity_switch(appearance_distance, classifier.last_prediction, prediction):
                transitions.append(self._end_track(track))
                return self._update_track(None, image, detection, thumbnail, interval_seconds, transitions)
            classifier.add_prediction(prediction, image, detection, thumbnail, now, interval_seconds)
            if not track.id and self._is_reportable(prediction):
                track.id = next(self._track_ids)
        if track.id:
            transitions.append(
                classifier.mark_detected(
                    track.id, detection, self._estimate_distance(image, detection), now, interval_seconds
                )
            )
        return track

    def _get_frame_network(self) -> FrameNetwork:
        if self._frame_network is None:
            self._frame_network = FrameNetwork()
        return self._frame_network

    def _start_track(self, detection: Detection, thumbnail: Thumbnail) -> Track:
        classifier = TrackClassifier(self.model, self._smoothing_settings, self._timestamp)
        self._tracks.append(Track(detection, thumbnail, self._timestamp, classifier))
        return self._tracks[-1]

    def _end_track(self, track: Track) -> LabelTransition | None:
        self._tracks.remove(track)
        return track.classifier.end_track()

    def _is_reportable(self, prediction: Prediction) -> bool:
        """Return False if the model rejects the detection as not a person, unless `cropped` is set."""
        return self._cropped or prediction.attributes is None or prediction.attributes.is_person

    def _estimate_distance(self, image: ImagePyramid, detection: Detection) -> float | None:
        """Return the distance in metres under a pinhole camera model, or None if `cropped` is set."""
        if self._cropped:
            return None
        half_angle_radians = self.field_of_view_degrees * math.pi / 360
        focal_pixels = float(max(image.width, image.height)) / 2 / math.tan(half_angle_radians)
        return FACE_SIZE_METRES * focal_pixels / detection.rotated_box.size

    def _make_image_result(
        self, face_id: int, prediction: Prediction, image: ImagePyramid, detection: Detection
    ) -> FaceResult:
        labels, scores, box = self.model.labels, prediction.scores, detection.rotated_box
        quality_issue = check_face_quality(image, detection, prediction)
        label = UNSURE if quality_issue else select_label(labels, scores, self.model.thresholds)
        result = FaceResult(
            face_id,
            detection,
            label,
            (quality_issue or "low confidence") if label == UNSURE else None,
            max(scores),
            dict(zip(labels, scores, strict=True)),
            None if label == UNSURE else label,
            distance_m=self._estimate_distance(image, detection),
        )
        if attributes := prediction.attributes:
            thumbnail = image.extract_patch(box, THUMBNAIL_SPEC)
            measurement = self._get_frame_network().measure_face(image, detection, thumbnail)
            dynamics = FaceDynamics(0.0)
            dynamics.update(measurement, box.size, attributes.cues[SMILE], 0.0, self._is_mirrored)
            result.cues = [*attributes.cues[:EYES_CLOSED], *dynamics.eye_cues]
            result.head_pose = attributes.head_pose
            result.valence, result.arousal = attributes.valence, attributes.arousal
        return result
