"""The frame loop's side of calibration: one session at a time, its status, and the active model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import inf
from typing import Any, NamedTuple

import msgspec

from emosense.appliance.pipeline.pipeline import Pipeline
from emosense.appliance.pipeline.results import FrameResult
from emosense.appliance.service.calibration.session import CalibrationSession
from emosense.appliance.service.controls import PredictionRateControl
from emosense.appliance.service.snapshot import SnapshotPublisher
from emosense.appliance.storage.calibration_store import CalibrationCatalog, UserCalibration
from emosense.common.errors import EmosenseError
from emosense.models.classification.base import ExpressionModel
from emosense.models.classification.labels import LABELS, NEUTRAL
from emosense.models.personalization.acceptance import NEUTRAL_MISSING_REASON, CalibrationReport
from emosense.models.personalization.personalized_model import (
    PersonalizableModel,
    is_personalizable,
    require_personalizable,
)
from emosense.models.personalization.samples import CalibrationSample

DEFAULT_LABELS = LABELS[:5]  # the expressions that a typical user can pose on request
EXPIRY_MESSAGE = "the lesson lapsed after three idle minutes, and its recordings were discarded"
CalibrationStatus = dict[str, Any]  # the JSON of /api/teach


class FitRequest(NamedTuple):
    base_model: PersonalizableModel
    recordings: dict[str, list[CalibrationSample]]
    replaced_number: int | None
    required_labels: list[str]


class ModelUpdate(NamedTuple):
    model: ExpressionModel
    catalog: CalibrationCatalog


class SessionCoordinator:
    """Frame loop only. Each method publishes the resulting status in the snapshot.

    `client` is the identifier that a browser tab or terminal chooses. A session belongs to its first client.
    """

    def __init__(
        self,
        catalog: CalibrationCatalog,
        pipeline: Pipeline,
        prediction_rate: PredictionRateControl,
        publisher: SnapshotPublisher,
    ) -> None:
        self._catalog, self._pipeline = catalog, pipeline
        self._prediction_rate, self._publisher = prediction_rate, publisher
        self._session: CalibrationSession | None = None
        self._discard_message: str | None = None  # why there is no session any more
        self._report: CalibrationReport | None = None
        self._is_fitting = self._was_recording = False
        self._publish_status()

    def plan_session(self, labels: Sequence[str], client: str, redo: int | None) -> None:
        if redo is not None:
            labels = [NEUTRAL, *self._catalog.find_calibration(redo).features]
        with self._open_session(client, redo) as session:
            default_labels = [label for label in DEFAULT_LABELS if label in session.base_model.labels]
            session.plan_labels(labels or default_labels)

    def start_recording(self, label: str, duration_seconds: float, client: str) -> None:
        with self._open_session(client) as session:
            session.start_recording(label, duration_seconds)

    def handle_frame(self, result: FrameResult) -> None:
        if self._session and self._session.recorder:
            self._session.handle_frame(result)
            self._publish_status()

    def check_timeout(self) -> None:
        if not (session := self._session):
            return
        if session.recorder:
            session.check_timeout()
        elif self._is_fitting or self._publisher.get_snapshot().state.status in ("paused", "camera_down"):
            session.reset_idle_timeout()  # the client cannot record now
        elif session.is_expired:
            self._end_session(EXPIRY_MESSAGE)
        self._publish_status()

    def renew_session(self, client: str) -> None:
        if self._session and self._session.client == client:
            self._session.reset_idle_timeout()

    def interrupt_recording(self, cause: str) -> None:
        """Cancel the running recording, if any. Finished recordings are kept."""
        if self._session and self._session.recorder:
            self._session.interrupt_recording(cause)
            self._publish_status()

    def discard_session(self) -> None:
        self._require_not_fitting()
        self._end_session("the recordings were discarded" if self._session else None)
        self._publish_status()

    def begin_fit(self, client: str) -> FitRequest:
        """Return the recordings to fit, and reject changes to the session until `end_fit`."""
        with self._open_session(client) as session:
            if session.recorder:
                raise EmosenseError(f"{session.recorder.label} is still being recorded")
            if not session.recordings:
                raise EmosenseError(self._discard_message or "nothing has been recorded yet")
            number, required_labels = session.replaced_number, session.required_labels
            if missing_labels := [label for label in required_labels if label not in session.recordings]:
                raise EmosenseError(
                    f"lesson {number} is kept until all its expressions are recorded again: "
                    f"record {', '.join(missing_labels)}"
                )
        self._is_fitting = True
        return FitRequest(session.base_model, session.recordings.copy(), number, required_labels)

    def end_fit(self, report: CalibrationReport | None, update: ModelUpdate | None) -> None:
        """`report` is None if fitting raised. Without `update`, the session stays open for a retry."""
        self._is_fitting, self._report = False, report
        if self._session and report:
            self._session.failure_message = None
            self._session.needs_neutral = NEUTRAL_MISSING_REASON in (report.reason or "")
        if update:
            self._session = None
            self._activate_model(update)
        else:
            self._publish_status()

    def apply_removal(self, update: ModelUpdate) -> None:
        self._report = None
        numbers = [calibration.number for calibration in update.catalog.calibrations]
        if self._session and self._session.replaced_number not in numbers:
            self._session.replaced = None
        self._activate_model(update)

    def _end_session(self, message: str | None) -> None:
        self._session, self._report, self._discard_message = None, None, message

    def _activate_model(self, update: ModelUpdate) -> None:
        self._pipeline.model, self._catalog = update
        self._publisher.publish_change(model=update.model, calibration=self._build_status())

    @contextmanager
    def _open_session(self, client: str, redo: int | None = None) -> Iterator[CalibrationSession]:
        """Yield the session of `client`. A new session becomes current only if the block succeeds."""
        self._require_not_fitting()
        self.check_timeout()
        session = self._session
        if session and session.client != client:
            raise EmosenseError(
                "a lesson is being given in another tab or terminal: finish it there, or discard it"
            )
        if session and redo not in (None, session.replaced_number):
            raise EmosenseError("a lesson is being given: finish or discard it first")
        session = session or self._create_session(client, redo)
        yield session
        session.reset_idle_timeout()
        self._session, self._discard_message, self._report = session, None, None
        self._publish_status()

    def _create_session(self, client: str, redo: int | None) -> CalibrationSession:
        catalog = self._catalog
        if redo is None:
            catalog.require_capacity()
        base_model = require_personalizable(catalog.configured_model)
        replaced = None if redo is None else catalog.find_calibration(redo)
        return CalibrationSession(client, base_model, self._pipeline.model.labels, replaced)

    def _require_not_fitting(self) -> None:
        if self._is_fitting:
            raise EmosenseError("a lesson is being fitted; try again in a moment")

    def _publish_status(self) -> None:
        is_recording = bool(self._session and self._session.recorder)
        if is_recording != self._was_recording:
            self._was_recording = is_recording
            # A sample needs a precisely aligned face, which only a frame with a prediction has.
            self._prediction_rate.request_interval(0 if is_recording else inf, self)
        if (status := self._build_status()) != self._publisher.get_snapshot().calibration:
            self._publisher.update_fields(calibration=status)

    def _build_status(self) -> CalibrationStatus:
        session, model, calibrations = self._session, self._pipeline.model, self._catalog.calibrations
        recordings = session.recordings if session else {}
        return {
            "teachable": is_personalizable(self._catalog.configured_model),
            "labels": list(model.labels),
            "lessons": len(calibrations),
            "list": [self._describe_calibration(calibration) for calibration in calibrations],
            "owner": session.client if session else None,
            "steps": session.remaining_labels if session else [],
            "recorded": {label: len(samples) for label, samples in recordings.items()},
            "doubts": session.label_warnings if session else {},
            "recording": _describe_recording(session) if session else None,
            "problem": session.failure_message if session else self._discard_message,
            "report": msgspec.to_builtins(self._report),
        }

    def _describe_calibration(self, calibration: UserCalibration) -> dict[str, Any]:
        return {
            "number": calibration.number,
            "date": calibration.record.date,
            "labels": list(calibration.features),
            "before": calibration.record.accuracy_before,
            "after": calibration.record.accuracy_after,
            "older_network": calibration.base_model is not self._catalog.configured_model,
            "in_use": True,
        }


def _describe_recording(session: CalibrationSession) -> dict[str, Any] | None:
    if not (recorder := session.recorder):
        return None
    return {
        "label": recorder.label,
        "progress": round(recorder.progress, 3),
        "hint": recorder.hint,
        "doubt": session.live_warning,
    }
