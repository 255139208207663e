"""/api/frames, and the browser recipe that draws from it."""

import json
import socket
import threading
import time
from datetime import datetime
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from math import inf
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.fake_camera import make_scene
from tests.support.polling import wait_until

RECIPES_DIRECTORY = Path(__file__).parents[3] / "docs" / "recipes"


def wait_for_prediction_interval(web, expected_seconds):
    wait_until(lambda: web.loop.pipeline.max_prediction_interval_seconds == expected_seconds)
    web.send_request("/healthz")  # the reply shows that the event loop has finished starting the feed


def read_frame(stream):
    line = next(line for line in stream if line.startswith(b"data: "))
    return json.loads(line.removeprefix(b"data: "))


def open_stream(web):
    stream = web.open_response("/api/frames")
    assert stream.readline() == b":\n"  # sent after the feed is started
    return stream


def test_each_frame_is_numbered_and_timed_at_capture(web):
    web.send_frame()
    stream, started_at = open_stream(web), time.time()
    web.send_frame("happy", "sad")
    web.send_frame()
    first, second = read_frame(stream), read_frame(stream)
    assert list(first) == ["frame", "time", "seconds", "width", "height", "demo", "faces"]
    assert (first["frame"], first["width"], first["height"], second["frame"]) == (2, 640, 480, 3)
    assert [[face["emotion"] for face in frame["faces"]] for frame in (first, second)] == [
        ["happy", "sad"],
        [],
    ]
    assert started_at - 0.1 < datetime.fromisoformat(first["time"]).timestamp() < time.time()


def test_faces_are_fresh_only_while_a_client_is_connected(web):
    def get_fresh_flags(start_seconds):
        results = [web.process_image(scene, start_seconds + index / 15) for index in range(15)]
        return {face.fresh for result in results for face in result.faces}

    scene = make_scene("happy")
    with socket.create_connection(("127.0.0.1", web.port)) as connection:
        connection.sendall(b"GET /api/frames HTTP/1.1\r\nHost: localhost\r\n\r\n")
        wait_for_prediction_interval(web, 0)
        assert get_fresh_flags(0) == {True}
    wait_for_prediction_interval(web, inf)
    assert get_fresh_flags(1) == {True, False}


def test_stalled_client_loses_frames_and_delays_no_other(web):
    frame_count = 100
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect(("127.0.0.1", web.port))
        connection.sendall(b"GET /api/frames HTTP/1.0\r\nHost: localhost\r\n\r\n")
        wait_for_prediction_interval(web, 0)
        stream = open_stream(web)
        for expected_number in range(1, frame_count + 1):
            web.send_frame(*["happy"] * 3)
            assert read_frame(stream)["frame"] == expected_number
        with connection.makefile("rb") as stalled_stream:
            numbers = list(iter(lambda: read_frame(stalled_stream)["frame"], frame_count))
    assert len(numbers) < frame_count / 2 and numbers == sorted(numbers)


@pytest.fixture
def recipe_origin():
    handler = partial(SimpleHTTPRequestHandler, directory=RECIPES_DIRECTORY)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_recipe_draws_faces_from_a_listed_origin(start_web, page, recipe_origin):
    web = start_web(web={"origins": [recipe_origin], "password": "sesame"})
    headers = {"Origin": "http://127.0.0.1:1"}
    assert web.send_request("/api/frames", credentials="emosense:sesame", headers=headers).status == 403
    assert web.send_request("/api/frames", headers={"Origin": recipe_origin}).status == 401

    page.clock.install(time=0)
    page.clock.pause_at(1000)
    page.goto(f"{recipe_origin}/frames.html#sensor={web.url.rstrip('/')}&password=sesame")
    wait_for_prediction_interval(web, 0)
    web.send_frame("happy")
    expect(page.locator("canvas")).to_have_attribute("aria-label", "happy")
    read_pixel = "canvas => [...canvas.getContext('2d').getImageData(100, 120, 1, 1).data]"
    assert page.locator("canvas").evaluate(read_pixel) == [255, 215, 0, 255]
    page.clock.fast_forward(1500)
    expect(page.locator("canvas")).to_have_attribute("aria-label", "nobody")
