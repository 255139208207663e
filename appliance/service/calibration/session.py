"""A calibration in progress: its client, its finished recordings, and the labels still to record.

It is in memory only: no face data is written to disk until the user finishes the calibration.
"""

import time
from collections.abc import Iterable

from emosense.appliance.pipeline.results import FrameResult
from emosense.appliance.service.calibration.recorder import Recorder
from emosense.appliance.storage.calibration_store import UserCalibration
from emosense.common.errors import EmosenseError, UsageError
from emosense.models.classification.label_aliases import normalize_label
from emosense.models.classification.labels import NEUTRAL
from emosense.models.classification.model_file import check_labels
from emosense.models.personalization.calibration import is_neutral_missing
from emosense.models.personalization.label_validation import LabelValidator, RecordingSummary
from emosense.models.personalization.personalized_model import PersonalizableModel, get_base_model
from emosense.models.personalization.sample_selection import SampleSelector
from emosense.models.personalization.samples import CalibrationSample

IDLE_TIMEOUT_SECONDS = 180.0  # a session with no request from its client expires after this
LIVE_VALIDATION_SAMPLE_COUNT = 5  # the newest samples, by which a running recording is validated


class CalibrationSession:
    def __init__(
        self,
        client: str,
        base_model: PersonalizableModel,
        known_labels: Iterable[str],
        replaced: UserCalibration | None,
    ) -> None:
        """`known_labels` are those of the active model. `replaced` is the calibration being redone."""
        self.client, self.base_model, self.replaced = client, base_model, replaced
        self._known_labels = tuple(known_labels)
        self.recorder: Recorder | None = None
        self.recordings: dict[str, list[CalibrationSample]] = {}  # the finished ones, by label
        self.label_warnings: dict[str, str] = {}  # for the finished recordings that do not match their label
        self.live_warning: str | None = None  # the same, for the running recording
        self.failure_message: str | None = None  # why the last recording was not finished
        self._validator = LabelValidator(get_base_model(base_model))
        self._selector = SampleSelector(get_base_model(base_model), self._validator)
        self._summaries: dict[str, RecordingSummary] = {}
        self.needs_neutral = False  # set if a fit has shown that it needs a neutral recording
        self._planned_labels: list[str] = []
        self._last_activity_at = time.monotonic()

    @property
    def is_expired(self) -> bool:
        return not self.recorder and time.monotonic() - self._last_activity_at > IDLE_TIMEOUT_SECONDS

    @property
    def replaced_number(self) -> int | None:
        return self.replaced.number if self.replaced else None

    @property
    def required_labels(self) -> list[str]:
        """The labels without which the result cannot replace `replaced`."""
        return list(self.replaced.features) if self.replaced else []

    @property
    def remaining_labels(self) -> list[str]:
        """The labels still to record, with `neutral` first."""
        missing_labels = [label for label in self.required_labels if label not in self.recordings]
        labels = list(dict.fromkeys([*self._planned_labels, *missing_labels]))
        needs_neutral = self.needs_neutral or bool(self.label_warnings)
        if is_neutral_missing(self.base_model, [*labels, *self.recordings], needs_neutral):
            return [NEUTRAL, *labels]
        return sorted(labels, key=lambda label: label != NEUTRAL)

    def reset_idle_timeout(self) -> None:
        self._last_activity_at = time.monotonic()

    def plan_labels(self, names: Iterable[str]) -> None:
        """Replace the labels still to record with `names`."""
        labels: list[str] = []
        for name in names:
            labels.append(self._resolve_label(name, labels))
        self.interrupt_recording("another expression was chosen")
        self._planned_labels = list(dict.fromkeys(labels))

    def start_recording(self, name: str, duration_seconds: float) -> None:
        """An earlier recording of the same label is kept until this one finishes."""
        recorder = Recorder(
            self.base_model, self._resolve_label(name, self._planned_labels), duration_seconds
        )
        self.failure_message = self.live_warning = None
        self.interrupt_recording("another recording was started")
        self.recorder = recorder

    def interrupt_recording(self, cause: str) -> None:
        if self.recorder:
            self.failure_message = f"{self.recorder.label} was not recorded: {cause}"
            self.reset_idle_timeout()
        self.recorder = None

    def check_timeout(self) -> None:
        if self.recorder and self.recorder.has_timed_out:
            self.interrupt_recording(self.recorder.hint or "the camera stopped")

    def handle_frame(self, result: FrameResult) -> None:
        self.check_timeout()
        if not (recorder := self.recorder):
            return
        has_new_sample = recorder.handle_frame(result)
        if recorder.subject_monitor.has_subject_changed:
            self.interrupt_recording("the face left the view, or another person took over")
        elif recorder.progress == 1:
            self._finish_recording(recorder.label, recorder.samples)
        elif has_new_sample:
            label = recorder.label
            summary = RecordingSummary.from_samples(recorder.samples[-LIVE_VALIDATION_SAMPLE_COUNT:])
            self.live_warning = self._validator.validate_label(label, self._summaries | {label: summary})

    def _finish_recording(self, label: str, samples: list[CalibrationSample]) -> None:
        self.recordings[label] = samples
        selected = self._selector.select_samples(self.recordings)
        self._summaries = {name: RecordingSummary.from_samples(each) for name, each in selected.items()}
        self.label_warnings = self._validator.validate_recordings(selected)
        self._planned_labels = [planned for planned in self._planned_labels if planned != label]
        self.recorder = self.failure_message = None
        self.reset_idle_timeout()

    def _resolve_label(self, name: str, planned_labels: list[str]) -> str:
        """Return the normalized label for `name`. Raises UsageError if a model cannot have that label."""
        existing_labels = [*self._known_labels, *self.recordings, *planned_labels]
        label = normalize_label(name, existing_labels)
        try:
            check_labels(list(dict.fromkeys([*existing_labels, label])))
        except EmosenseError as error:
            raise UsageError(str(error)) from None
        return label
