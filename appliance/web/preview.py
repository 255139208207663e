"""The camera preview, if web.preview is enabled. A frame is copied only on request, and is not retained."""

import asyncio
import io
import time
from concurrent.futures import Future

import numpy as np
from aiohttp import web
from numpy.typing import NDArray

from emosense.appliance.pipeline.results import FrameResult
from emosense.appliance.service.controls import IndicatorControl
from emosense.appliance.service.event_bus import EventBus
from emosense.appliance.service.snapshot import SnapshotGetter
from emosense.appliance.web.stream_connections import ChunkGenerator, StreamConnections

CAPTURE_INTERVAL_SECONDS = 0.18  # every third frame at 15 fps: sufficient to aim the camera, at low CPU cost
FRAME_TIMEOUT_SECONDS = 1
INDICATOR_HOLD_SECONDS = 3  # how long the status LED indicates an open preview after the last capture
MAX_SIZE_PIXELS = (960, 960)
SEND_BUFFER_BYTES = 64 << 10  # about one JPEG
MJPEG_CONTENT_TYPE = "multipart/x-mixed-replace; boundary=picture"
MJPEG_BOUNDARY = b"--picture\r\n"
MJPEG_PART_TEMPLATE = b"Content-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" + MJPEG_BOUNDARY


class Preview:
    def __init__(
        self,
        get_snapshot: SnapshotGetter,
        bus: EventBus,
        indicators: IndicatorControl,
        connections: StreamConnections,
    ) -> None:
        self._get_snapshot = get_snapshot
        self._indicators = indicators
        self._connections = connections
        self._frame_request: Future[NDArray[np.uint8]] | None = None
        self._capture_task: asyncio.Task[bytes] | None = None
        self._last_capture_at = 0.0
        self.is_indicator_on = False  # the last value posted; the snapshot can lag behind it
        bus.subscribe_frames(self._handle_frame)

    def get_routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/preview", self._stream_mjpeg, allow_head=False),
            web.get("/api/preview.jpg", self._get_image, allow_head=False),
        ]

    def expire_indicator(self) -> None:
        """Turn the indicator off once INDICATOR_HOLD_SECONDS pass without a capture. Call once per second."""
        if time.monotonic() - self._last_capture_at > INDICATOR_HOLD_SECONDS:
            self._set_indicator(False)

    def _set_indicator(self, is_on: bool) -> None:
        if is_on != self.is_indicator_on:
            self.is_indicator_on = is_on
            self._indicators.set_preview_open(is_on)

    def _handle_frame(self, result: FrameResult, _captured_at: float) -> None:
        frame_request = self._frame_request
        if frame_request and not frame_request.done() and frame_request.set_running_or_notify_cancel():
            frame_request.set_result(result.image.pixels.copy())

    async def _stream_mjpeg(self, request: web.Request) -> web.StreamResponse:
        self._require_preview()
        parts = self._generate_mjpeg_parts()
        return await self._connections.send_stream(request, parts, MJPEG_CONTENT_TYPE, SEND_BUFFER_BYTES)

    async def _get_image(self, _request: web.Request) -> web.Response:
        """Return one JPEG. The web UI polls this: a stream would hold one of a browser's six connections."""
        self._require_preview()
        if not (jpeg := await self._wait_for_jpeg()):
            raise web.HTTPServiceUnavailable(text=f"no camera frame within {FRAME_TIMEOUT_SECONDS} s")
        return web.Response(body=jpeg, content_type="image/jpeg")

    def _require_preview(self) -> None:
        snapshot = self._get_snapshot()
        if not snapshot.settings.web.preview:
            raise web.HTTPNotFound(text="the preview is disabled; set web.preview = true to enable it")
        if (status := snapshot.state.status) != "ok":
            raise web.HTTPServiceUnavailable(text=f"the preview is unavailable while the status is {status}")

    async def _generate_mjpeg_parts(self) -> ChunkGenerator:
        yield MJPEG_BOUNDARY
        while self._get_snapshot().state.status == "ok":
            if jpeg := await self._wait_for_jpeg():
                yield MJPEG_PART_TEMPLATE % (len(jpeg), jpeg)

    async def _wait_for_jpeg(self) -> bytes:
        """Return the next capture. Concurrent clients await the same task, so each frame is encoded once."""
        self._capture_task = self._capture_task or asyncio.create_task(self._capture_jpeg())
        return await asyncio.shield(self._capture_task)

    async def _capture_jpeg(self) -> bytes:
        """Return the next frame as a JPEG, or empty bytes if none arrives within FRAME_TIMEOUT_SECONDS."""
        try:
            await asyncio.sleep(self._last_capture_at + CAPTURE_INTERVAL_SECONDS - time.monotonic())
            self._frame_request = Future()
            pixels = await asyncio.wait_for(asyncio.wrap_future(self._frame_request), FRAME_TIMEOUT_SECONDS)
            self._last_capture_at = time.monotonic()
            self._set_indicator(True)
            return await asyncio.to_thread(_encode_jpeg, pixels)
        except TimeoutError:
            return b""
        finally:
            self._frame_request = self._capture_task = None


def _encode_jpeg(pixels: NDArray[np.uint8]) -> bytes:
    from PIL import Image  # imported lazily to save memory, since the preview is usually disabled

    image, jpeg = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail(MAX_SIZE_PIXELS)
    image.save(jpeg, "JPEG", quality=75)
    return jpeg.getvalue()
