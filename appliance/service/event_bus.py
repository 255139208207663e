"""Delivers events, gestures, frames and change notifications to listeners."""

from collections import deque
from collections.abc import Callable, Sequence

from emosense.appliance.pipeline.results import FrameResult
from emosense.appliance.service.command_queue import CommandQueue
from emosense.appliance.service.events import GestureEvent
from emosense.appliance.service.health import HealthReporter
from emosense.appliance.storage.event import Event

REPLAYED_EVENT_COUNT = 100  # outputs start concurrently with the frame loop, and may subscribe late
COMPONENT = "listeners"

EventListener = Callable[[Event], None]
GestureListener = Callable[[GestureEvent], None]
FrameListener = Callable[[FrameResult, float], None]
ChangeListener = Callable[[], None]


class EventBus:
    """Any thread may subscribe; only the frame loop may dispatch.

    Listeners run on the frame loop, in subscription order and under no lock. They must not block.
    """

    def __init__(self, commands: CommandQueue, health: HealthReporter) -> None:
        self._commands, self._health = commands, health
        self._recent_events: deque[Event] = deque(maxlen=REPLAYED_EVENT_COUNT)
        self._event_listeners: list[EventListener] = []
        self._gesture_listeners: list[GestureListener] = []
        self._frame_listeners: list[FrameListener] = []
        self._change_listeners: list[ChangeListener] = []
        self._failing_listeners: set[Callable[..., None]] = set()

    def subscribe_events(self, listener: EventListener) -> None:
        """Call `listener` with each of the last REPLAYED_EVENT_COUNT events, and then with each new one."""
        self._commands.post(self._add_event_listener, listener)

    def subscribe_gestures(self, listener: GestureListener) -> None:
        """Call `listener` with each new gesture event. None is replayed."""
        self._commands.post(self._gesture_listeners.append, listener)

    def subscribe_frames(self, listener: FrameListener) -> None:
        """Call `listener` with each frame's result and its capture time on the monotonic clock."""
        self._commands.post(self._frame_listeners.append, listener)

    def unsubscribe_frames(self, listener: FrameListener) -> None:
        """Undo `subscribe_frames`. `listener` may still be called until this command runs."""
        self._commands.post(self._remove_frame_listener, listener)

    def subscribe_changes(self, listener: ChangeListener) -> None:
        """Call `listener` once, and then whenever the state, health, model, settings or controls change.

        A change in only the state's measurements is not notified.
        """
        self._commands.post(self._add_change_listener, listener)

    def dispatch_event(self, event: Event) -> None:
        self._recent_events.append(event)
        self._call_listeners(self._event_listeners, event)

    def dispatch_gesture(self, event: GestureEvent) -> None:
        self._call_listeners(self._gesture_listeners, event)

    def dispatch_frame(self, result: FrameResult, captured_at: float) -> None:
        self._call_listeners(self._frame_listeners, result, captured_at)

    def dispatch_change(self) -> None:
        self._call_listeners(self._change_listeners)

    def _add_event_listener(self, listener: EventListener) -> None:
        self._event_listeners.append(listener)
        for event in self._recent_events:
            self._call_listeners([listener], event)

    def _remove_frame_listener(self, listener: FrameListener) -> None:
        self._frame_listeners.remove(listener)
        self._clear_fault(listener)

    def _add_change_listener(self, listener: ChangeListener) -> None:
        self._change_listeners.append(listener)
        self._call_listeners([listener])  # the subscriber may have missed a change while this was queued

    def _call_listeners[*Args](self, listeners: Sequence[Callable[[*Args], None]], *args: *Args) -> None:
        """An exception is reported as a fault until its listener next succeeds, and is not propagated."""
        for listener in listeners:
            try:
                listener(*args)
            except Exception as error:
                if listener not in self._failing_listeners:
                    self._failing_listeners.add(listener)
                    self._health.report_fault(COMPONENT, error, source=listener)
            else:
                if self._failing_listeners:
                    self._clear_fault(listener)

    def _clear_fault(self, listener: Callable[..., None]) -> None:
        if listener in self._failing_listeners:
            self._failing_listeners.remove(listener)
            self._health.report_ok(COMPONENT, source=listener)
