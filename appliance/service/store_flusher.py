"""Runs the deferred writes of the stores, and retries the failed ones, on the worker."""

from collections.abc import Callable
from contextlib import suppress

from emosense.appliance.service.outbox import OutboxWriter
from emosense.appliance.service.worker import Worker
from emosense.appliance.storage.control_store import ControlStore
from emosense.appliance.storage.health import StorageHealth
from emosense.common.errors import StorageError


class StoreFlusher:
    """Storage errors are reported as faults, not raised."""

    def __init__(
        self,
        outbox_writer: OutboxWriter,
        control_store: ControlStore,
        request_calibration_flush: Callable[[], None],
        storage_health: StorageHealth,
        worker: Worker,
    ) -> None:
        self._outbox_writer, self._control_store = outbox_writer, control_store
        self._request_calibration_flush, self._storage_health = request_calibration_flush, storage_health
        self._worker = worker

    def flush_outbox(self) -> None:
        """Block until the overdue events are written."""
        self._worker.call(self._outbox_writer.flush_pending)

    def flush_stores(self) -> None:
        """Like `flush_outbox`, but also retry failed writes and clear resolved corruption faults.

        The retry for the calibrations is only queued, because their worker may be fitting a model.
        """
        self._request_calibration_flush()
        self._worker.call(self._write_pending)

    def request_final_flush(self) -> None:
        """Queue the writes that precede shutdown, which include events that are not yet overdue."""
        self._request_calibration_flush()
        self._worker.post(self._flush_controls)
        self._worker.post(self._outbox_writer.flush_all)

    def _write_pending(self) -> None:
        self._outbox_writer.flush_pending()
        self._flush_controls()
        self._storage_health.recheck_corruption()

    def _flush_controls(self) -> None:
        with suppress(StorageError):  # the store has reported it
            self._control_store.flush()
