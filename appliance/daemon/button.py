"""A push button that pauses and resumes."""

import threading
from collections.abc import Callable
from contextlib import suppress

from emosense.appliance.service.health import HealthReporter
from emosense.common.errors import EmosenseError
from emosense.firmware import gpio


class PauseButton:
    def __init__(self, pin: int, toggle_paused: Callable[[], None], health: HealthReporter) -> None:
        self._pin, self._toggle_paused, self._health = pin, toggle_paused, health

    def run(self, stop: threading.Event) -> None:
        if not gpio.is_available():
            self._health.report_disabled("button", "no GPIO on this machine")
            return
        with gpio.open_button(self._pin, self._handle_press):
            self._health.report_ok("button")
            stop.wait()

    def _handle_press(self) -> None:
        with suppress(EmosenseError):  # a failed save is already reported as a storage fault
            self._toggle_paused()
