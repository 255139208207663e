"""Executes one action's commands or webhooks on its own thread, when its rule is pressed or released."""

import queue
import threading
import time

from emosense.appliance.config.outputs import Action
from emosense.appliance.config.rules import ANY_FACE
from emosense.appliance.outputs.actions.executors import Payload, call_webhook, render_body, run_command
from emosense.appliance.service.event_bus import EventBus
from emosense.appliance.service.events import format_current_time
from emosense.appliance.service.health import HealthReporter
from emosense.appliance.service.rules.engine import RuleEngine
from emosense.appliance.service.rules.trigger import TriggerEvent
from emosense.appliance.service.snapshot import SnapshotGetter
from emosense.appliance.storage.release_store import ReleaseMarker
from emosense.common.backoff import Backoff
from emosense.common.errors import RESTART_REMEDY, ActionError
from emosense.models.classification.labels import ABSENT, get_emoticon

IDLE_TIMEOUT_SECONDS = 5.0  # a trigger event or a state change ends the wait early
MARKER_SYNC_DELAY_SECONDS = 1.0  # a shorter press causes no fsync
MAX_RETRY_DELAY_SECONDS = 30.0
SHUTDOWN_ATTEMPT_COUNT = 3


class ActionRunner:
    """Executes one action at a time, and reports its health as `component`.

    At most one press is queued; further presses are dropped together with their releases. The release of
    an executed press is retried until it succeeds or the rule is pressed again. `marker` records it for the
    next start.
    """

    def __init__(
        self,
        action: Action,
        component: str,
        *,
        get_snapshot: SnapshotGetter,
        bus: EventBus,
        health: HealthReporter,
        rule_engine: RuleEngine,
        marker: ReleaseMarker,
    ) -> None:
        self._action, self._component = action, component
        self._get_snapshot, self._health = get_snapshot, health
        self._is_rule_on = False
        self._last_press: Payload = {}
        self._queue: queue.SimpleQueue[Payload] = queue.SimpleQueue()
        self._wakeup = threading.Event()
        self._is_press_queued = self._was_last_press_dropped = self._has_unreported_drops = False
        self._marker, self._backoff = marker, Backoff(MAX_RETRY_DELAY_SECONDS)
        self._pressed_at: float | None = None  # monotonic; None unless an executed press is unreleased
        self._due_release: Payload | None = None  # dequeued, but not yet executed successfully
        self._retry_at = 0.0
        if marker.was_set_at_start:
            self._pressed_at, self._due_release = 0.0, self._build_payload(TriggerEvent(False, None, action))
        bus.subscribe_changes(self._wakeup.set)
        rule_engine.subscribe_action(action, self._handle_event)

    def run(self, stop: threading.Event) -> None:
        reported_problem: str | None = ""  # differs from every result, so that the first is reported
        while not stop.is_set():
            self._wakeup.clear()
            if (problem := self._find_problem()) != reported_problem:
                self._report_problem(problem)
                reported_problem = problem
            has_event = not self._queue.empty()
            if self._due_release and (has_event or time.monotonic() >= self._retry_at):
                self._execute_release(self._due_release)
            if has_event:
                self._handle_payload(self._queue.get(), stop)
            else:
                self._wait_for_event(stop)
        self._release_at_shutdown(stop)

    def _handle_payload(self, payload: Payload, stop: threading.Event) -> None:
        """Execute a press, unless `stop` is set, or make a release due."""
        if not payload.get("pressed", True):
            if self._pressed_at is not None:
                self._due_release, self._retry_at = self._due_release or payload, 0.0
        elif not stop.is_set():
            self._is_press_queued = False
            if self._action.has_release:  # first, because a press that fails may still have had an effect
                self._marker.create_file()
                self._pressed_at, self._due_release = time.monotonic(), None
                self._last_press = payload
            self._execute_action(payload, stop)

    def _execute_release(self, payload: Payload) -> None:
        """A stop does not interrupt it. After a failure, schedule a retry."""
        if self._execute_action(payload, threading.Event()):
            self._pressed_at = self._due_release = None
            self._backoff = Backoff(MAX_RETRY_DELAY_SECONDS)
            self._marker.remove_file()
        else:
            self._retry_at = time.monotonic() + self._backoff.record_failure(had_succeeded=False)

    def _wait_for_event(self, stop: threading.Event) -> None:
        """Also return when a retry or the marker's sync may be due."""
        timeout_seconds = IDLE_TIMEOUT_SECONDS
        if self._pressed_at is not None:
            timeout_seconds = MARKER_SYNC_DELAY_SECONDS
            if time.monotonic() - self._pressed_at >= MARKER_SYNC_DELAY_SECONDS:
                self._marker.sync_file()
        if self._due_release:
            timeout_seconds = min(timeout_seconds, self._retry_at - time.monotonic())
        self._wakeup.wait(0 if stop.is_set() else timeout_seconds)

    def _release_at_shutdown(self, stop: threading.Event) -> None:
        """If every attempt fails, the marker stays for the next start."""
        while not self._queue.empty():
            self._handle_payload(self._queue.get(), stop)
        self._handle_payload(self._last_press | {"pressed": False, "time": format_current_time()}, stop)
        self._backoff, self._retry_at = Backoff(MAX_RETRY_DELAY_SECONDS), 0.0
        for _ in range(SHUTDOWN_ATTEMPT_COUNT):
            if self._due_release:
                time.sleep(max(self._retry_at - time.monotonic(), 0))
                self._execute_release(self._due_release)
        if self._due_release:
            self._marker.sync_file()

    def _find_problem(self) -> str | None:
        """Return why the action's rule cannot fire, or None if it can."""
        snapshot, name = self._get_snapshot(), self._action.rule
        if not name:
            model = snapshot.model
            has_attributes = model.requirements.provides_attributes
            return self._action.find_model_conflict(model.labels, has_attributes=has_attributes)
        return snapshot.rules[name].problem if name in snapshot.rules else f"there is no rule named {name!r}"

    def _report_problem(self, problem: str | None) -> None:
        if not problem:
            self._health.report_ok(self._component)
            return
        remedy = f"correct it under [[actions]], {RESTART_REMEDY}"
        if self._action.rule:
            remedy = f"make or correct that rule on the page, or {remedy}"
        self._health.report_fault(self._component, ActionError(problem, remedy))

    def _execute_action(self, payload: Payload, stop: threading.Event) -> bool:
        """Run the command or webhook for `payload`, report the outcome, and return whether it succeeded."""
        action = self._action
        source = payload.get("pressed")  # so that a successful release does not clear the press's fault
        if is_press := payload.get("pressed", True):
            command, webhook_url = action.command, action.webhook
        else:
            command, webhook_url = action.release_command, action.release_webhook
        try:
            if command:
                run_command(command, payload, action.timeout, stop)
            elif webhook_url:
                template = action.parse_body(is_release=not is_press)
                body = payload if template is None else render_body(template, payload)
                call_webhook(webhook_url, action.headers, body, action.timeout)
        except ActionError as error:
            self._health.report_fault(self._component, error, source)
            return False
        has_drops, self._has_unreported_drops = self._has_unreported_drops, False
        if has_drops:
            message = "the action is triggered faster than it completes, so runs were skipped"
            overrun = ActionError(message, f"increase its cooldown, {RESTART_REMEDY}")
            self._health.report_fault(self._component, overrun, source)
        else:
            self._health.report_ok(self._component, source=source)
        return True

    def _handle_event(self, event: TriggerEvent) -> None:
        """Runs on the frame loop. An action with a release gets alternating presses and releases."""
        has_release = self._action.has_release
        is_repeated_press, self._is_rule_on = event.pressed and self._is_rule_on, event.pressed
        if is_repeated_press if has_release else not event.pressed:
            return
        if event.pressed:
            self._was_last_press_dropped, self._is_press_queued = self._is_press_queued, True
            self._has_unreported_drops |= self._was_last_press_dropped
        if not self._was_last_press_dropped:
            self._queue.put(self._build_payload(event))
            self._wakeup.set()

    def _build_payload(self, event: TriggerEvent) -> Payload:
        action, rule, face, snapshot = self._action, event.rule, event.face_result, self._get_snapshot()
        label = rule.expression
        if label in ("", ANY_FACE):
            label = face.emotion if face else ABSENT
        payload: Payload = {
            "device": snapshot.settings.device.id,
            "time": format_current_time(),
            "face": face and face.id,
            "emotion": label,
            "confidence": round(face.scores.get(label, face.confidence), 3) if face else 1.0,
            "emoticon": get_emoticon(label),
        }
        optional_fields = {
            "cue": rule.cue,
            "gesture": rule.gesture,
            "turn": rule.turn,
            "rule": action.rule or action.name,
            "demo": snapshot.state.demo,
        }
        payload |= {key: value for key, value in optional_fields.items() if value}
        return payload | ({"pressed": event.pressed} if action.has_release else {})
