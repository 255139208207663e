"""Sends each frame's values to `osc.host`, and the status while there are no frames."""

import socket
import threading
from collections import deque
from contextlib import suppress
from typing import Any

from emosense.appliance.outputs.osc.encoding import convert_frame, encode_datagrams
from emosense.appliance.service.controls import PredictionRateControl
from emosense.appliance.service.event_bus import EventBus
from emosense.appliance.service.frame_feed import MAX_QUEUED_FRAMES, FrameFeed, FrameMessage
from emosense.appliance.service.health import HealthReporter
from emosense.appliance.service.snapshot import SnapshotGetter
from emosense.common.errors import EmosenseError

COMPONENT = "osc"
STATUS_INTERVAL_SECONDS = 1.0


class OscSender:
    """`run` raises on a network error, and the supervisor calls it again, which repeats the DNS lookup."""

    def __init__(
        self,
        *,
        get_snapshot: SnapshotGetter,
        bus: EventBus,
        health: HealthReporter,
        prediction_rate: PredictionRateControl,
    ) -> None:
        self._get_snapshot, self._health = get_snapshot, health
        self._settings = get_snapshot().settings.osc  # [osc] cannot be changed at run time
        self._messages: deque[FrameMessage] = deque(maxlen=MAX_QUEUED_FRAMES)
        self._wakeup = threading.Event()
        self._feed = FrameFeed(get_snapshot, bus, prediction_rate, self._add_message)
        bus.subscribe_changes(self._wakeup.set)

    def run(self, stop: threading.Event) -> None:
        host, port = self._settings.host, self._settings.port
        try:
            candidates = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)
            # IPv4 is preferred: many receivers listen only on it, and UDP would not report the mismatch.
            family, *_, address = min(candidates, key=lambda candidate: candidate[0] != socket.AF_INET)
            with socket.socket(family, socket.SOCK_DGRAM) as connection:
                connection.setblocking(False)
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, True)
                self._send_frames(connection, address, stop)
        except (OSError, UnicodeError) as error:
            message = f"cannot send to osc.host {host}, osc.port {port}: {error}"
            raise EmosenseError(message, "check osc.host and the network") from error

    def _send_frames(self, connection: socket.socket, address: Any, stop: threading.Event) -> None:
        def send_values(values: dict[str, Any]) -> None:
            with suppress(BlockingIOError):  # the send buffer is full, so the rest of the frame is dropped
                for datagram in encode_datagrams(values):
                    connection.sendto(datagram, address)

        send_values({"status": self._get_snapshot().state.status})  # raises before health is reported ok
        self._health.report_ok(COMPONENT, f"sending to {self._settings.host}, port {self._settings.port}")
        self._messages.clear()
        self._feed.start()
        try:
            while not stop.is_set():
                self._wakeup.wait(STATUS_INTERVAL_SECONDS)
                self._wakeup.clear()
                while self._messages:
                    send_values({"status": "ok"} | convert_frame(self._messages.popleft()))
                # A receiver holds its last values, so it must be told that they are no longer valid.
                if (status := self._get_snapshot().state.status) != "ok":
                    send_values({"status": status, "faces": 0})
            send_values({"status": "stopped", "faces": 0})
        finally:
            self._feed.stop()

    def _add_message(self, message: FrameMessage) -> None:
        self._messages.append(message)
        self._wakeup.set()
