"""The calibration commands that other threads call."""

import logging
from collections.abc import Callable, Sequence

from emosense.appliance.service.calibration.coordinator import (
    CalibrationStatus,
    FitRequest,
    ModelUpdate,
    SessionCoordinator,
)
from emosense.appliance.service.calibration.recorder import DEFAULT_DURATION_SECONDS
from emosense.appliance.service.command_queue import CommandQueue
from emosense.appliance.service.worker import Worker
from emosense.appliance.storage.calibration_store import CalibrationStore
from emosense.appliance.storage.health import StorageHealth
from emosense.common.errors import EmosenseError
from emosense.models.personalization.acceptance import CalibrationReport
from emosense.models.personalization.calibration import personalize_model

log = logging.getLogger(__name__)


class CalibrationManager:
    """Each command blocks until it has taken effect, and returns the new status.

    The private methods run on the worker, the only user of `store`. A change that cannot be saved stays
    applied, and is a storage fault until a retry succeeds.
    """

    def __init__(
        self,
        coordinator: SessionCoordinator,
        get_status: Callable[[], CalibrationStatus],
        store: CalibrationStore,
        storage_health: StorageHealth,
        commands: CommandQueue,
        worker: Worker,
    ) -> None:
        self._coordinator, self._get_status = coordinator, get_status
        self._store, self._storage_health = store, storage_health
        self._commands, self._worker = commands, worker

    def plan_session(
        self, labels: Sequence[str] = (), client: str = "", redo: int | None = None
    ) -> CalibrationStatus:
        """Set the labels to record: those of calibration number `redo`, or `labels`, or DEFAULT_LABELS."""
        self._commands.call(self._coordinator.plan_session, labels, client, redo)
        return self._get_status()

    def start_recording(
        self, label: str, duration_seconds: float = DEFAULT_DURATION_SECONDS, client: str = ""
    ) -> CalibrationStatus:
        self._commands.call(self._coordinator.start_recording, label, duration_seconds, client)
        return self._get_status()

    def finish_session(self, client: str = "", confirmed: bool = False) -> CalibrationStatus:
        """Fit the recordings, and activate and save the result if it is accepted.

        `confirmed` overrides label mismatch warnings. After a rejection the recordings are kept, so that
        one can be repeated.
        """
        request = self._commands.call(self._coordinator.begin_fit, client)
        self._worker.call_and_publish(self._fit_and_save, request, confirmed)
        return self._get_status()

    def renew_session(self, client: str = "") -> CalibrationStatus:
        """Restart the idle timeout of the session, if it belongs to `client`."""
        self._commands.call(self._coordinator.renew_session, client)
        return self._get_status()

    def discard_session(self) -> CalibrationStatus:
        """Discard the session, whichever client started it."""
        self._commands.call(self._coordinator.discard_session)
        return self._get_status()

    def remove_calibration(self, number: int | None = None, remove_all: bool = False) -> CalibrationStatus:
        """Remove every calibration if `remove_all`, or else that with `number`, or else the newest."""
        self._worker.call_and_publish(self._remove_and_save, number, remove_all)
        return self._get_status()

    def check_timeout(self) -> None:
        """Queue a check that ends a recording or a session that has timed out, even if no frames arrive."""
        self._commands.post(self._coordinator.check_timeout)

    def _fit_and_save(self, request: FitRequest, confirmed: bool) -> None:
        report = update = None
        try:
            report, update = self._fit_calibration(request, confirmed)
        finally:
            self._commands.post(self._coordinator.end_fit, report, update)
        self._store.flush(self._storage_health)

    def _fit_calibration(
        self, request: FitRequest, confirmed: bool
    ) -> tuple[CalibrationReport, ModelUpdate | None]:
        """Return the report and, if the calibration is accepted and added to the store, the new model."""
        store, (base_model, recordings, replaced_number, required_labels) = self._store, request
        model, report, features = personalize_model(
            base_model,
            recordings,
            store.list_features(base_model, excluded_number=replaced_number),
            confirmed=confirmed,
            required_labels=required_labels,
        )
        log.info("calibration: %s", report.summary)
        if not report.accepted:
            return report, None
        for calibration in store.calibrations:
            if calibration.number == replaced_number:
                store.remove(calibration.number)
        store.add(features, base_model, report.before, report.after)
        return report, ModelUpdate(store.build_model(model), store.catalog)

    def _remove_and_save(self, number: int | None, remove_all: bool) -> None:
        store = self._store
        if remove_all:
            store.remove_all()
        elif number is not None:
            store.remove(number)
        elif store.calibrations:
            store.remove(store.calibrations[-1].number)
        else:
            raise EmosenseError("there is no lesson to undo")
        self._commands.post(self._coordinator.apply_removal, ModelUpdate(store.build_model(), store.catalog))
        store.flush(self._storage_health)
