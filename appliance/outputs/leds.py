"""Displays the expression and the status on LEDs."""

import threading
import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager

from emosense.appliance.config.hardware import LedSettings
from emosense.appliance.service.event_bus import EventBus
from emosense.appliance.service.health import HealthReporter
from emosense.appliance.service.snapshot import Snapshot, SnapshotGetter
from emosense.firmware import gpio
from emosense.models.classification.labels import LABELS

IDLE_TIMEOUT_SECONDS = 5.0  # while no LED blinks; a state change ends the wait early
# A pattern repeats, with one character per step: "#" is on and "." is off.
STEP_SECONDS = 0.125
STEADY_PATTERN = "#"
BLINKING_PATTERN = "##.."
STATUS_PATTERNS = {
    "starting": "####....",
    "ok": STEADY_PATTERN,
    "paused": "#" + "." * 23,
    "camera_down": "#.",
    "model_down": "#.",
    "preview_open": "########.#.#.",
    "fault": "############....",
}
# Channels are only on or off: on a small board, software PWM uses more CPU than the pipeline.
COLOUR_CHANNELS = {
    "white": "rgb",
    "green": "g",
    "yellow": "rg",
    "blue": "b",
    "red": "r",
    "cyan": "gb",
    "magenta": "rb",
}
DEFAULT_COLOURS = dict(zip(LABELS, (*COLOUR_CHANNELS, "blinking red"), strict=True))
CUSTOM_LABEL_COLOURS = [f"blinking {colour}" for colour in COLOUR_CHANNELS if colour != "red"]


def open_configured_leds(settings: LedSettings) -> AbstractContextManager[Callable[[Collection[int]], None]]:
    """Return a context manager that yields a function which lights exactly the given pins."""
    active_low_pins = settings.rgb if settings.mode == "rgb" and settings.common_anode else ()
    return gpio.open_leds([pin for _, pin in settings.pin_assignments], active_low_pins)


def get_label_colour(label: str, model_labels: tuple[str, ...], settings: LedSettings) -> str:
    """Return the configured or default colour, or else one chosen by the index among the custom labels."""
    if colour := settings.colours.get(label) or DEFAULT_COLOURS.get(label):
        return colour
    custom_labels = [name for name in (*model_labels, label) if name not in DEFAULT_COLOURS]
    return CUSTOM_LABEL_COLOURS[custom_labels.index(label) % len(CUSTOM_LABEL_COLOURS)]


class LedOutput:
    def __init__(self, get_snapshot: SnapshotGetter, bus: EventBus, health: HealthReporter) -> None:
        self._get_snapshot, self._health = get_snapshot, health
        self._displayed_label: str | None = None
        self._changed = threading.Event()
        bus.subscribe_changes(self._changed.set)

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self._changed.clear()
            settings = self._get_snapshot().settings.leds
            if settings.pin_assignments and gpio.is_available():
                self._drive_leds(settings, stop)
            else:
                detail = "no GPIO on this machine" if settings.pin_assignments else ""
                self._health.report_disabled("leds", detail)
                self._changed.wait(IDLE_TIMEOUT_SECONDS)

    def _drive_leds(self, settings: LedSettings, stop: threading.Event) -> None:
        """Update the LEDs until `stop` is set or the LED settings differ from `settings`."""
        with open_configured_leds(settings) as set_lit_pins:
            self._health.report_ok("leds")
            while True:
                self._changed.clear()
                snapshot = self._get_snapshot()
                if stop.is_set() or snapshot.settings.leds != settings:
                    return
                now = time.monotonic()
                test_pin = _get_test_pin(settings, now - snapshot.led_test_started_at)
                patterns = {test_pin: STEADY_PATTERN} if test_pin else self._get_patterns(snapshot)
                step = int(now / STEP_SECONDS)
                set_lit_pins(
                    [pin for pin, pattern in patterns.items() if pattern[step % len(pattern)] == "#"]
                )
                is_steady = set(patterns.values()) <= {STEADY_PATTERN} and test_pin is None
                self._changed.wait(IDLE_TIMEOUT_SECONDS if is_steady else STEP_SECONDS - now % STEP_SECONDS)

    def _get_patterns(self, snapshot: Snapshot) -> dict[int, str]:
        """Return the pattern of each pin that is not off."""
        patterns = self._get_expression_patterns(snapshot)
        if status_pin := snapshot.settings.leds.status:
            patterns[status_pin] = _get_status_pattern(snapshot)
        return patterns

    def _get_expression_patterns(self, snapshot: Snapshot) -> dict[int, str]:
        state, settings = snapshot.state, snapshot.settings.leds
        active_labels = state.expressions or {}
        if settings.mode == "each":
            return {pin: STEADY_PATTERN for label, pin in settings.pins.items() if label in active_labels}
        # While the primary face is `unsure`, its colour persists for as long as its label is active.
        candidates = state.emotion, self._displayed_label
        self._displayed_label = label = next((name for name in candidates if name in active_labels), None)
        if label is None:
            return {}
        blinking_prefix, _, colour = get_label_colour(label, snapshot.model.labels, settings).rpartition(" ")
        pattern = BLINKING_PATTERN if blinking_prefix else STEADY_PATTERN
        channel_pins = dict(zip("rgb", settings.rgb, strict=True))
        return {channel_pins[channel]: pattern for channel in COLOUR_CHANNELS.get(colour, "")}


def _get_test_pin(settings: LedSettings, elapsed_seconds: float) -> int | None:
    """Return the pin to light `elapsed_seconds` into the LED test (one per second), or None after it."""
    assignments = settings.pin_assignments
    return assignments[int(elapsed_seconds)][1] if elapsed_seconds < len(assignments) else None


def _get_status_pattern(snapshot: Snapshot) -> str:
    state = snapshot.state
    if state.status != "ok":
        return STATUS_PATTERNS[state.status]
    if snapshot.is_preview_open:
        return STATUS_PATTERNS["preview_open"]
    return STATUS_PATTERNS["fault" if state.faults.keys() - {"clock"} else "ok"]
