"""Records the calibration samples of one label from the pipeline's frames."""

import time

from emosense.appliance.pipeline.quality import get_camera_hint
from emosense.appliance.pipeline.results import CLASSIFIABLE_REASONS, FaceResult, FrameResult
from emosense.appliance.service.calibration.subject_monitor import SubjectMonitor
from emosense.common.errors import UsageError
from emosense.models.personalization.personalized_model import PersonalizableModel
from emosense.models.personalization.samples import CalibrationSample

DEFAULT_DURATION_SECONDS, MIN_DURATION_SECONDS, MAX_DURATION_SECONDS = 4.0, 1.0, 30.0
LEAD_IN_SECONDS = 0.7  # not sampled, because the expression is still forming
SAMPLE_INTERVAL_SECONDS = 0.09  # closer samples are redundant
MAX_FRAME_INTERVAL_SECONDS = 0.5  # a longer interval between frames is clamped to this
MIN_SAMPLE_COUNT = 6
NO_FACE_TIMEOUT_SECONDS = 10.0
AMBIGUOUS_SIZE_RATIO = 0.7  # a second face of this fraction of the largest one's size could be the subject
ACCEPTED_QUALITY_ISSUES = (*CLASSIFIABLE_REASONS, "covered")  # a label may be a covered mouth


class Recorder:
    def __init__(self, model: PersonalizableModel, label: str, duration_seconds: float) -> None:
        if not MIN_DURATION_SECONDS <= duration_seconds <= MAX_DURATION_SECONDS:
            raise UsageError(
                f"a recording takes from {MIN_DURATION_SECONDS:g} to {MAX_DURATION_SECONDS:g} seconds, "
                f"not {duration_seconds:g}"
            )
        self._model, self.label, self._duration_seconds = model, label, duration_seconds
        self.samples: list[CalibrationSample] = []
        self.hint: str | None = "no picture from the camera"
        self.subject_monitor = SubjectMonitor()
        self._deadline = time.monotonic() + NO_FACE_TIMEOUT_SECONDS
        self._usable_seconds = -LEAD_IN_SECONDS  # the time with a usable face in view
        self._next_sample_seconds = 0.0  # the value of `_usable_seconds` at which a sample is due
        self._previous_timestamp: float | None = None

    @property
    def progress(self) -> float:
        """From 0 to 1."""
        time_fraction = max(self._usable_seconds, 0) / self._duration_seconds
        return min(time_fraction, len(self.samples) / MIN_SAMPLE_COUNT, 1.0)

    @property
    def has_timed_out(self) -> bool:
        return time.monotonic() > self._deadline

    def handle_frame(self, result: FrameResult) -> bool:
        """Return whether `result` added a sample."""
        previous, self._previous_timestamp = self._previous_timestamp, result.timestamp
        subject, self.hint = _select_subject(result)
        if subject is None:
            return False
        self._deadline = time.monotonic() + NO_FACE_TIMEOUT_SECONDS
        if previous is not None:
            self._usable_seconds += min(max(result.timestamp - previous, 0), MAX_FRAME_INTERVAL_SECONDS)
        if self._usable_seconds < self._next_sample_seconds:
            return False
        self.samples.append(CalibrationSample.from_video_frame(self._model, result.image, subject.detection))
        self.subject_monitor.add_sample(result.image, subject, self.samples[-1].prediction)
        self._next_sample_seconds = self._usable_seconds + SAMPLE_INTERVAL_SECONDS
        return True


def _select_subject(result: FrameResult) -> tuple[FaceResult | None, str | None]:
    """Return the face to record, or None, and a hint for the user, or None."""
    if not result.faces:
        return None, get_camera_hint(result) or "no face in view"
    largest, *others = sorted(result.faces, key=lambda face: -_get_size(face))
    if others and _get_size(others[0]) >= AMBIGUOUS_SIZE_RATIO * _get_size(largest):
        return None, f"{len(result.faces)} faces are in view: come nearer, or be alone"
    if largest.reason not in ACCEPTED_QUALITY_ISSUES:
        return None, largest.reason
    return largest, f"{len(result.faces)} faces are in view: the nearest is recorded" if others else None


def _get_size(face: FaceResult) -> float:
    return face.detection.rotated_box.size
