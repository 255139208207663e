"""Notices in the web UI, at phone width: each is in view, and is cleared when it is no longer true."""

import numpy as np
import pytest
from playwright.sync_api import expect

from emosense.appliance.service.camera_hints import ADVICE_BY_HINT, CameraHint
from emosense.common import files
from emosense.common.errors import CameraError, StorageError
from tests.support.fake_camera import make_scene
from tests.support.polling import wait_until


@pytest.fixture
def phone_page(page):
    page.set_viewport_size({"width": 360, "height": 640})
    return page


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_notices_are_in_view_and_expire(web, phone_page):
    page, health = phone_page, web.service.health
    web.send_frame()
    page.goto(web.url)

    page.locator("footer").scroll_into_view_if_needed()
    web.service.indicators.set_preview_open(True)
    expect(page.locator("#viewer-notice")).to_be_in_viewport()
    web.service.indicators.set_preview_open(False)
    expect(page.locator("#viewer-notice")).to_be_hidden()

    for cause in ("first wrong URL", "second wrong URL"):
        health.report_disabled("camera", "starting")
        health.report_fault("camera", CameraError(cause))
    expect(page.locator("#events strong")).to_have_text(["Camera fault"] * 2)
    health.report_ok("camera")
    expect(page.locator("#events")).to_contain_text("Camera works again")

    for hint in ("too far", "too dark"):
        web.loop.commands.call(web.loop.state_manager.set_camera_hint, CameraHint(hint, ADVICE_BY_HINT[hint]))
        expect(page.locator("#hint-overlay")).to_have_text(
            f"{hint} {ADVICE_BY_HINT[hint]}.", ignore_case=True
        )

    click_button(page, "Pause")
    expect(page.locator("#status")).to_have_text("Paused")
    click_button(page, "Start a lesson")
    expect(page.locator("#calibration-notice")).to_contain_text("paused")
    click_button(page, "Resume")
    expect(page.locator("#calibration-notice")).to_be_hidden()

    web.stop_server()
    expect(page.locator("#stale-notice")).to_contain_text("emosense doctor")
    expect(page.locator("#stale-notice")).to_be_in_viewport()


def test_rotation_fix_is_offered_after_the_face_has_left(web, phone_page):
    for index, image in enumerate([np.rot90(make_scene("happy"), 2).copy()] * 10 + [make_scene()] * 20):
        web.process_image(image, index)
    phone_page.goto(web.url)
    expect(phone_page.locator("#apply-fix")).to_be_in_viewport()
    click_button(phone_page, "Turn the picture")
    wait_until(lambda: web.snapshot.settings.camera.rotation == 180)


def test_zone_editor_shows_the_applied_zones(web, phone_page, monkeypatch):
    page = phone_page
    web.send_frame()
    page.goto(web.url)
    click_button(page, "Ignore zones")

    page.route("**/api/zones", lambda route: route.abort(), times=1)
    click_button(page, "Add a zone")
    expect(page.locator("#command-error")).to_be_in_viewport()
    assert page.locator("#zones .box").count() == 0

    def raise_storage_error(*_):
        raise StorageError("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(files, "open_atomic", raise_storage_error)
        click_button(page, "Add a zone")
        expect(page.locator("#zone-status")).to_contain_text("in force, but not saved: the disk is full")
    web.flush_stores()
    expect(page.locator("#zone-status")).to_be_hidden()
    expect(page.locator("#command-error")).to_be_hidden()

    page.locator("#zone-list").get_by_label("Left %").focus()
    page.locator("#frame-view").evaluate("element => element.scrollIntoView({block: 'center'})")
    bounds, cdp_session = page.locator("#frame-view").bounding_box(), page.context.new_cdp_session(page)
    for event_type, fraction in [
        ("touchStart", 0.5),
        ("touchMove", 0.4),
        ("touchMove", 0.2),
        ("touchEnd", None),
    ]:
        points = (
            [{"x": bounds["x"] + bounds["width"] * fraction, "y": bounds["y"] + bounds["height"] / 2}]
            if fraction
            else []
        )
        cdp_session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
    expect(page.locator("#zone-list").get_by_label("Left %")).to_have_value("10")
    expect(page.locator("#zone-list").get_by_label("Left %")).to_be_focused()


def test_demo_events_are_marked_and_hidden_once_a_camera_is_set(start_web, phone_page):
    web, page = start_web(camera={"source": "demo"}), phone_page
    web.send_frame("happy")
    page.goto(web.url)
    expect(page.locator("#events li")).to_contain_text(["demo face 1 arrived"])
    expect(page.locator("#step-event")).to_have_class("off")
    web.service.settings_manager.change_settings({"camera": {"source": "auto"}})
    web.loop.commands.call(web.loop.state_manager.set_demo_fallback, None)
    expect(page.locator("#no-events")).to_be_visible()
    expect(page.locator("#today-events")).to_have_text("0")
