"""The retained `rule/NAME` topics, and their Home Assistant entities."""

import logging
import time
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from typing import Any

from paho.mqtt.client import MQTTMessage

from emosense.appliance.config import Settings
from emosense.appliance.outputs.mqtt.connection import BrokerConnection, connect_broker
from emosense.appliance.service.rules.status import RuleStatus
from emosense.common.errors import BrokerError, EmosenseError

WILL_POLL_INTERVAL_SECONDS = 1.0
log = logging.getLogger(__name__)


def build_rule_entities(names: Iterable[str], base_topic: str) -> dict[str, dict[str, Any]]:
    return {
        f"rule_{name}": {
            "platform": "binary_sensor",
            "name": f"Rule {name}",
            "state_topic": f"{base_topic}/rule/{name}",
        }
        for name in names
    }


class RuleTopics:
    """Publishes each named rule's state on `connection`.

    A connection has only one will, so each rule that has been on keeps an idle connection of its own, whose
    will is `OFF`. The broker therefore turns the rule off after a crash or a power loss.
    """

    def __init__(self, connection: BrokerConnection, settings: Settings, base_topic: str) -> None:
        self._connection, self._settings, self._topic_prefix = connection, settings, f"{base_topic}/rule/"
        self.topic_filter = f"{self._topic_prefix}+"
        self._published: dict[str, RuleStatus] = {}
        self._will_connections: dict[str, BrokerConnection | None] = {}  # None: the broker refused it
        self._wills_polled_at = 0.0

    def publish_changes(self, rules: Mapping[str, RuleStatus]) -> None:
        """Publish the differences between `rules` and those of the previous call."""
        self._poll_will_connections()
        for name in self._published.keys() - rules.keys():
            self._close_will_connection(name)
            if self._published.pop(name).is_on:
                self._publish_payload(name, "OFF")
            self._publish_payload(name, "")  # deletes the retained message
        for name, status in rules.items():
            if status is not (previous := self._published.get(name)):
                for is_on in _list_transitions(previous, status):
                    if is_on and name not in self._will_connections:
                        self._open_will_connection(name)
                    self._publish_payload(name, "ON" if is_on else "OFF")
                self._published[name] = status

    def handle_message(self, message: MQTTMessage) -> bool:
        """Return whether `message` is on a rule topic. Delete it if its rule no longer exists."""
        name = message.topic.removeprefix(self._topic_prefix)
        if name != message.topic and message.payload and name not in self._published:
            self._publish_payload(name, "")
        return name != message.topic

    def turn_all_off(self) -> None:
        for name, status in self._published.items():
            if status.is_on:
                self._publish_payload(name, "OFF")
            else:
                self._close_will_connection(name)

    def close(self) -> None:
        """Close the remaining will connections with no DISCONNECT, so that the broker publishes `OFF`."""
        for connection in filter(None, self._will_connections.values()):
            connection.close()

    def _publish_payload(self, name: str, payload: str) -> None:
        self._connection.publish_message(self._topic_prefix + name, payload, retain=True)

    def _open_will_connection(self, name: str) -> None:
        client_id, will = (
            f"emosense-{self._settings.device.id}-rule-{name}",
            (self._topic_prefix + name, "OFF"),
        )
        try:
            self._will_connections[name] = connect_broker(self._settings, client_id, will)
        except EmosenseError as error:
            self._will_connections[name] = None
            log.warning("after a crash, rule %s would stay on until the next start: %s", name, error)

    def _close_will_connection(self, name: str) -> None:
        if connection := self._will_connections.pop(name, None):
            with closing(connection), suppress(BrokerError):
                connection.send_disconnect()

    def _poll_will_connections(self) -> None:
        """Keep them alive. A lost one has published its will, so its rule is published again."""
        now = time.monotonic()
        if now - self._wills_polled_at < WILL_POLL_INTERVAL_SECONDS:
            return
        self._wills_polled_at = now
        for name, connection in list(self._will_connections.items()):
            try:
                if connection:
                    connection.poll_socket(0)
            except BrokerError:
                self._close_will_connection(name)
                if self._published[name].is_on:
                    self._open_will_connection(name)
                    self._publish_payload(name, "ON")


def _list_transitions(previous: RuleStatus | None, current: RuleStatus) -> list[bool]:
    """Return the states to publish. A press that began and ended between the two statuses is included."""
    if previous is None:
        return [current.is_on]
    if current.press_count <= previous.press_count:
        return [current.is_on] if current.is_on != previous.is_on else []
    return [False] * previous.is_on + [True] + [False] * (not current.is_on)
