"""Turns frame results, pauses and camera faults into the published state and events."""

import time
from collections.abc import Callable
from math import inf
from typing import Any

from msgspec.structs import replace

from emosense.appliance.pipeline.results import FrameResult
from emosense.appliance.service.camera_hints import DARK_HINT, CameraHint
from emosense.appliance.service.durations import DurationMeter
from emosense.appliance.service.event_bus import EventBus
from emosense.appliance.service.events import EventFactory
from emosense.appliance.service.history import History
from emosense.appliance.service.snapshot import SnapshotPublisher
from emosense.appliance.service.state import State, StateAggregator, Status
from emosense.appliance.service.totals import TotalsRecorder
from emosense.appliance.storage.pause_store import PauseState
from emosense.firmware.capture.frame import MAX_FRAME_INTERVAL_SECONDS
from emosense.models.classification.prediction import EVENT_GESTURES


class StateManager:
    """Frame loop only. `on_interruption` is called with the cause whenever the sequence of frames breaks."""

    def __init__(
        self,
        publisher: SnapshotPublisher,
        bus: EventBus,
        event_factory: EventFactory,
        totals: TotalsRecorder,
        on_interruption: Callable[[str], None],
    ) -> None:
        self._publisher, self._bus, self._event_factory = publisher, bus, event_factory
        self._totals, self._on_interruption = totals, on_interruption
        self._camera_history, self._demo_history = History(), History()
        self._aggregator, self._duration_meter, self._last_frame_at = StateAggregator(), DurationMeter(), -inf
        self._scene_state = State("starting")  # the aggregator's last result

    def get_history(self) -> History:
        """The demo has its own history, so that its faces never appear in a camera's."""
        return self._demo_history if self._publisher.get_snapshot().state.demo else self._camera_history

    def handle_frame(self, result: FrameResult, captured_at: float, unchanged_count: int = 0) -> None:
        """Update the snapshot from `result`, then dispatch its events, any state change, and the frame.

        The faces of the demo fallback reach only the state and the frame listeners: they raise no event, and
        are not counted. `unchanged_count` is that of the Frame: so many empty frames preceded this one.
        """
        snapshot, history = self._publisher.get_snapshot(), self.get_history()
        if snapshot.pause.is_paused:
            return
        transitions, hint = [], snapshot.camera_hint.hint
        if snapshot.demo_fallback_cause is None:
            transitions = result.transitions
            self._count_durations(
                result, history, unchanged_count, is_dark=hint == DARK_HINT and not result.faces
            )
        previous, current = self._scene_state, self._aggregator.handle_frame(result)
        self._scene_state, state, is_changed = current, snapshot.state, bool(transitions)
        if current is not previous:  # the aggregator reuses the object of an unchanged state
            is_changed = is_changed or previous.copy_with_measurements(current) != current
            cause = snapshot.demo_fallback_cause
            state = replace(current, cause=cause, faults=state.faults, hint=hint, demo=state.demo)
        self._publisher.update_fields(
            state=state,
            frame_count=snapshot.frame_count + 1 + unchanged_count,
            face_seconds=history.total_face_seconds,
        )
        for transition in transitions:
            history.add_event(transition.emotion)
            self._bus.dispatch_event(self._event_factory.create_event(transition, demo=state.demo))
        if result.faces and snapshot.demo_fallback_cause is None:
            self._dispatch_gestures(result, is_demo=state.demo)
        if is_changed:
            self._publisher.publish_change()
        self._bus.dispatch_frame(result, captured_at)

    def set_camera_hint(self, camera_hint: CameraHint) -> None:
        snapshot = self._publisher.get_snapshot()
        if camera_hint != snapshot.camera_hint:
            state = replace(snapshot.state, hint=camera_hint.hint if snapshot.state.status == "ok" else None)
            self._publisher.publish_change(state=state, camera_hint=camera_hint)

    def reset_detection_state(self, status: Status, cause: str | None = None) -> None:
        """Clear the face state and set `status` and `cause`, without emitting `absent` events."""
        snapshot = self._publisher.get_snapshot()
        self._on_interruption(cause or "the camera stopped")
        if snapshot.pause.is_paused:
            status, cause = "paused", None
        self._publish_reset(status, cause or snapshot.demo_fallback_cause, snapshot.state.demo)

    def set_demo_fallback(self, cause: str | None) -> None:
        """Mark the next frames as the demo's, which plays because of `cause`. None ends the fallback."""
        snapshot = self._publisher.get_snapshot()
        is_demo = cause is not None or snapshot.settings.camera.parsed_source.kind == "demo"
        self._on_interruption("the camera stopped")
        status: Status = "paused" if snapshot.pause.is_paused else "starting"
        self._publish_reset(status, cause, is_demo, demo_fallback_cause=cause)

    def set_pause_state(self, pause: PauseState) -> None:
        """Publish `pause` and the status that follows from it, in one snapshot."""
        snapshot = self._publisher.get_snapshot()
        if pause.is_paused:
            self._on_interruption("the sensor was paused")
        if pause.is_paused or snapshot.pause.is_paused:
            status: Status = "paused" if pause.is_paused else "starting"
            self._publish_reset(status, snapshot.demo_fallback_cause, snapshot.state.demo, pause=pause)
        else:
            self._publisher.update_fields(pause=pause)

    def _dispatch_gestures(self, result: FrameResult, *, is_demo: bool) -> None:
        for face in result.faces:
            for gesture in face.gestures:
                if gesture in EVENT_GESTURES:
                    event = self._event_factory.create_gesture_event(face.id, gesture, demo=is_demo)
                    self._bus.dispatch_gesture(event)

    def _count_durations(
        self, result: FrameResult, history: History, unchanged_count: int, *, is_dark: bool
    ) -> None:
        """A frame represents the interval since the previous one. A dark scene is not watched."""
        now = time.monotonic()
        interval_seconds, self._last_frame_at = now - self._last_frame_at, now
        if is_dark or interval_seconds > MAX_FRAME_INTERVAL_SECONDS:  # also the first frame of a sequence
            interval_seconds = 0
        durations = self._duration_meter.measure_frame(result, interval_seconds / (1 + unchanged_count))
        if unchanged_count:
            durations = replace(durations, watched_seconds=interval_seconds)
        if not is_dark:
            history.add_durations(now, durations)
        self._totals.handle_frame(result, now, durations)

    def _publish_reset(self, status: Status, cause: str | None, is_demo: bool, **fields: Any) -> None:
        self._aggregator, self._duration_meter, self._last_frame_at = StateAggregator(), DurationMeter(), -inf
        self._scene_state = State(status)
        faults = self._publisher.get_snapshot().state.faults
        self._publisher.publish_change(
            state=State(status, cause=cause, faults=faults, demo=is_demo), **fields
        )
