"""Unbounded streaming responses. Each client pulls from its own generator, so a slow one delays no other."""

import asyncio
import socket
from collections.abc import AsyncGenerator
from contextlib import aclosing

from aiohttp import hdrs, web

MAX_STREAMS = 100
WRITE_TIMEOUT_SECONDS = 20

type ChunkGenerator = AsyncGenerator[bytes]


class StreamConnections:
    def __init__(self) -> None:
        self._transports: set[asyncio.Transport] = set()

    def close(self) -> None:
        for transport in self._transports:
            transport.abort()

    async def send_stream(
        self,
        request: web.Request,
        chunks: ChunkGenerator,
        content_type: str = "text/event-stream",
        send_buffer_bytes: int = 16 << 10,
    ) -> web.StreamResponse:
        """Write `chunks` until they end, the client disconnects, or a write exceeds WRITE_TIMEOUT_SECONDS.

        `send_buffer_bytes` sets SO_SNDBUF, which bounds the outdated data queued for a slow client.
        """
        if len(self._transports) >= MAX_STREAMS:
            raise web.HTTPServiceUnavailable(text=f"the limit of {MAX_STREAMS} open streams is reached")
        response = web.StreamResponse(headers={hdrs.CONTENT_TYPE: content_type, "X-Accel-Buffering": "no"})
        if (transport := request.transport) is None:
            return response
        self._transports.add(transport)
        try:
            client_socket = transport.get_extra_info("socket")
            client_socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, send_buffer_bytes)
            transport.set_write_buffer_limits(0)  # so that `drain` waits until the kernel has each chunk
            await response.prepare(request)
            async with aclosing(chunks):
                async for chunk in chunks:
                    async with asyncio.timeout(WRITE_TIMEOUT_SECONDS):
                        await response.write(chunk)
                        await request.writer.drain()
        except OSError:  # a disconnection, or TimeoutError
            transport.abort()
        finally:
            self._transports.remove(transport)
        return response
