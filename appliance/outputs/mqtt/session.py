"""The protocol on one connection: publishes events, gestures, state and discovery; receives commands."""

import logging
import math
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from paho.mqtt.client import MQTTMessage

from emosense.appliance.config import Settings
from emosense.appliance.config.flatten import flatten_settings, unflatten_settings
from emosense.appliance.outputs.mqtt import home_assistant
from emosense.appliance.outputs.mqtt.connection import BrokerConnection
from emosense.appliance.outputs.mqtt.gesture_queue import GestureQueue, QueuedGesture
from emosense.appliance.outputs.mqtt.rule_topics import RuleTopics
from emosense.appliance.service.controls import PauseControl
from emosense.appliance.service.health import HealthReporter
from emosense.appliance.service.outbox import Outbox, QueuedEvent
from emosense.appliance.service.settings_manager import SettingsManager
from emosense.appliance.service.snapshot import Snapshot, SnapshotGetter
from emosense.appliance.service.state import State
from emosense.common.errors import BrokerError, EmosenseError, UsageError
from emosense.firmware import board

MAX_IN_FLIGHT_EVENTS = 20
# A backlog is sent in paced batches, because Mosquitto drops messages once a subscriber has 1,000 queued.
BATCH_INTERVAL_SECONDS = 0.02
MEASUREMENT_INTERVAL_SECONDS = 5  # between two states that differ only in their measurements
DIAGNOSTICS_INTERVAL_SECONDS = 60
SHUTDOWN_TIMEOUT_SECONDS = 1.5
# A packet or a state change ends the wait early. With no face and no pending message, only the keepalive and
# the diagnostics become due.
IDLE_TIMEOUT_SECONDS, EMPTY_SCENE_TIMEOUT_SECONDS = 1.0, 4.0
log = logging.getLogger(__name__)


class DiscoveryPayload(msgspec.Struct):
    components: dict[str, dict[str, Any]]


def get_base_topic(settings: Settings) -> str:
    return f"{settings.mqtt.prefix}/{settings.device.id}"


class MqttSession:
    """`settings` are those with which `connection` was opened."""

    def __init__(
        self,
        connection: BrokerConnection,
        settings: Settings,
        *,
        get_snapshot: SnapshotGetter,
        health: HealthReporter,
        outbox: Outbox,
        gestures: GestureQueue,
        pause_control: PauseControl,
        settings_manager: SettingsManager,
    ) -> None:
        self._connection, self._settings, self._gestures = connection, settings, gestures
        self._get_snapshot, self._health, self._outbox = get_snapshot, health, outbox
        self._pause_control, self._settings_manager = pause_control, settings_manager
        self._is_discovery_enabled = settings.home_assistant.discovery
        self._base_topic = get_base_topic(settings)
        # Changing Home Assistant's discovery prefix does not change its birth topic by default.
        self._birth_topics = {"homeassistant/status", f"{settings.home_assistant.prefix}/status"}
        self._config_topic = home_assistant.get_config_topic(settings)
        self._pause_command_topic = f"{self._base_topic}/pause/set"
        self._settings_command_topic = f"{self._base_topic}/settings/set"
        self.rule_topics = RuleTopics(connection, settings, self._base_topic)
        self._published_rule_names: list[str] = []
        snapshot = get_snapshot()
        self._published_labels = snapshot.model.labels
        self._published_settings_revision = snapshot.config.revision
        self._published_pause_revision = snapshot.pause.revision
        self._published_state = State("starting")
        self._entity_platforms: dict[str, str] = {}  # by key, for each entity that Home Assistant may have
        self._in_flight_events: set[QueuedEvent] = set()
        self._state_sent_at = self._batch_sent_at = -math.inf
        self._fps: float | None = None
        self._fps_sampled_at, self._sampled_frame_count = time.monotonic(), snapshot.frame_count
        self._reported_rejections: tuple[dict[str, str], dict[str, int]] | None = None
        self._has_delivered_event = False

    @property
    def has_stale_settings(self) -> bool:
        """Whether `[mqtt]` or `[home_assistant]` has changed, which requires a new connection."""
        new, old = self._get_snapshot().settings, self._settings
        return new is not old and (new.mqtt, new.home_assistant) != (old.mqtt, old.home_assistant)

    def subscribe_and_sync(self) -> None:
        """Subscribe, and apply the last pause command that the broker queued while the device was offline."""
        connection = self._connection
        discovery_topics = [*self._birth_topics, self._config_topic, self._settings_command_topic]
        connection.subscribe_topics(
            self._pause_command_topic,
            [self.rule_topics.topic_filter, *(discovery_topics if self._is_discovery_enabled else [])],
        )
        messages = [
            message for message in connection.received_messages if message.topic == self._pause_command_topic
        ]
        commands = [command for command in map(self._parse_pause_command, messages) if command is not None]
        pause = self._get_snapshot().pause
        if commands and commands[-1] != pause.is_paused:
            if commands[-1] or pause.is_published:
                self._set_paused(commands[-1])
            else:
                log.warning("a queued resume was ignored: it was sent before this pause was published")
        for message in messages:
            connection.received_messages.remove(message)
            connection.acknowledge_message(message)

    def publish_all_retained(self) -> None:
        """Publish every retained topic. Availability is last, so no entity comes online with stale state."""
        snapshot = self._get_snapshot()
        self._published_labels = snapshot.model.labels
        self._published_settings_revision = snapshot.config.revision
        self._published_rule_names = list(snapshot.rules)
        self.rule_topics.publish_changes(snapshot.rules)
        if self._is_discovery_enabled:
            self._publish_discovery()
            self._publish_settings()
        self._publish_state(snapshot)
        self._publish_diagnostics()
        self._connection.publish_message(f"{self._base_topic}/availability", "online", retain=True)

    def process_updates(self, wakeup: socket.socket) -> None:
        """Publish what is due, wait for a packet or for data on `wakeup`, and handle received messages."""
        now, snapshot = time.monotonic(), self._get_snapshot()
        self.rule_topics.publish_changes(snapshot.rules)
        if (
            snapshot.model.labels != self._published_labels
            or list(snapshot.rules) != self._published_rule_names
            or snapshot.config.revision != self._published_settings_revision
        ):
            self.publish_all_retained()
        elif (gestures := self._gestures.pop_all()) or self._is_state_due(snapshot, now):
            self._publish_state(snapshot, gestures)
        elapsed_seconds = now - self._fps_sampled_at
        if elapsed_seconds >= (
            MEASUREMENT_INTERVAL_SECONDS if self._fps is None else DIAGNOSTICS_INTERVAL_SECONDS
        ):
            self._fps = round((snapshot.frame_count - self._sampled_frame_count) / elapsed_seconds, 1)
            self._fps_sampled_at, self._sampled_frame_count = now, snapshot.frame_count
            self._publish_diagnostics()
        self._deliver_events(wakeup)
        while self._connection.received_messages:
            message = self._connection.received_messages.popleft()
            self._handle_message(message)
            self._connection.acknowledge_message(message)
        self._report_rejections()

    def shut_down(self) -> None:
        """Flush the outbox, publish `offline` and disconnect, within SHUTDOWN_TIMEOUT_SECONDS."""
        connection, deadline = self._connection, time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
        while self._outbox and time.monotonic() < deadline - SHUTDOWN_TIMEOUT_SECONDS / 2:
            self._deliver_events()
        self.rule_topics.turn_all_off()
        has_discovery_changed = self._get_snapshot().settings.home_assistant != self._settings.home_assistant
        if self._is_discovery_enabled and has_discovery_changed:
            connection.publish_message(self._config_topic, b"", retain=True)  # removes the device
        connection.publish_message(f"{self._base_topic}/availability", "offline", retain=True)
        while connection.pending_messages and time.monotonic() < deadline:
            connection.poll_socket(BATCH_INTERVAL_SECONDS)
        if not connection.pending_messages:  # otherwise the broker publishes the will, which is `offline`
            connection.send_disconnect()

    def _is_state_due(self, snapshot: Snapshot, now: float) -> bool:
        state, published = snapshot.state, self._published_state
        return (
            state.copy_with_measurements(published) != published
            or snapshot.pause.revision != self._published_pause_revision
            or (state != published and now - self._state_sent_at >= MEASUREMENT_INTERVAL_SECONDS)
        )

    def _report_rejections(self) -> None:
        """Update the broker's health. A rejected event raises BrokerError, and stays in the outbox."""
        connection = self._connection
        rejections, oversized = connection.rejected_topics, connection.oversized_topics
        is_awaiting_first_results = (
            self._reported_rejections is None
            and connection.pending_messages
            and not self._has_delivered_event
        )
        if (rejections, oversized) == self._reported_rejections or is_awaiting_first_results:
            return
        self._reported_rejections = rejections.copy(), oversized.copy()
        if rejections:
            topics = ", ".join(f"{topic} ({reason})" for topic, reason in sorted(rejections.items()))
            error = BrokerError(
                f"the broker rejects {topics}", "allow mqtt.user those topics in the broker's ACL"
            )
        elif oversized:
            error = BrokerError(
                f"the broker accepts packets of up to {connection.max_packet_bytes:,} bytes, "
                f"which is too few for {', '.join(sorted(oversized))}",
                f"raise its limit (max_packet_size in Mosquitto) to {2 * max(oversized.values())} or more",
            )
        else:
            self._health.report_ok("broker", f"connected to {connection.endpoint}")
            return
        if f"{self._base_topic}/event" in rejections.keys() | oversized.keys():
            raise error
        self._health.report_fault("broker", error)

    def _publish_discovery(self) -> None:
        config = self._get_snapshot().config
        payload = home_assistant.build_discovery_payload(
            config.settings,
            self._published_labels,
            self._base_topic,
            config.locked_keys,
            self._published_rule_names,
        )
        components = payload["components"]
        # Home Assistant removes an entity whose config contains only `platform`.
        removals = {
            key: {"platform": platform}
            for key, platform in self._entity_platforms.items()
            if key not in components
        }
        if removals:
            self._publish_retained(self._config_topic, payload | {"components": components | removals})
        self._publish_retained(self._config_topic, payload)
        self._entity_platforms = {key: component["platform"] for key, component in components.items()}

    def _publish_settings(self) -> None:
        values = self._get_snapshot().config.get_redacted_settings()
        table = unflatten_settings({key: values[key] for key in home_assistant.SETTING_ENTITIES})
        self._publish_retained(f"{self._base_topic}/settings", table)

    def _publish_state(self, snapshot: Snapshot, gestures: Sequence[QueuedGesture] = ()) -> None:
        """`gestures` follow the state's PUBACK, so that a stalled connection cannot deliver them late."""
        state, pause_revision = snapshot.state, snapshot.pause.revision
        self._published_state, self._published_pause_revision = state, pause_revision
        self._state_sent_at = time.monotonic()

        def handle_acknowledged() -> None:
            if state.status == "paused":
                self._pause_control.mark_published(pause_revision)
            for gesture in gestures:
                if not gesture.is_expired:
                    # At QoS 0, the broker does not queue it for a subscriber that is offline.
                    payload = msgspec.json.encode(gesture.event)
                    self._connection.publish_message(f"{self._base_topic}/gesture", payload, qos=0)

        self._publish_retained(f"{self._base_topic}/state", state, handle_acknowledged)

    def _publish_diagnostics(self) -> None:
        payload = {
            "fps": self._fps,
            "temperature": board.read_cpu_temperature(),
            "dropped": self._outbox.dropped_count,
        }
        self._publish_retained(f"{self._base_topic}/diagnostics", payload)

    def _publish_retained(
        self, topic: str, payload: object, on_acknowledged: Callable[[], None] | None = None
    ) -> None:
        encoded = msgspec.json.encode(payload)
        self._connection.publish_message(topic, encoded, retain=True, on_acknowledged=on_acknowledged)

    def _deliver_events(self, wakeup: socket.socket | None = None) -> None:
        """Publish the next batch from the outbox, if it is due, and poll the connection."""
        now, in_flight = time.monotonic(), self._in_flight_events
        has_backlog = len(self._outbox) > MAX_IN_FLIGHT_EVENTS
        if not has_backlog or now - self._batch_sent_at >= BATCH_INTERVAL_SECONDS:
            self._batch_sent_at = now
            for queued in self._outbox.peek_oldest(MAX_IN_FLIGHT_EVENTS):
                if queued not in in_flight and len(in_flight) < MAX_IN_FLIGHT_EVENTS:
                    in_flight.add(queued)
                    self._connection.publish_message(
                        f"{self._base_topic}/event",
                        queued.encode_payload(),
                        on_acknowledged=partial(self._handle_event_acknowledged, queued),
                    )
        is_quiet = wakeup and not (self._published_state.faces or self._connection.pending_messages)
        timeout_seconds = EMPTY_SCENE_TIMEOUT_SECONDS if is_quiet else IDLE_TIMEOUT_SECONDS
        self._connection.poll_socket(BATCH_INTERVAL_SECONDS if has_backlog else timeout_seconds, wakeup)

    def _handle_event_acknowledged(self, queued: QueuedEvent) -> None:
        self._has_delivered_event = True
        self._in_flight_events.remove(queued)
        self._outbox.acknowledge(queued)
        # The PUBACK shows that the broker is responsive, and the trigger is never resent, so a stale event
        # cannot start an automation.
        event = queued.event
        if self._is_discovery_enabled and not (queued.is_late or queued.is_restored):
            trigger = {"event_type": event.emotion} | msgspec.to_builtins(event)
            self._connection.publish_message(f"{self._base_topic}/trigger", msgspec.json.encode(trigger))

    def _handle_message(self, message: MQTTMessage) -> None:
        if self.rule_topics.handle_message(message):
            return
        if message.topic in self._birth_topics:
            if message.payload == b"online" and not message.retain:
                self.publish_all_retained()
        elif message.topic == self._config_topic:
            if message.retain:
                self._remove_stale_entities(bytes(message.payload))
        elif message.topic == self._settings_command_topic:
            if not message.retain:
                self._change_settings(bytes(message.payload))
        elif (is_paused := self._parse_pause_command(message)) is not None:
            self._set_paused(is_paused)

    def _change_settings(self, payload: bytes) -> None:
        """Accept only the keys that have a Home Assistant entity: a broker client is not an administrator."""
        allowed_keys = home_assistant.SETTING_ENTITIES.keys()
        try:
            table = msgspec.json.decode(payload, type=dict[str, dict[str, float | int | bool]])
            if not flatten_settings([table]).keys() <= allowed_keys:
                raise UsageError(f"the allowed keys are {', '.join(allowed_keys)}")
            self._settings_manager.change_settings(table)
        except (EmosenseError, msgspec.DecodeError, UnicodeError) as error:
            log.warning("settings/set was refused: %s", error)
            self._publish_settings()  # reverts the control in Home Assistant

    def _remove_stale_entities(self, payload: bytes) -> None:
        """Remove the entities that only `payload`, an earlier run's retained discovery message, contains."""
        with suppress(msgspec.DecodeError, ValueError, KeyError):
            components = msgspec.json.decode(payload, type=DiscoveryPayload).components
            if components.keys() - self._entity_platforms.keys():
                self._entity_platforms |= {
                    key: component["platform"] for key, component in components.items()
                }
                self._publish_discovery()

    def _parse_pause_command(self, message: MQTTMessage) -> bool | None:
        """Return True for a pause, False for a resume, and None for any other message.

        A retained command is ignored, because it would be redelivered at every start.
        """
        if message.retain or message.topic != self._pause_command_topic:
            return None
        command = message.payload.strip().upper()
        if command not in (b"ON", b"OFF"):
            log.warning("pause/set takes ON or OFF, not %r", message.payload[:40].decode(errors="replace"))
            return None
        return command == b"ON"

    def _set_paused(self, is_paused: bool) -> None:
        with suppress(EmosenseError):  # a failure to save is already reported as a storage fault
            self._pause_control.set_paused(is_paused)
