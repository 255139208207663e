"""One connection to an MQTT broker, driven by the thread that owns it.

Each has a paho client of its own. A reused one would resend what was in flight, and could not mark it late.
It speaks MQTT 5, which alone says whether a queued command was published as retained; or else 3.1.1.
"""

import os
import select
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from emosense.appliance.config import Settings
from emosense.appliance.config.outputs import MqttSettings
from emosense.common.errors import BrokerError, LoginRejectedError, UsageError

KEEPALIVE = 15
TIMEOUT = 5.0  # seconds for the broker to answer
SESSION_SECONDS = 365 * 86_400  # for which the broker keeps commands for a sensor that is away
IN_FLIGHT = 10  # the least that common brokers take at once
LOGIN_REFUSALS = ("Bad user name or password", "Not authorized")


def create_tls_context(settings: MqttSettings) -> ssl.SSLContext:
    files = {"ca": settings.ca, "certificate": settings.certificate, "key": settings.key}
    for key, name in files.items():
        if name and not (Path(name).is_file() and os.access(name, os.R_OK)):
            raise UsageError(
                f"mqtt.{key} = {name!r} is not a file that this user can read",
                "correct the path, or let the sensor's user read the file",
            )
    try:
        context = ssl.create_default_context(cafile=settings.ca or None)
        # The default refuses the authorities that Mosquitto's own guide has people make.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if settings.certificate:
            context.load_cert_chain(settings.certificate, settings.key or None, password="")
    except ssl.SSLError as error:
        names = ", ".join(f"mqtt.{key}" for key, name in files.items() if name)
        raise UsageError(
            f"{names}: not PEM files that belong together, with no passphrase ({error})",
            "name PEM files with no passphrase in mqtt.ca, mqtt.certificate and mqtt.key",
        ) from None
    return context


def check_login(settings: Settings) -> None:
    """Raise BrokerError unless the broker lets us in. A running daemon keeps its own session."""
    with closing(connect_broker(settings, f"emosense-check-{os.urandom(4).hex()}")) as connection:
        connection.disconnect()


class Sent(NamedTuple):
    topic: str
    time: float
    then: Callable[[], None] | None


class ConnectionLostError(BrokerError):
    """The broker closed a connection that it had accepted."""


class NotMqtt5(BrokerError):
    """The broker turned MQTT 5 down, or hung up as an older one may."""


def connect_broker(
    settings: Settings, client_id: str, will: tuple[str, str] | None = None
) -> "BrokerConnection":
    """A client with a will is the sensor itself, and the broker keeps its session."""
    try:
        return BrokerConnection(settings, client_id, will, MQTTProtocolVersion.MQTTv5)
    except NotMqtt5:
        return BrokerConnection(settings, client_id, will, MQTTProtocolVersion.MQTTv311)


class BrokerConnection:
    """Any method raises BrokerError, with the cause, once the connection is of no more use."""

    def __init__(
        self, settings: Settings, client_id: str, will: tuple[str, str] | None, protocol: MQTTProtocolVersion
    ) -> None:
        mqtt, self._is_mqtt5 = settings.mqtt, protocol == MQTTProtocolVersion.MQTTv5
        self.name = f"{mqtt.host}:{mqtt.port}"
        self.inbox: deque[MQTTMessage] = deque()
        self.unacknowledged: dict[int, Sent] = {}
        self.refused: dict[str, str] = {}  # by topic, why the broker would not take it or send it
        # paho's callbacks only take notes: an exception in one would disconnect the client half updated.
        self._acknowledged: deque[tuple[int, ReasonCode]] = deque()
        self._connect_result: ReasonCode | None = None
        self._granted: list[ReasonCode] = []  # the broker sends what it had queued before it says so
        self._client = client = Client(
            CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if self._is_mqtt5 else not will,
            protocol=protocol,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        client.on_subscribe = lambda _client, _data, _number, results, _: self._granted.extend(results)
        client.on_connect = self._note_connect_result
        client.on_publish = lambda _client, _data, number, result, _: self._acknowledged.append(
            (number, result)
        )
        client.on_message = lambda _client, _data, message: self.inbox.append(message)
        client.max_inflight_messages_set(IN_FLIGHT)
        if mqtt.user:
            client.username_pw_set(mqtt.user.replace("{id}", settings.device.id), mqtt.password or None)
        if mqtt.uses_tls:
            client.tls_set_context(create_tls_context(mqtt))
        if will:
            client.will_set(*will, qos=1, retain=True)
        try:
            client.connect(
                mqtt.host, mqtt.port, KEEPALIVE, **(_session(lasts=bool(will)) if self._is_mqtt5 else {})
            )
        except ssl.SSLError as error:
            cause = getattr(error, "verify_message", None) or error.reason
            remedy = "put the broker's authority in mqtt.ca, and a name from its certificate in mqtt.host"
            raise BrokerError(f"TLS with the broker at {self.name} failed: {cause}", remedy) from None
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or str(error)
            remedy = "correct mqtt.host and mqtt.port, start Mosquitto, or leave the host empty for no MQTT"
            raise BrokerError(f"no broker at {self.name} ({cause})", remedy) from None
        self._socket: Any = client.socket()
        try:
            self._await_connect_result()
        except BaseException:
            self.close()
            raise

    def subscribe(self, commands: str, others: list[str]) -> None:
        """The broker queues only the commands while we are away, and leaves the retain flag on them.

        It returns once the broker has answered.
        """
        if self._is_mqtt5:
            first = commands, SubscribeOptions(qos=1, retainAsPublished=True)
            self._client.subscribe([first, *((topic, SubscribeOptions(qos=0)) for topic in others)])
        else:
            self._client.subscribe([(commands, 1), *((topic, 0) for topic in others)])
        deadline = time.monotonic() + TIMEOUT
        while not self._granted:
            self.poll_socket(0.2)
            if time.monotonic() > deadline:
                raise self._no_answer()
        if self._granted[0].is_failure:
            self.refused[commands] = str(self._granted[0])

    def acknowledge(self, message: MQTTMessage) -> None:
        """Until then the broker keeps the message, and sends it again after a crash."""
        self._client.ack(message.mid, message.qos)

    def publish(
        self,
        topic: str,
        payload: bytes | str,
        *,
        retain: bool = False,
        then: Callable[[], None] | None = None,
    ) -> None:
        """Send at QoS 1; `work` calls `then` once the broker has it, or notes it in `refused`."""
        self.unacknowledged[self._client.publish(topic, payload, 1, retain).mid] = Sent(
            topic, time.monotonic(), then
        )

    def poll_socket(self, seconds: float, wakeup: socket.socket | None = None) -> None:
        """Read and write, waiting up to `seconds` for the broker or for `wakeup` to have something."""
        alive = self._exchange(seconds, wakeup)
        while self._acknowledged:
            number, result = self._acknowledged.popleft()
            sent = self.unacknowledged.pop(number)
            if result.is_failure:  # paho reports a refusal as it does a delivery
                self.refused[sent.topic] = str(result)
                continue
            self.refused.pop(sent.topic, None)
            if sent.then:
                sent.then()
        if not alive:
            raise ConnectionLostError(f"the connection to the broker at {self.name} was lost")
        if any(time.monotonic() - sent.time > TIMEOUT for sent in self.unacknowledged.values()):
            raise self._no_answer()

    def disconnect(self) -> None:
        """Say goodbye, after which the broker does not publish the will."""
        self._client.disconnect()

    def close(self) -> None:
        if self._socket:
            self._socket.close()

    def _exchange(self, seconds: float, wakeup: socket.socket | None = None) -> bool:
        client, link = self._client, self._socket
        if client.socket() is None:
            return False
        buffered = isinstance(link, ssl.SSLSocket) and link.pending()
        readers = [link, wakeup] if wakeup else [link]
        writers = [link] if client.want_write() else []
        ready, _, _ = select.select(readers, writers, [], 0 if buffered else seconds)
        readable = buffered or link in ready
        return not ((readable and client.loop_read()) or client.loop_write() or client.loop_misc())

    def _note_connect_result(
        self, _client: Client, _data: Any, _flags: Any, result: ReasonCode, _more: Any
    ) -> None:
        self._connect_result = result

    def _await_connect_result(self) -> None:
        deadline = time.monotonic() + TIMEOUT
        while self._exchange(0.2) and self._connect_result is None:
            if time.monotonic() > deadline:
                raise self._no_answer()
        if self._is_mqtt5 and str(self._connect_result) in ("None", "Unsupported protocol version"):
            raise NotMqtt5(f"the broker at {self.name} does not speak MQTT 5")
        if self._connect_result is None:
            advice = "check mqtt.port, mqtt.tls and mqtt.certificate"
            raise BrokerError(f"the broker at {self.name} hung up before the login; {advice}")
        if str(self._connect_result) in LOGIN_REFUSALS:
            raise LoginRejectedError(
                f"the broker at {self.name} refused the login; check mqtt.user and mqtt.password"
            )
        if self._connect_result.is_failure:
            raise BrokerError(f"the broker at {self.name} refused the connection: {self._connect_result}")
        with suppress(OSError):  # a state and its event go out together, and neither should wait for an ACK
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _no_answer(self) -> BrokerError:
        return BrokerError(f"the broker at {self.name} does not answer")


def _session(*, lasts: bool) -> dict[str, Any]:
    properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
    properties.SessionExpiryInterval = SESSION_SECONDS if lasts else 0
    properties.ReceiveMaximum = 65_535  # so that the whole queue comes at once
    return {"clean_start": not lasts, "properties": properties}
