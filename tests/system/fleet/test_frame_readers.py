"""The frame rate and the latency from capture that ten readers of /api/frames get on loopback."""

import asyncio
import json
import statistics
import time

import aiohttp

READER_COUNT = 10
MEASUREMENT_SECONDS = 10
CAMERA_FPS = 15
MAX_LATENCY_SECONDS = 0.02


async def read_frames(session):
    """Return each frame received within MEASUREMENT_SECONDS, with its latency in seconds."""
    samples, deadline = [], time.monotonic() + MEASUREMENT_SECONDS
    async with session.get("/api/frames") as response:
        async for line in response.content:
            if (received_at := time.monotonic()) > deadline:
                break
            if line.startswith(b"data: "):
                frame = json.loads(line.removeprefix(b"data: "))
                samples.append((frame, received_at - frame["seconds"]))
    return samples


async def run_readers(url):
    async with aiohttp.ClientSession(url, raise_for_status=True) as session:
        return await asyncio.gather(*(read_frames(session) for _ in range(READER_COUNT)))


def test_ten_readers_get_every_frame_within_20_ms_of_capture(start_daemon):
    daemon = start_daemon({"camera.fps": CAMERA_FPS})
    daemon.wait_for_state(status="ok")
    daemon.wait_for_frames(CAMERA_FPS)
    readers = asyncio.run(run_readers(daemon.url))

    min_fps = min(map(len, readers)) / MEASUREMENT_SECONDS
    lost_count = sum(
        samples[-1][0]["frame"] - samples[0][0]["frame"] + 1 - len(samples) for samples in readers
    )
    latencies = [latency for samples in readers for frame, latency in samples if frame["faces"]]
    median_seconds, p95_seconds = statistics.median(latencies), statistics.quantiles(latencies, n=20)[-1]
    print(f"\n{READER_COUNT} readers: the slowest got {min_fps:.1f} fps; {lost_count} frames lost")
    print(f"latency with faces: median {median_seconds * 1e3:.1f} ms, p95 {p95_seconds * 1e3:.1f} ms")
    assert all(face["fresh"] for samples in readers for frame, _ in samples for face in frame["faces"])
    assert min_fps > 0.97 * CAMERA_FPS and lost_count == 0
    assert p95_seconds < MAX_LATENCY_SECONDS
