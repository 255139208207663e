"""Detects that another person has replaced the subject of a recording.

The tracker prefers to keep a track, so it misses many replacements at the same position. A recording can be
stricter, because a false alarm only repeats it. Nothing here identifies a person or outlives the recording.
"""

from collections import deque
from itertools import pairwise, product

from emosense.appliance.pipeline.results import FaceResult
from emosense.appliance.pipeline.tracking import is_identity_switch
from emosense.firmware.kernels import ImagePyramid
from emosense.models.classification.prediction import Prediction
from emosense.models.detection.appearance import Thumbnail, compute_cosine_distance
from emosense.models.detection.input_specs import THUMBNAIL_SPEC

WINDOW_SAMPLE_COUNT = 3  # compared before and after a possible switch
MAX_YAW_RANGE_DEGREES = 10.0  # a larger head turn changes the appearance as much as another person does


class SubjectMonitor:
    def __init__(self) -> None:
        self.has_subject_changed = False
        self._track_id: int | None = None
        self._history: deque[tuple[Thumbnail, Prediction]] = deque(maxlen=2 * WINDOW_SAMPLE_COUNT)

    def add_sample(self, image: ImagePyramid, face: FaceResult, prediction: Prediction) -> None:
        self._history.append((image.extract_patch(face.detection.rotated_box, THUMBNAIL_SPEC), prediction))
        self.has_subject_changed |= self._track_id not in (None, face.id) or self._has_appearance_step()
        self._track_id = face.id

    def _has_appearance_step(self) -> bool:
        """Return whether the two windows differ by more than the motion within them explains."""
        if len(self._history) < 2 * WINDOW_SAMPLE_COUNT:
            return False
        thumbnails, predictions = zip(*self._history, strict=True)
        yaws = [prediction.attributes.head_pose.yaw for prediction in predictions if prediction.attributes]
        if yaws and max(yaws) - min(yaws) > MAX_YAW_RANGE_DEGREES:
            return False
        before, after = thumbnails[:WINDOW_SAMPLE_COUNT], thumbnails[WINDOW_SAMPLE_COUNT:]
        step = min(compute_cosine_distance(*pair) for pair in product(before, after))
        motion = max(compute_cosine_distance(*pair) for pair in (*pairwise(before), *pairwise(after)))
        return is_identity_switch(step - motion, predictions[0], predictions[-1])
