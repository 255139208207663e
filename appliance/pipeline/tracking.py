"""Associates detections with tracks across frames, including short dropouts and crossing faces."""

import math
from collections import Counter
from collections.abc import Sequence
from operator import itemgetter

from emosense.appliance.pipeline.track_classifier import TrackClassifier
from emosense.firmware.kernels import ImagePyramid, compute_patch_distance, estimate_shift
from emosense.models.classification.prediction import Prediction
from emosense.models.detection.appearance import (
    THUMBNAIL_PIXEL_FRACTION,
    THUMBNAIL_SIDE_PIXELS,
    Thumbnail,
    compute_cosine_distance,
)
from emosense.models.detection.geometry import Detection, RotatedBox
from emosense.models.detection.input_specs import THUMBNAIL_SPEC
from emosense.models.detection.spatial_index import MAX_LINEAR_SCAN_COUNT, SpatialIndex

VELOCITY_TIME_CONSTANT_SECONDS = 0.25
MAX_EXTRAPOLATION_SECONDS = 1.0  # for the position of an undetected face
MAX_TEMPLATE_DISTANCE = 10.0  # the patch distance up to which template tracking accepts a translation

# Matching costs are in face sizes. The gate is the maximum cost, and grows while a track is undetected.
MATCH_GATE, MATCH_GATE_GROWTH_PER_SECOND = 1.2, 0.3
STATIONARY_MATCH_PENALTY = 0.3  # for matching at the last position instead of the predicted one
APPEARANCE_DISTANCE_PER_FACE_SIZE = 0.7  # converts cosine distance to cost, between competing matches

# An identity switch is considered when the thumbnail changes by JUMP_FACTOR times its running mean change.
# That mean starts high, so that a new track tolerates large changes.
JUMP_FACTOR, INITIAL_MEAN_CHANGE = 2.5, 15.0
MEAN_CHANGE_TIME_CONSTANT_SECONDS = 0.3
DISTANCE_PER_MOTION_LEVEL = 0.06  # the cosine distance attributed to motion, per grey level of mean change
DISTANCE_PER_SPEED = 0.3  # the same, per face size a second
MAX_COMPARABLE_YAW, MIN_COMPARABLE_LOGIT = 0.17, 6.5  # appearance is compared only within these limits
# The residual appearance distance of an identity switch: with the same expression, and with any expression.
IDENTITY_SWITCH_THRESHOLD_LOW, IDENTITY_SWITCH_THRESHOLD_HIGH = 0.26, 0.53
SAME_EXPRESSION_OVERLAP = 0.75  # the histogram intersection of two predictions' scores

_Candidate = tuple[float, int, "Track"]  # the cost, the detection's index and the track


class Track:
    def __init__(
        self, detection: Detection, thumbnail: Thumbnail, timestamp: float, classifier: TrackClassifier
    ) -> None:
        self.id: int | None = None  # None, and not reported, until a prediction confirms a person
        self.detection = detection
        self.thumbnail = thumbnail
        self.last_detected_at = timestamp
        self.classifier = classifier
        self._velocity_x = self._velocity_y = 0.0  # pixels per second
        self._mean_change = INITIAL_MEAN_CHANGE

    def predict_box(self, timestamp: float) -> RotatedBox:
        """Return the last box, extrapolated to `timestamp` at constant velocity."""
        box = self.detection.rotated_box
        elapsed_seconds = min(timestamp - self.last_detected_at, MAX_EXTRAPOLATION_SECONDS)
        x, y = box.x + self._velocity_x * elapsed_seconds, box.y + self._velocity_y * elapsed_seconds
        return RotatedBox(x, y, box.size, box.roll)

    def track_by_template(
        self, image: ImagePyramid, predicted_box: RotatedBox
    ) -> tuple[Detection | None, Thumbnail]:
        """Return the detection translated to match the pixels near `predicted_box`, and its new thumbnail.

        The detection is None if that thumbnail is over MAX_TEMPLATE_DISTANCE from the previous one.
        """
        thumbnail = image.extract_patch(predicted_box, THUMBNAIL_SPEC)
        dx, dy = estimate_shift(self.thumbnail, thumbnail, THUMBNAIL_SIDE_PIXELS)
        x, y = predicted_box.to_image_point(dx * THUMBNAIL_PIXEL_FRACTION, dy * THUMBNAIL_PIXEL_FRACTION)
        detection = self.detection.move_to(x, y)
        thumbnail = image.extract_patch(detection.rotated_box, THUMBNAIL_SPEC)
        distance = compute_patch_distance(thumbnail, self.thumbnail, THUMBNAIL_SIDE_PIXELS)
        return detection if distance <= MAX_TEMPLATE_DISTANCE else None, thumbnail

    def update(self, detection: Detection, thumbnail: Thumbnail, timestamp: float) -> float:
        """Update the track with `detection`, and return the appearance distance minus the motion allowance.

        Return 0 unless `thumbnail` changed by over JUMP_FACTOR times the running mean change, between
        two comparable detections. A head that turns or bows changes as much as another person would.
        """
        elapsed_seconds = timestamp - self.last_detected_at
        change = compute_patch_distance(thumbnail, self.thumbnail, THUMBNAIL_SIDE_PIXELS)
        appearance_distance = 0.0
        if (
            change > JUMP_FACTOR * self._mean_change
            and _is_comparable(detection)
            and _is_comparable(self.detection)
        ):
            speed = math.hypot(self._velocity_x, self._velocity_y) / detection.rotated_box.size
            motion_allowance = DISTANCE_PER_MOTION_LEVEL * self._mean_change + DISTANCE_PER_SPEED * speed
            appearance_distance = compute_cosine_distance(thumbnail, self.thumbnail) - motion_allowance
        change_window_seconds = MEAN_CHANGE_TIME_CONSTANT_SECONDS + elapsed_seconds
        self._mean_change += (change - self._mean_change) * elapsed_seconds / change_window_seconds

        box, last_box = detection.rotated_box, self.detection.rotated_box
        time_constant = VELOCITY_TIME_CONSTANT_SECONDS
        window_seconds = time_constant + elapsed_seconds
        self._velocity_x = (self._velocity_x * time_constant + box.x - last_box.x) / window_seconds
        self._velocity_y = (self._velocity_y * time_constant + box.y - last_box.y) / window_seconds
        self.detection, self.thumbnail, self.last_detected_at = detection, thumbnail, timestamp
        return appearance_distance

    def find_candidates(self, spatial_index: SpatialIndex, timestamp: float) -> Sequence[int]:
        """Return a superset of the indices of the detections that `compute_match_cost` would accept."""
        predicted_box, last_box = self.predict_box(timestamp), self.detection.rotated_box
        radius = self._compute_gate(timestamp) * spatial_index.max_size
        radius += math.hypot(predicted_box.x - last_box.x, predicted_box.y - last_box.y)
        return spatial_index.query_neighbors(last_box.x, last_box.y, radius)

    def compute_match_cost(self, detection: Detection, timestamp: float) -> float:
        """Return the position error in face sizes plus the log size ratio, or inf if outside the gate."""
        x, y, size = detection.rotated_box.x, detection.rotated_box.y, detection.rotated_box.size
        predicted_box, last_box = self.predict_box(timestamp), self.detection.rotated_box
        cost = min(
            math.hypot(x - predicted_box.x, y - predicted_box.y) / size,
            math.hypot(x - last_box.x, y - last_box.y) / size + STATIONARY_MATCH_PENALTY,
        )
        cost += abs(math.log(size / last_box.size))
        return cost if cost < self._compute_gate(timestamp) else math.inf

    def _compute_gate(self, timestamp: float) -> float:
        return MATCH_GATE + MATCH_GATE_GROWTH_PER_SECOND * (timestamp - self.last_detected_at)


def _is_comparable(detection: Detection) -> bool:
    """Return whether `detection` is frontal and confident. One that has no logit counts as confident."""
    return abs(detection.yaw) < MAX_COMPARABLE_YAW and (
        detection.score > MIN_COMPARABLE_LOGIT or not detection.aligned
    )


def match_tracks(
    tracks: list[Track], detections: list[Detection], thumbnails: list[Thumbnail], timestamp: float
) -> list[Track | None]:
    """Assign tracks to detections greedily by cost. Return each detection's track, or None."""
    spatial_index = SpatialIndex(detections) if len(detections) > MAX_LINEAR_SCAN_COUNT else None
    candidates: list[_Candidate] = []
    for track in tracks:
        indices = track.find_candidates(spatial_index, timestamp) if spatial_index else range(len(detections))
        for index in indices:
            if math.isfinite(cost := track.compute_match_cost(detections[index], timestamp)):
                candidates.append((cost, index, track))
    if len(candidates) > 1:
        candidates = sorted(_add_appearance_costs(candidates, thumbnails), key=itemgetter(0))
    matches: list[Track | None] = [None] * len(detections)
    matched_tracks: set[Track] = set()
    for _, index, track in candidates:
        if matches[index] is None and track not in matched_tracks:
            matches[index] = track
            matched_tracks.add(track)
    return matches


def _add_appearance_costs(candidates: list[_Candidate], thumbnails: list[Thumbnail]) -> list[_Candidate]:
    """Return `candidates` with the cost of appearance added to those that share a detection or a track."""
    counts = Counter([key for candidate in candidates for key in candidate[1:]])
    result = []
    for cost, index, track in candidates:
        if counts[index] > 1 or counts[track] > 1:
            distance = compute_cosine_distance(thumbnails[index], track.thumbnail)
            cost += distance / APPEARANCE_DISTANCE_PER_FACE_SIZE
        result.append((cost, index, track))
    return result


def is_identity_switch(appearance_distance: float, previous: Prediction | None, current: Prediction) -> bool:
    """Return whether `appearance_distance`, from `Track.update`, indicates another person.

    A change of expression between `previous` and `current` also alters appearance, so it selects
    the higher threshold.
    """
    overlap = sum(map(min, previous.scores, current.scores)) if previous else 0
    if overlap > SAME_EXPRESSION_OVERLAP:
        return appearance_distance > IDENTITY_SWITCH_THRESHOLD_LOW
    return appearance_distance > IDENTITY_SWITCH_THRESHOLD_HIGH
