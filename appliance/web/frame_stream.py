"""/api/frames: a server-sent event for each frame."""

import asyncio

import msgspec
from aiohttp import web

from emosense.appliance.service.controls import PredictionRateControl
from emosense.appliance.service.event_bus import EventBus
from emosense.appliance.service.frame_feed import MAX_QUEUED_FRAMES, FrameFeed, FrameMessage
from emosense.appliance.service.snapshot import SnapshotGetter
from emosense.appliance.web.sse import KEEPALIVE_INTERVAL_SECONDS
from emosense.appliance.web.stream_connections import ChunkGenerator, StreamConnections

COMMENT_MESSAGE = b":\n\n"


class FrameStream:
    """Runs its feed only while a client is connected. Every method runs on `loop`."""

    def __init__(
        self,
        get_snapshot: SnapshotGetter,
        bus: EventBus,
        prediction_rate: PredictionRateControl,
        connections: StreamConnections,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self._connections = connections
        self._queues: set[asyncio.Queue[bytes]] = set()  # one for each client
        self._feed = FrameFeed(
            get_snapshot,
            bus,
            prediction_rate,
            lambda message: loop.call_soon_threadsafe(self._broadcast_message, message),
        )

    def get_routes(self) -> list[web.RouteDef]:
        return [web.get("/api/frames", self._stream_frames, allow_head=False)]

    def _broadcast_message(self, message: FrameMessage) -> None:
        chunk = b"data: %s\n\n" % msgspec.json.encode(message)
        for queue in self._queues:
            if queue.full():
                queue.get_nowait()
            queue.put_nowait(chunk)

    async def _stream_frames(self, request: web.Request) -> web.StreamResponse:
        return await self._connections.send_stream(request, self._generate_messages())

    async def _generate_messages(self) -> ChunkGenerator:
        queue = asyncio.Queue[bytes](MAX_QUEUED_FRAMES)
        if not self._queues:
            self._feed.start()
        self._queues.add(queue)
        try:
            yield COMMENT_MESSAGE  # flushes the headers, even while paused
            while True:
                try:
                    chunk = await asyncio.wait_for(queue.get(), KEEPALIVE_INTERVAL_SECONDS)
                except TimeoutError:
                    chunk = COMMENT_MESSAGE
                yield chunk
        finally:
            self._queues.remove(queue)
            if not self._queues:
                self._feed.stop()
