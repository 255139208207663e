"""The web UI in the system's Chromium, against an in-process service."""

import threading
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect

from emosense.common.errors import EmosenseError
from tests.support.polling import wait_until
from tests.support.preview import wait_for_preview_width


@contextmanager
def stream_frames(web, *labels, **options):
    """Call `send_frame` repeatedly on a background thread while the context is active."""
    stop = threading.Event()

    def send_frames():
        while not stop.wait(0.07):
            web.send_frame(*labels, **options)

    thread = threading.Thread(target=send_frames)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def test_faces_events_history_and_faults_are_rendered(web, page):
    web.send_frame("neutral")
    web.send_frame("happy", "sad")
    page.goto(web.url)
    expect(page.locator("#status")).to_have_text("Watching")
    expect(page.locator(".face strong")).to_have_text(["happy", "sad"])
    expect(page.locator(".face").first.locator(".bars li").nth(1)).to_have_text("happy93%")
    expect(page.locator("#face-boxes .tag")).to_have_text(["1 · happy", "2 · sad"])
    expect(page.locator("#face-boxes .box i")).to_have_count(10)
    expect(page.locator("#events li")).to_contain_text(
        ["sad face 2 arrived", "happy face 1, was neutral", "neutral"]
    )
    expect(page.locator("#today-events")).to_have_text("3")
    expect(page.get_by_role("img", name="happy:")).to_be_visible()
    expect(page.locator("#toggle-preview")).to_be_hidden()

    with stream_frames(web, pixels=np.zeros((480, 640), np.uint8)):
        expect(page.locator("#no-faces")).to_have_text("Nobody in view.")
        expect(page.locator("#hint")).to_have_text("Too dark")

    web.service.health.report_fault("broker", EmosenseError("login refused"))
    web.reset_detection_state("camera_down", "the cable is out")
    expect(page.locator("#status-overlay")).to_have_text("Camera downThe cable is out")
    expect(page.locator("#no-faces")).to_have_text("Not watching.")
    expect(page.locator("#components .fault")).to_contain_text(["Brokerlogin refused"])
    expect(page.get_by_role("link", name="1 fault: broker")).to_be_visible()


def test_lost_connection_is_stale_until_reconnected(web, page):
    web.send_frame("happy")
    page.goto(web.url)
    expect(page.locator("#status")).to_have_text("Watching")
    web.stop_server()
    expect(page.locator("#status")).to_have_text("Stale")
    expect(page.get_by_role("alert")).to_contain_text("Connection lost")
    web.start_server()
    expect(page.locator("#status")).to_have_text("Watching")
    expect(page.locator("#stale-notice")).to_be_hidden()


def test_heartbeat_timeout_marks_connection_stale(web, page):
    page.clock.install()
    page.goto(web.url)
    expect(page.locator("#status")).to_have_text("Starting")
    page.route("**/api/live", lambda route: None)  # the reconnection gets no response either
    page.clock.fast_forward(5000)
    expect(page.locator("#status")).to_have_text("Stale")


def test_pause_and_zones_are_keyboard_accessible(web, page):
    web.send_frame()
    page.add_init_script("localStorage.guideClosed = 'yes'")
    page.goto(web.url)
    expect(page.locator("#status")).to_have_text("Watching")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#status")).to_have_text("Paused")
    assert web.snapshot.pause.is_paused
    page.keyboard.press("Space")
    expect(page.locator("#status")).to_have_text("Starting")

    for key in ("Tab", "Tab", "Enter", "Tab", "Enter", "9", "0", "Tab"):
        page.keyboard.press(key)
    wait_until(lambda: web.snapshot.zones == ((0.9, 0.4, 0.1, 0.2),))
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    wait_until(lambda: web.snapshot.zones == ())


def test_dragging_creates_zone(start_web, page):
    web = start_web(detector={"ignore": [[0, 0, 0.1, 0.1]]})
    web.send_frame()
    page.goto(web.url)
    expect(page.locator("#zones .tag")).to_have_text(["Ignored by settings"])
    page.get_by_role("button", name="Ignore zones").click()
    page.locator("#frame-view").evaluate("element => element.scrollIntoView({block: 'center'})")
    bounds = page.locator("#frame-view").bounding_box()
    page.mouse.move(bounds["x"] + bounds["width"] * 0.75, bounds["y"] + bounds["height"] * 0.5)
    page.mouse.down()
    page.mouse.move(bounds["x"] + bounds["width"] * 0.25, bounds["y"] - 20)
    page.mouse.up()
    wait_until(lambda: web.snapshot.zones)
    assert web.snapshot.zones[0] == pytest.approx((0.25, 0, 0.5, 0.5), abs=0.005)
    page.reload()
    expect(page.locator("#zones .tag")).to_have_text(["Ignored by settings", "Zone 1"])


def test_preview_loads_on_request_with_authentication(start_web, page, monkeypatch):
    monkeypatch.setattr("emosense.appliance.web.preview.INDICATOR_HOLD_SECONDS", 0.5)
    web = start_web(web={"preview": True, "password": "sesame"})
    with stream_frames(web, "happy"):
        page.goto(web.url.replace("//", "//emosense:sesame@"))
        expect(page.locator("#status")).to_have_text("Watching")
        assert not web.snapshot.is_preview_open
        page.get_by_role("button", name="Show picture").click()
        assert wait_for_preview_width(page) == 640
        wait_until(lambda: web.snapshot.is_preview_open)
        page.get_by_role("button", name="Hide picture").click()
        wait_until(lambda: not web.snapshot.is_preview_open)
        page.get_by_role("button", name="Show picture").click()
        expect(page.locator("#preview-image")).to_be_visible()
        page.get_by_role("button", name="Pause").click()
        expect(page.locator("#preview-image")).to_be_hidden()


def test_names_are_escaped_and_many_faces_fit_narrow_viewport(start_web, page):
    name = '<img src=x> "Küche" ' + "w" * 60
    web = start_web(device={"name": name})
    web.send_frame("<b>wink</b>", *["happy"] * 49)
    web.service.health.report_fault("actions", EmosenseError("<script>" + "x" * 200))
    page.set_viewport_size({"width": 320, "height": 600})
    page.goto(web.url)
    expect(page.locator("h1")).to_have_text(name)
    expect(page.locator(".face strong").first).to_have_text("<b>wink</b>")
    expect(page.locator("#face-count")).to_contain_text("50 faces")
    expect(page.locator("#components .fault")).to_contain_text("<script>")
    expect(page.locator(".label-tile").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 320
