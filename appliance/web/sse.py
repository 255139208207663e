"""Server-sent event streams: /api/events for API clients, and /api/live for the web UI."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import msgspec
from aiohttp import hdrs, web

from emosense.appliance.service.event_bus import EventBus
from emosense.appliance.service.events import GestureEvent
from emosense.appliance.service.outbox import QueuedEvent
from emosense.appliance.service.snapshot import SnapshotGetter
from emosense.appliance.storage.event import Event
from emosense.appliance.web.rules_api import serialize_rule_levels, serialize_rules
from emosense.appliance.web.state_serializer import StateSerializer
from emosense.appliance.web.stream_connections import ChunkGenerator, StreamConnections

REPLAY_BUFFER_EVENTS = 1000
RECENT_EVENT_COUNT = 30
LIVE_INTERVAL_SECONDS = 0.1
HEARTBEAT_INTERVAL_SECONDS = 1  # between `state` messages; without them the web UI reports a stale connection
KEEPALIVE_INTERVAL_SECONDS = 15  # between SSE comments, which stop proxies from closing an idle stream


class EventStream:
    """Sends every event, and buffers the last REPLAY_BUFFER_EVENTS for clients that reconnect."""

    def __init__(self, bus: EventBus, connections: StreamConnections) -> None:
        self._connections = connections
        # Both are used by the frame loop and the event loop, so each is copied before it is iterated.
        self._buffer: deque[QueuedEvent] = deque(maxlen=REPLAY_BUFFER_EVENTS)
        self._waiters: dict[asyncio.Event, asyncio.AbstractEventLoop] = {}
        bus.subscribe_events(self._handle_event)

    def get_routes(self) -> list[web.RouteDef]:
        return [web.get("/api/events", self._stream_events, allow_head=False)]

    def get_recent_events(self, count: int) -> list[Event]:
        """Return up to `count` of the latest events, oldest first."""
        return [queued.event for queued in list(self._buffer)[-count:]]

    def _handle_event(self, event: Event) -> None:
        self._buffer.append(QueuedEvent(event, time.monotonic()))
        for waiter, loop in self._waiters.copy().items():
            loop.call_soon_threadsafe(waiter.set)

    async def _stream_events(self, request: web.Request) -> web.StreamResponse:
        """Start after Last-Event-ID (at the oldest buffered event if it is unknown), or else from now."""
        if last_event_id := request.headers.get(hdrs.LAST_EVENT_ID):
            events = (queued.event for queued in self._buffer.copy())
            last_seq = next((event.seq for event in events if _format_event_id(event) == last_event_id), 0)
        else:
            last_seq = self._buffer[-1].event.seq if self._buffer else 0
        return await self._connections.send_stream(request, self._generate_messages(last_seq))

    async def _generate_messages(self, last_seq: int) -> ChunkGenerator:
        waiter = asyncio.Event()
        self._waiters[waiter] = asyncio.get_running_loop()
        try:
            while True:
                waiter.clear()
                unsent_events = [queued for queued in self._buffer.copy() if queued.event.seq > last_seq]
                for queued in unsent_events:
                    last_seq = queued.event.seq
                    event_id = _format_event_id(queued.event).encode()
                    yield b"id: %s\ndata: %s\n\n" % (event_id, queued.encode_payload())
                if not unsent_events:
                    yield b":\n\n"
                with suppress(TimeoutError):
                    async with asyncio.timeout(KEEPALIVE_INTERVAL_SECONDS):
                        await waiter.wait()
        finally:
            del self._waiters[waiter]


class LiveStream:
    """Sends the web UI's named messages, such as `state`, `frame` and `rules`, each when it changes."""

    def __init__(
        self,
        get_snapshot: SnapshotGetter,
        bus: EventBus,
        serializer: StateSerializer,
        event_stream: EventStream,
        connections: StreamConnections,
        request_rule_levels: Callable[[], None],
    ) -> None:
        self._request_rule_levels = request_rule_levels
        self._get_snapshot = get_snapshot
        self._serializer = serializer
        self._event_stream = event_stream
        self._connections = connections
        self._latest_messages: dict[str, bytes] = {}  # by SSE event name; encoded once for all clients
        self._next_refresh_at = self._next_heartbeat_at = 0.0
        self._recent_gestures: deque[GestureEvent] = deque(maxlen=RECENT_EVENT_COUNT)
        bus.subscribe_gestures(self._recent_gestures.append)
        bus.subscribe_changes(self._invalidate_state)

    def get_routes(self) -> list[web.RouteDef]:
        return [web.get("/api/live", self._stream_updates, allow_head=False)]

    def _invalidate_state(self) -> None:
        self._next_heartbeat_at = 0

    async def _stream_updates(self, request: web.Request) -> web.StreamResponse:
        return await self._connections.send_stream(request, self._generate_messages())

    async def _generate_messages(self) -> ChunkGenerator:
        sent_messages: dict[str, bytes] = {}
        while True:
            self._refresh_messages()
            latest_messages = self._latest_messages.copy()
            # Compared by identity, so that a heartbeat is sent even if the state is unchanged.
            chunk = b"".join(
                message for name, message in latest_messages.items() if sent_messages.get(name) is not message
            )
            sent_messages = latest_messages
            if chunk:
                yield chunk
            await asyncio.sleep(self._next_refresh_at - time.monotonic())

    def _refresh_messages(self) -> None:
        """Re-encode the messages, at most once per LIVE_INTERVAL_SECONDS however many clients call it."""
        now = time.monotonic()
        if now < self._next_refresh_at:
            return
        self._next_refresh_at = now + LIVE_INTERVAL_SECONDS
        # The deadline is reset before the snapshot is read, so a concurrent invalidation is never lost.
        if is_state_due := now >= self._next_heartbeat_at:
            self._next_heartbeat_at = now + HEARTBEAT_INTERVAL_SECONDS
        snapshot = self._get_snapshot()
        if is_state_due:
            state = self._serializer.serialize_state(snapshot)
            self._latest_messages["state"] = _encode_message("state", state)
        events = self._event_stream.get_recent_events(RECENT_EVENT_COUNT)
        values: dict[str, object] = {
            "frame": self._serializer.serialize_frame(snapshot),
            "events": [event for event in events if event.demo == snapshot.state.demo],
            "gestures": [
                event for event in self._recent_gestures.copy() if event.demo == snapshot.state.demo
            ],
            "lesson": snapshot.calibration,
            "notes": snapshot.status_log,
            "rules": serialize_rules(snapshot),
            "rule_levels": serialize_rule_levels(snapshot),
        }
        if snapshot.rules:
            self._request_rule_levels()
        for name, value in values.items():
            if (message := _encode_message(name, value)) != self._latest_messages.get(name):
                self._latest_messages[name] = message


def _format_event_id(event: Event) -> str:
    return f"{event.boot}-{event.seq}"


def _encode_message(event_name: str, value: object) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (event_name.encode(), msgspec.json.encode(value))
