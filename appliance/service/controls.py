"""Commands that other threads submit to the frame loop. The private methods run on that loop."""

import time
from collections.abc import Callable, Hashable, Sequence

from emosense.appliance.pipeline.pipeline import Pipeline
from emosense.appliance.service.command_queue import CommandQueue
from emosense.appliance.service.snapshot import SnapshotGetter, SnapshotPublisher
from emosense.appliance.service.worker import Worker
from emosense.appliance.storage.control_store import ControlStore
from emosense.appliance.storage.pause_store import PauseState
from emosense.appliance.storage.zone_store import DrawnZones


class PauseControl:
    def __init__(
        self,
        publisher: SnapshotPublisher,
        apply_pause: Callable[[PauseState], None],
        store: ControlStore,
        commands: CommandQueue,
        worker: Worker,
    ) -> None:
        self._publisher, self._apply_pause, self._store = publisher, apply_pause, store
        self._commands, self._worker = commands, worker

    def set_paused(self, is_paused: bool) -> None:
        """Block until the change is applied and saved. If StorageError is raised, it is still applied."""
        self._commands.call(self._change_pause, is_paused)
        self._worker.call_and_publish(self._store.flush)

    def toggle_paused(self) -> None:
        """Like `set_paused`, with the inverse of the value at the time that the command runs."""
        self._commands.call(lambda: self._change_pause(not self._publisher.get_snapshot().pause.is_paused))
        self._worker.call_and_publish(self._store.flush)

    def mark_published(self, revision: int) -> None:
        """Record that the broker acknowledged the pause with `revision`. The next maintenance saves it."""
        self._commands.post(self._set_published_flag, revision)

    def _change_pause(self, is_paused: bool) -> None:
        pause = self._publisher.get_snapshot().pause.with_paused(is_paused)
        self._worker.post(self._store.set_pause_state, pause)
        self._apply_pause(pause)

    def _set_published_flag(self, revision: int) -> None:
        pause = self._publisher.get_snapshot().pause
        if pause.is_paused and pause.revision == revision:
            pause = pause._replace(is_published=True)
            self._worker.post(self._store.set_pause_state, pause)
            self._publisher.update_fields(pause=pause)


class ZoneControl:
    def __init__(
        self,
        get_snapshot: SnapshotGetter,
        apply_zones: Callable[[DrawnZones], None],
        store: ControlStore,
        commands: CommandQueue,
        worker: Worker,
    ) -> None:
        self._get_snapshot, self._apply_zones, self._store = get_snapshot, apply_zones, store
        self._commands, self._worker = commands, worker

    def set_zones(self, zones: Sequence[Sequence[float]]) -> None:
        """Replace the drawn ignore zones, and block until they are applied and saved.

        Raises UsageError for invalid `zones`. If StorageError is raised, they are still applied.
        """
        self._commands.call(self._change_zones, zones)
        self._worker.call_and_publish(self._store.flush)

    def _change_zones(self, zones: Sequence[Sequence[float]]) -> None:
        drawn_zones = DrawnZones.from_values(zones, self._get_snapshot().settings.camera.orientation)
        self._worker.post(self._store.set_zones, drawn_zones)
        self._apply_zones(drawn_zones)


class IndicatorControl:
    """Sets the snapshot fields that only the LEDs and the web UI display."""

    def __init__(self, publisher: SnapshotPublisher, commands: CommandQueue) -> None:
        self._publisher, self._commands = publisher, commands

    def set_preview_open(self, is_open: bool) -> None:
        self._commands.post(self._publisher.publish_change, is_preview_open=is_open)

    def start_led_test(self) -> list[str]:
        """Start lighting each LED for one second, and return their names in that order. Blocks."""
        return self._commands.call(self._publish_led_test)

    def _publish_led_test(self) -> list[str]:
        self._publisher.publish_change(led_test_started_at=time.monotonic())
        pin_assignments = self._publisher.get_snapshot().settings.leds.pin_assignments
        return [f"{name} (GPIO {pin})" for name, pin in pin_assignments]


class PredictionRateControl:
    """Makes the pipeline classify each face at the shortest interval that any component requests."""

    def __init__(self, pipeline: Pipeline, commands: CommandQueue) -> None:
        self._pipeline, self._commands = pipeline, commands
        self._intervals_by_requester: dict[Hashable, float] = {}

    def request_interval(self, interval_seconds: float, requester: Hashable) -> None:
        """Replace the request of `requester`. `math.inf` withdraws it."""
        self._commands.post(self._apply_request, interval_seconds, requester)

    def _apply_request(self, interval_seconds: float, requester: Hashable) -> None:
        self._intervals_by_requester[requester] = interval_seconds
        self._pipeline.max_prediction_interval_seconds = min(self._intervals_by_requester.values())
