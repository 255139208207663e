"""Runs each output on its own thread, and restarts it whenever it fails."""

import threading
import time
from collections.abc import Callable
from typing import Protocol

from emosense.appliance.service.health import HealthReporter
from emosense.common.backoff import Backoff

MAX_RETRY_DELAY_SECONDS = 4.0  # a run that lasted longer than this also resets the backoff


class Output(Protocol):
    def run(self, stop: threading.Event) -> None:
        """Run until `stop` is set, reporting health. An output that returns earlier is not restarted."""


class Supervisor:
    def __init__(self, health: HealthReporter, wake_outputs: Callable[[], None]) -> None:
        """`wake_outputs` is called once `stop` is set, for the outputs that wait on something else."""
        self._health, self._wake_outputs = health, wake_outputs
        self._stop = threading.Event()
        self._stop_timeouts_seconds: dict[threading.Thread, float] = {}

    def start(self, component: str, build_output: Callable[[], Output], stop_timeout_seconds: float) -> None:
        """`build_output` runs on the new thread too, so that the frame loop does not wait for its imports."""
        thread = threading.Thread(
            target=self._supervise_output, args=(component, build_output), name=component, daemon=True
        )
        self._stop_timeouts_seconds[thread] = stop_timeout_seconds
        thread.start()

    def stop(self) -> None:
        """An output that exceeds its stop timeout, for example in a DNS lookup, is left running."""
        self._stop.set()
        self._wake_outputs()
        stopped_at = time.monotonic()
        for thread, timeout_seconds in self._stop_timeouts_seconds.items():
            thread.join(max(0, stopped_at + timeout_seconds - time.monotonic()))

    def _supervise_output(self, component: str, build_output: Callable[[], Output]) -> None:
        output, backoff = None, Backoff(MAX_RETRY_DELAY_SECONDS)
        while not self._stop.is_set():
            started_at = time.monotonic()
            try:
                output = output or build_output()
                output.run(self._stop)
                return
            except BaseException as error:
                self._health.report_fault(component, error)
            had_succeeded = time.monotonic() - started_at > MAX_RETRY_DELAY_SECONDS
            self._stop.wait(backoff.record_failure(had_succeeded=had_succeeded))
