"""Evaluates each rule once per frame, for its topic, its indicator in the web UI, and its actions."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from math import inf
from typing import Any

from msgspec.structs import replace

from emosense.appliance.config.outputs import Action
from emosense.appliance.config.rules import Rule
from emosense.appliance.pipeline.results import FrameResult
from emosense.appliance.service.command_queue import CommandQueue
from emosense.appliance.service.controls import PredictionRateControl
from emosense.appliance.service.rules.status import RuleStatus
from emosense.appliance.service.rules.trigger import Trigger, TriggerEvent
from emosense.appliance.service.snapshot import SnapshotPublisher

LEVEL_REQUEST_FRAMES = 30  # levels are measured for this many frames after each request

type RuleListener = Callable[[TriggerEvent], None]
type RuleKey = str | int  # a rule's name, or a serial number for the conditions of an unnamed action


class RuleEngine:
    """`subscribe_action` and `request_levels` post a command. The other methods are frame loop only."""

    def __init__(
        self, publisher: SnapshotPublisher, prediction_rate: PredictionRateControl, commands: CommandQueue
    ) -> None:
        self._publisher, self._prediction_rate, self._commands = publisher, prediction_rate, commands
        actions = publisher.get_snapshot().settings.actions  # they cannot be changed at run time
        self._file_rules = {action.name: action for action in actions if action.name}
        self._triggers: dict[RuleKey, Trigger] = {
            name: Trigger(rule) for name, rule in self._file_rules.items()
        }
        self._stored_rules: Mapping[str, Rule] = {}
        self._listeners: defaultdict[RuleKey, list[RuleListener]] = defaultdict(list)
        self._configured_for: tuple[Any, Any] = None, None  # the snapshot's config and model
        self._level_frames_left = 0

    def subscribe_action(self, action: Action, listener: RuleListener) -> None:
        """Call `listener` on the frame loop with each press and release of `action`'s rule.

        The rule need not exist yet. If it is already on, `listener` first gets that press.
        """
        self._commands.post(self._add_listener, action, listener)

    def request_levels(self) -> None:
        """Keep the snapshot's `rule_levels` current for the next LEVEL_REQUEST_FRAMES frames."""
        self._commands.post(setattr, self, "_level_frames_left", LEVEL_REQUEST_FRAMES)

    def set_stored_rules(self, rules: Mapping[str, Rule]) -> None:
        """Replace the editable rules. A changed one is released. A settings file's rule takes precedence."""
        previous = self._stored_rules
        self._stored_rules = {name: rule for name, rule in rules.items() if name not in self._file_rules}
        for name, rule in previous.items():
            if self._stored_rules.get(name) != rule:
                self._dispatch_event(name, self._triggers.pop(name).cancel_holds())
        for name, rule in self._stored_rules.items():
            self._triggers.setdefault(name, Trigger(rule))
        self._configure_triggers()

    def handle_frame(self, result: FrameResult, _captured_at: float) -> None:
        snapshot = self._publisher.get_snapshot()
        # The faces of the demo fallback are not real, so they must not fire rules.
        if not self._triggers or snapshot.state.status != "ok" or snapshot.demo_fallback_cause:
            return
        for key, trigger in self._triggers.items():
            if event := trigger.process_frame(result):
                self._dispatch_event(key, event)
        if self._level_frames_left:
            self._level_frames_left -= 1
            names = snapshot.rules if self._level_frames_left else ()
            levels = {name: self._triggers[name].measure_level(result) for name in names}
            self._publisher.update_fields(rule_levels=levels)

    def handle_change(self) -> None:
        snapshot, (config, model) = self._publisher.get_snapshot(), self._configured_for
        if snapshot.config is not config or snapshot.model is not model:
            self._configure_triggers()
        if snapshot.state.status != "ok":
            self._publisher.update_fields(rule_levels={})
            for key, trigger in self._triggers.items():
                self._dispatch_event(key, trigger.cancel_holds())

    def _add_listener(self, action: Action, listener: RuleListener) -> None:
        key: RuleKey = action.rule or action.name or len(self._listeners)
        self._listeners[key].append(listener)
        if isinstance(key, int):
            self._triggers[key] = Trigger(action)
            self._configure_triggers()
        elif (trigger := self._triggers.get(key)) and trigger.active_press:
            listener(trigger.active_press)

    def _dispatch_event(self, key: RuleKey, event: TriggerEvent | None) -> None:
        if not event:
            return
        for listener in self._listeners.get(key, ()):
            listener(event)
        if isinstance(key, str):
            statuses = self._publisher.get_snapshot().rules
            press_count = statuses[key].press_count + event.pressed
            status = replace(statuses[key], is_on=event.pressed, press_count=press_count)
            self._publisher.publish_change(rules={**statuses, key: status})

    def _configure_triggers(self) -> None:
        """Apply the current settings and model to every trigger, and publish the named rules."""
        snapshot = self._publisher.get_snapshot()
        config, model, settings = snapshot.config, snapshot.model, snapshot.settings
        self._configured_for = config, model
        intervals_seconds = [
            trigger.configure(
                # A stored rule's zone refers to the image as it is shown.
                trigger.zone if key in self._stored_rules else config.transform_zone(trigger.rule.zone),
                settings.tracking.hold,
                is_mirrored=settings.camera.mirror,
            )
            for key, trigger in self._triggers.items()
        ]
        self._prediction_rate.request_interval(min(intervals_seconds, default=inf), self)
        file_rules = {name: action.conditions for name, action in self._file_rules.items()}
        statuses = {}
        for name, rule in {**file_rules, **self._stored_rules}.items():
            status = snapshot.rules.get(name) or RuleStatus(rule, is_editable=name not in file_rules)
            problem = rule.find_model_conflict(
                model.labels, has_attributes=model.requirements.provides_attributes
            )
            statuses[name] = replace(status, conditions=rule, problem=problem)
        if statuses != snapshot.rules:
            self._publisher.publish_change(rules=statuses)
