"""The MQTT output: opens a connection, and runs a session on it until it fails or its settings change."""

import select
import socket
import threading
import time
from contextlib import closing, suppress

from emosense.appliance.config import Settings
from emosense.appliance.outputs.mqtt.connection import ConnectionLostError, connect_broker
from emosense.appliance.outputs.mqtt.gesture_queue import GestureQueue
from emosense.appliance.outputs.mqtt.session import MqttSession, get_base_topic
from emosense.appliance.service.controls import PauseControl
from emosense.appliance.service.event_bus import EventBus
from emosense.appliance.service.health import HealthReporter
from emosense.appliance.service.outbox import Outbox
from emosense.appliance.service.settings_manager import SettingsManager
from emosense.appliance.service.snapshot import SnapshotGetter
from emosense.common.errors import BrokerError, EmosenseError, LoginRejectedError

# A broker disconnects a client when another connects with the same client id. This many consecutive
# connections, each accepted and then lost within SHORT_CONNECTION_SECONDS, are reported as a duplicate id.
DUPLICATE_ID_CONNECTION_COUNT = 3
SHORT_CONNECTION_SECONDS = 10.0
WAKEUP_READ_BYTES = 4096


class MqttPublisher:
    """`run` raises when a connection fails, and the supervisor calls it again.

    `broker_sync_done` is set once the commands queued at the broker are applied, or connecting has failed.
    """

    def __init__(
        self,
        *,
        get_snapshot: SnapshotGetter,
        bus: EventBus,
        health: HealthReporter,
        outbox: Outbox,
        pause_control: PauseControl,
        settings_manager: SettingsManager,
        broker_sync_done: threading.Event,
    ) -> None:
        self._get_snapshot, self._health, self._outbox = get_snapshot, health, outbox
        self._pause_control, self._settings_manager = pause_control, settings_manager
        self._broker_sync_done = broker_sync_done
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_reader.setblocking(False)
        self._wakeup_writer.setblocking(False)
        self._short_connection_count = 0
        self._gestures = GestureQueue(self._send_wakeup)
        bus.subscribe_gestures(self._gestures.add_event)
        bus.subscribe_changes(self._send_wakeup)

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            settings = self._get_snapshot().settings
            if settings.mqtt.host:
                self._run_connection(settings, stop)
            else:
                self._set_short_connection_count(0)
                self._health.report_disabled("broker")
                select.select([self._wakeup_reader], [], [])
                self._wakeup_reader.recv(WAKEUP_READ_BYTES)

    def _run_connection(self, settings: Settings, stop: threading.Event) -> None:
        """Return when `stop` is set, or `[mqtt]` or `[home_assistant]` differs from `settings`."""
        will = f"{get_base_topic(settings)}/availability", "offline"
        try:
            connection = connect_broker(settings, f"emosense-{settings.device.id}", will)
        except EmosenseError as error:
            if isinstance(error, LoginRejectedError):
                self._outbox.mark_broker_answered()
                error.remedy = self._get_snapshot().config.password_warning or error.remedy
            self._broker_sync_done.set()
            self._set_short_connection_count(0)
            raise
        self._outbox.mark_broker_answered()
        with closing(connection):
            session = MqttSession(
                connection,
                settings,
                get_snapshot=self._get_snapshot,
                health=self._health,
                outbox=self._outbox,
                gestures=self._gestures,
                pause_control=self._pause_control,
                settings_manager=self._settings_manager,
            )
            with closing(session.rule_topics):
                self._run_session(session, stop)

    def _run_session(self, session: MqttSession, stop: threading.Event) -> None:
        started_at = time.monotonic()
        try:
            session.subscribe_and_sync()
            self._broker_sync_done.set()
            session.publish_all_retained()
            while not (stop.is_set() or session.has_stale_settings):
                session.process_updates(self._wakeup_reader)
                with suppress(BlockingIOError):
                    self._wakeup_reader.recv(WAKEUP_READ_BYTES)
                if self._short_connection_count and time.monotonic() - started_at > SHORT_CONNECTION_SECONDS:
                    self._set_short_connection_count(0)
        except ConnectionLostError:
            was_short = time.monotonic() - started_at < SHORT_CONNECTION_SECONDS
            self._set_short_connection_count(self._short_connection_count + was_short)
            raise
        session.shut_down()

    def _set_short_connection_count(self, count: int) -> None:
        """Store `count`, and report or clear the duplicate id fault."""
        previous_count, self._short_connection_count = self._short_connection_count, count
        if count >= DUPLICATE_ID_CONNECTION_COUNT:
            device_id = self._get_snapshot().settings.device.id
            error = BrokerError(
                "the broker repeatedly closes the connection: "
                f"another sensor probably has the same device.id, {device_id}",
                "give each sensor a unique device.id",
            )
            self._health.report_fault("broker", error, source=self)
        elif previous_count >= DUPLICATE_ID_CONNECTION_COUNT:
            self._health.report_ok("broker", source=self)

    def _send_wakeup(self) -> None:
        with suppress(BlockingIOError):
            self._wakeup_writer.send(b"!")
