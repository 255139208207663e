"""Periodic work: polling the clock, the power supply and the outbox, saving, and garbage collection."""

import gc
import threading
import time
from collections.abc import Callable
from math import inf

from emosense.appliance.service.health import HealthReporter
from emosense.appliance.service.outbox import MAX_EVENTS, Outbox
from emosense.appliance.service.snapshot import SnapshotGetter
from emosense.appliance.service.store_flusher import StoreFlusher
from emosense.common.errors import EmosenseError
from emosense.firmware import board

MAINTENANCE_COMPONENT = "housekeeping"  # public: a key of `health`, and a metric label
CHECK_INTERVAL_SECONDS = 1.0
QUIET_CHECK_INTERVAL_SECONDS = 10.0  # while nothing waits to be saved, retried or timed out
OUTBOX_FLUSH_INTERVAL_SECONDS = 0.25  # while the outbox is not empty
# CPython runs a full collection only once the old generation has grown by a quarter, which takes months
# here. Until then, the reference cycles that a restarted output leaves would not be freed.
COLLECTION_INTERVAL_SECONDS = 20.0
PASSIVE_COMPONENTS = {"clock", "power"}  # only polled, so their faults restart nothing


class Maintenance:
    def __init__(
        self,
        get_snapshot: SnapshotGetter,
        health: HealthReporter,
        outbox: Outbox,
        store_flusher: StoreFlusher,
        flush_totals_if_due: Callable[[bool | None], None],
        check_recording_timeout: Callable[[], None],
    ) -> None:
        """`flush_totals_if_due` receives whether the clock is synchronized, or None if that is unknown."""
        self._get_snapshot, self._health = get_snapshot, health
        self._outbox, self._store_flusher = outbox, store_flusher
        self._flush_totals_if_due = flush_totals_if_due
        self._check_recording_timeout = check_recording_timeout
        self._reported_dropped_count = outbox.dropped_count
        self._fault_count_at_collection = 0
        self._had_events, self._has_voltage_sensor = False, True

    def run(self, stop: threading.Event) -> None:
        checked_at = -inf
        next_collection_at = time.monotonic() + COLLECTION_INTERVAL_SECONDS
        while not stop.is_set():
            now, is_busy = time.monotonic(), self._has_pending_work()
            if self._has_voltage_sensor:  # on every iteration, because the kernel holds an alarm for only 2 s
                self._check_power_supply()
            if now - checked_at >= (CHECK_INTERVAL_SECONDS if is_busy else QUIET_CHECK_INTERVAL_SECONDS):
                checked_at = now
                self._run_checks()
            elif is_busy and self._outbox.broker_has_answered:
                self._store_flusher.flush_outbox()
            if now >= next_collection_at:
                next_collection_at = now + COLLECTION_INTERVAL_SECONDS
                self._collect_garbage()
            stop.wait(OUTBOX_FLUSH_INTERVAL_SECONDS if self._outbox else CHECK_INTERVAL_SECONDS)

    def _has_pending_work(self) -> bool:
        snapshot = self._get_snapshot()
        has_events = bool(self._outbox)
        had_events, self._had_events = self._had_events, has_events  # delivered events must be deleted too
        return (
            has_events
            or had_events
            or snapshot.pause.is_paused
            or snapshot.calibration.get("owner") is not None
            or not snapshot.state.faults.keys() <= PASSIVE_COMPONENTS
        )

    def _run_checks(self) -> None:
        is_clock_synchronized = board.is_clock_synchronized()
        self._report_clock(is_clock_synchronized)
        self._flush_totals_if_due(is_clock_synchronized)
        self._has_voltage_sensor = board.is_under_voltage() is not None
        self._check_outbox()
        self._check_recording_timeout()
        self._store_flusher.flush_stores()
        self._health.report_ok(MAINTENANCE_COMPONENT)

    def _collect_garbage(self) -> None:
        """A collection briefly stops the frame loop, so it runs only during or after a fault."""
        snapshot = self._get_snapshot()
        counts = snapshot.fault_counts
        fault_count = sum(counts[component] for component in counts.keys() - PASSIVE_COMPONENTS)
        if (
            fault_count == self._fault_count_at_collection
            and snapshot.state.faults.keys() <= PASSIVE_COMPONENTS
        ):
            return
        gc.collect()
        if not self._fault_count_at_collection:
            gc.freeze()  # the survivors are nearly all code objects, which later collections can skip
        self._fault_count_at_collection = fault_count
        board.release_free_memory()

    def _report_clock(self, is_synchronized: bool | None) -> None:
        if is_synchronized is None:
            self._health.report_disabled("clock")
        elif is_synchronized:
            self._health.report_ok("clock")
        else:
            error = EmosenseError(board.CLOCK_UNSYNCHRONIZED_MESSAGE, board.CLOCK_REMEDY)
            self._health.report_fault("clock", error)

    def _check_power_supply(self) -> None:
        is_under_voltage, status = board.is_under_voltage(), self._get_snapshot().health.get("power")
        if is_under_voltage:
            error = EmosenseError("under-voltage: the supply is too weak", board.POWER_SUPPLY_REMEDY)
            self._health.report_fault("power", error)
        elif is_under_voltage is not None and not (status and status.ok):
            self._health.report_ok("power")

    def _check_outbox(self) -> None:
        dropped_count = self._outbox.dropped_count
        if len(self._outbox) >= MAX_EVENTS:
            message = f"{MAX_EVENTS:,} events are waiting; the oldest are being dropped"
            remedy = "restore the broker connection; the queued events are then published in order"
            self._health.report_fault("outbox", EmosenseError(message, remedy))
        elif dropped_count > self._reported_dropped_count or "outbox" in self._get_snapshot().state.faults:
            self._reported_dropped_count = dropped_count
            self._health.report_ok("outbox", f"{dropped_count:,} events have been dropped")
