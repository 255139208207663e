"""The frame rate with twenty web clients. They replay the web UI's requests: browsers would use all CPUs."""

import asyncio
import socket
import statistics
import time
from contextlib import closing
from pathlib import Path

import aiohttp
import pytest

from tests.support.daemon import DaemonProcess

CLIENT_COUNT = 20
ROUND_COUNT = 6
MEASUREMENT_SECONDS = 1.7


async def poll_route(session, route, interval_seconds, byte_counts):
    while True:
        timer = asyncio.create_task(asyncio.sleep(interval_seconds))
        async with session.get(route) as response:
            async for chunk in response.content.iter_any():
                byte_counts[route] = byte_counts.get(route, 0) + len(chunk)
        await timer


async def measure_frame_rate(daemon, client_count, routes):
    byte_counts = [{} for _ in range(client_count)]
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(daemon.url, connector=connector, raise_for_status=True) as session:
        tasks = [
            asyncio.create_task(poll_route(session, *route, route_counts))
            for route_counts in byte_counts
            for route in routes.items()
        ]
        await asyncio.sleep(0.2)
        initial_count, started_at = await asyncio.to_thread(daemon.get_frame_count), time.monotonic()
        await asyncio.sleep(MEASUREMENT_SECONDS)
        fps = (await asyncio.to_thread(daemon.get_frame_count) - initial_count) / (
            time.monotonic() - started_at
        )
        for task in tasks:
            assert task.cancel(), task.exception()
    assert all(route_counts.keys() == routes.keys() for route_counts in byte_counts)
    return fps


def open_stalled_connection(daemon, route):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    connection.connect(("127.0.0.1", daemon.settings["web.port"]))
    connection.sendall(f"GET {route} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    return connection


class UnthrottledDaemon(DaemonProcess):
    def build_command(self, subcommand):
        python, _, _, *arguments = super().build_command(subcommand)
        return [python, "-P", str(Path(__file__).with_name("unthrottled_daemon.py")), *arguments]


@pytest.fixture(params=[DaemonProcess, UnthrottledDaemon], ids=["camera rate", "unthrottled"])
def daemon(request, tmp_path):
    with closing(request.param(tmp_path, {"web.preview": True})) as process:
        process.start().wait_for_state(status="ok")
        yield process


@pytest.mark.parametrize("preview", [False, True], ids=["no preview", "preview"])
def test_twenty_clients_reduce_frame_rate_by_under_ten_percent(daemon, preview, request):
    routes = {"/api/live": 0, "/api/history": MEASUREMENT_SECONDS} | (
        {"/api/preview.jpg": 0} if preview else {}
    )
    idle_rates, loaded_rates = [], []
    for _ in range(ROUND_COUNT):
        idle_rates.append(asyncio.run(measure_frame_rate(daemon, 0, routes)))
        with open_stalled_connection(daemon, "/api/preview" if preview else "/api/live"):
            loaded_rates.append(asyncio.run(measure_frame_rate(daemon, CLIENT_COUNT - 1, routes)))
    idle_fps, loaded_fps = statistics.mean(idle_rates), statistics.mean(loaded_rates)
    print(f"\n{request.node.callspec.id}:")
    print(f"{idle_fps:.1f} fps with no client, {loaded_fps:.1f} with {CLIENT_COUNT} clients")
    print(f"reduction: {1 - loaded_fps / idle_fps:.1%}")
    assert loaded_fps > 0.9 * idle_fps
