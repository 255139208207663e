"""End-to-end tests of the web UI: Chromium against a daemon process."""

import functools
import threading
from contextlib import closing
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.fake_camera import make_scene, make_wide_scene
from tests.support.polling import find_free_port, is_listening
from tests.support.preview import wait_for_preview_width
from tests.support.web_camera import WebCamera

RECIPES_DIRECTORY = Path(__file__).parents[3] / "docs/recipes"


def open_web_ui(page, daemon):
    daemon.get_state()
    page.goto(daemon.url)
    expect(page.locator("#status")).to_have_text("Watching")
    return page


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def open_zone_editor(page, daemon, *zones):
    """Save `zones`, open the editor, and return the bounding box of the frame view."""
    daemon.get_state()
    daemon.post("/api/zones", {"zones": zones})
    get_button(open_web_ui(page, daemon), "Ignore zones").click()
    page.locator("#frame-view").evaluate("element => element.scrollIntoView({block: 'center'})")
    return page.locator("#frame-view").bounding_box()


def test_rotation_and_broker_port_fixes_persist_across_restart(start_daemon, broker, camera, page):
    camera.show_image(make_scene("happy")[::-1, ::-1])
    subscriber, config_text = broker.subscribe(), f'mqtt.host = "127.0.0.1"\nmqtt.port = {find_free_port()}\n'
    daemon = start_daemon({"mqtt.host": None}, camera=camera, text=config_text)
    expect(open_web_ui(page, daemon).locator("#onboarding")).to_contain_text("preview = true")
    expect(page.locator("#components .warning")).to_contain_text("faces are upside down")
    get_button(page, "Turn the picture").click()
    expect(page.locator(".face strong")).to_have_text("happy")
    expect(page.locator("#outbox-status")).to_have_text("1 event waiting for the broker")

    page.locator("#components .fault").get_by_role("link", name="mqtt.port").click()
    page.get_by_label("Port", exact=True).fill(str(broker.port))
    expect(page.get_by_label("Port", exact=True)).to_be_focused()
    page.keyboard.press("Enter")
    assert subscriber.wait_for_payload("/event")["seq"] == 1
    expect(page.locator("#onboarding-steps .ok")).to_have_count(3)
    expect(page.locator("#subscribe-command")).to_contain_text(f"-p {broker.port} -t emosense/test/event")
    expect(page.locator("#events")).to_contain_text("Broker works again")

    daemon.stop()
    boot = daemon.start().wait_for_state(emotion="happy", hint=None)["boot"]
    subscriber.wait_for_payload("/event", boot=boot)
    assert daemon.config_path.read_text() == config_text


def test_settings_form_shows_locks_and_errors_hides_password_and_enables_totals(
    start_daemon, idle_broker, page
):
    daemon = start_daemon(broker=idle_broker, text='mqtt.user = "hall"\nmqtt.password = "hunter2"\n')
    get_button(open_web_ui(page, daemon), "Keep totals").click()
    expect(page.get_by_label("Source")).to_be_disabled()
    expect(page.get_by_label("Source")).to_have_accessible_description("Locked by --set.")
    for label, text in {
        "Days of totals to keep": "30",
        "RGB pins": "5, 6, 99",
        "Other colours": "sad = red",
    }.items():
        page.get_by_label(label).fill(text)
    get_button(page, "Save").click()
    expect(page.locator("#settings-status")).to_contain_text("Not saved: “RGB pins”")
    expect(page.get_by_label("RGB pins")).to_be_focused()
    page.get_by_label("RGB pins").fill("5,6,13")
    page.get_by_label("TLS", exact=True).check()
    get_button(page, "Save").click()
    expect(page.locator("#settings-status")).to_contain_text("Saved. The stored password is no longer used")
    assert '"colours":{"sad":"red"}' in (settings_json := daemon.get("/api/settings"))
    assert "hunter2" not in settings_json + page.content()

    daemon.wait_for_state(emotion="happy")
    get_button(page, "By month").click()
    expect(page.locator("#chart > div")).to_have_count(12)
    expect(page.locator("#total-smiling-visits")).not_to_have_text("0")
    get_button(page, "Pause").click()
    page.once("dialog", lambda dialog: dialog.accept())
    get_button(page, "Erase").click()
    expect(page.locator("#total-visits")).to_have_text("0")


def test_preview_is_indicated_in_all_tabs_and_pause_works_with_six_tabs(start_daemon, browser):
    daemon = start_daemon({"web.preview": True})
    with browser.new_context() as context:
        first_tab, *other_tabs = (open_web_ui(context.new_page(), daemon) for _ in range(3))
        get_button(first_tab, "Show picture").click()
        for tab in other_tabs:
            expect(tab.locator("#preview-status")).to_contain_text("Someone is watching")
            get_button(tab, "Show picture").click()
            assert wait_for_preview_width(tab) == 640
        for _ in range(3):
            open_web_ui(context.new_page(), daemon)
        get_button(first_tab, "Pause").dblclick()
        daemon.wait_for_state(status="paused")
        expect(first_tab.locator("#events li").first).to_contain_text("paused")
        assert daemon.get_state()["status"] == "paused"


def test_double_click_acts_once_and_typed_number_replaces_value(start_daemon, page):
    daemon = start_daemon()
    open_zone_editor(page, daemon, [0, 0, 0.1, 0.1], [0.2, 0, 0.1, 0.1])
    get_button(page, "Remove zone 1").dblclick(delay=100)
    get_button(page, "Add a zone").press("Enter")
    for number in ("55", "4055"):
        page.keyboard.type(number)
        page.keyboard.press("Tab")
    daemon.wait_for_state(zones=[[0.2, 0, 0.1, 0.1], [0.55, 0.4, 0.2, 0.2]])
    get_button(page, "Pause").dblclick(delay=300)
    expect(get_button(page, "Resume")).to_be_visible()
    assert daemon.get_state()["status"] == "paused"


def test_drawn_crop_reaches_a_distant_face_and_leaves_zones_in_place(start_daemon, page):
    with closing(WebCamera(make_wide_scene())) as camera:
        daemon = start_daemon({"camera.source": camera.get_url("/capture.jpg"), "camera.fps": 5})
        daemon.get_state()
        daemon.post("/api/zones", {"zones": [[0.5, 0.5, 0.1, 0.1]]})
        expect(open_web_ui(page, daemon).locator("#hint-advice")).to_contain_text("camera.crop")
        get_button(page, "Crop").click()
        view = page.locator("#frame-view")
        view.evaluate("element => element.scrollIntoView({block: 'center'})")
        bounds = view.bounding_box()
        for fractions, press in [((0.5, 0.1), page.mouse.down), ((0.9, 0.7), page.mouse.up)]:
            page.mouse.move(
                bounds["x"] + fractions[0] * bounds["width"], bounds["y"] + fractions[1] * bounds["height"]
            )
            press()
        assert daemon.wait_for_state(emotion="happy")["crop"] == pytest.approx(
            [0.5, 0.1, 0.4, 0.6], abs=0.005
        )

        def is_centred_at(selector, x, y):
            outer, inner = view.bounding_box(), page.locator(selector).bounding_box()
            centre = [
                (inner[axis] + inner[size] / 2 - outer[axis]) / outer[size]
                for axis, size in [("x", "width"), ("y", "height")]
            ]
            return centre == pytest.approx([x, y], abs=0.04)

        daemon.wait_until(
            lambda: is_centred_at("#face-boxes .box", 0.75, 0.33) and is_centred_at("#zones .box", 0.55, 0.55)
        )
        get_button(page, "Crop").click()
        daemon.wait_until(
            lambda: (
                is_centred_at("#face-boxes .box", 0.625, 0.39) and is_centred_at("#zones .box", 0.125, 0.75)
            )
        )
        get_button(page, "Crop").click()
        page.locator("#crop-row").get_by_label("Width %").fill("50")
        page.keyboard.press("Tab")
        daemon.wait_until(lambda: daemon.get_state()["crop"][2] == pytest.approx(0.5, abs=0.005))
        get_button(page, "Remove the crop").click()
        daemon.wait_for_state(crop=[0, 0, 1, 1], zones=[[0.5, 0.5, 0.1, 0.1]])


def test_dragging_moves_and_resizes_zone(start_daemon, page):
    daemon = start_daemon()
    bounds = open_zone_editor(page, daemon, [0.1, 0.1, 0.2, 0.2])
    for start, end, zone in [(0.2, 0.5, [0.4, 0.4, 0.2, 0.2]), (0.59, 0.79, [0.4, 0.4, 0.4, 0.4])]:
        for fraction, send_mouse_event in ((start, page.mouse.down), (end, page.mouse.up)):
            page.mouse.move(
                bounds["x"] + bounds["width"] * fraction, bounds["y"] + bounds["height"] * fraction
            )
            send_mouse_event()
        daemon.wait_until(lambda zone=zone: daemon.get_state()["zones"] == [pytest.approx(zone, abs=0.005)])


def test_touch_scrolls_frame_view_and_header_does_not_overflow(start_daemon, browser, idle_broker):
    daemon = start_daemon({"device.name": "The sensor above the kitchen door"}, broker=idle_broker)
    with browser.new_context(
        viewport={"width": 320, "height": 600}, has_touch=True, is_mobile=True
    ) as context:
        bounds = open_zone_editor(page := context.new_page(), daemon)
        initial_scroll_y, cdp_session = page.evaluate("scrollY"), context.new_cdp_session(page)
        for step, event_type in enumerate(["touchStart", *["touchMove"] * 8, "touchEnd"]):
            touch_point = {"x": bounds["x"] + 99 + 2 * step, "y": bounds["y"] + 170 - 15 * step}
            cdp_session.send(
                "Input.dispatchTouchEvent", {"type": event_type, "touchPoints": [touch_point][: step < 9]}
            )
        daemon.wait_until(lambda: page.evaluate("scrollY") > initial_scroll_y)
        expect(page.locator("#zone-list li")).to_have_count(0)
        expect(page.locator("#faults")).to_be_visible()
        page.locator("#settings summary").click()
        count_overflowing = "elements => elements.filter(item => item.scrollWidth > item.clientWidth).length"
        assert page.locator("h1, #faults, html").evaluate_all(count_overflowing) == 0


def test_save_error_clears_on_reconnect_and_camera_fault_is_logged(start_daemon, camera, page):
    daemon = start_daemon(camera=camera)
    open_zone_editor(page, daemon)
    daemon.kill()
    get_button(page, "Add a zone").click()
    expect(page.locator("#command-error")).to_contain_text("did not answer")
    daemon.start()
    expect(page.locator("#command-error")).to_be_hidden()
    expect(page.locator("#zone-list li")).to_have_count(0)
    camera.set_failure_mode("crashing")
    expect(page.locator("#events li").first).to_contain_text("Camera fault")


def test_changed_password_shows_login_form_with_user_name(start_daemon, page):
    daemon = start_daemon({"web.user": "ann", "web.password": "old"})
    daemon.wait_until(lambda: is_listening(daemon.settings["web.port"]))
    page.goto(daemon.url.replace("//", "//ann:old@"))
    expect(page.locator("#status")).to_have_text("Watching")
    daemon.stop()
    daemon.settings["web.password"] = "nü%41 @word"
    daemon.start()
    expect(page.locator("#login")).to_contain_text("Log in as “ann”")
    for password in ("incorrect", "nü%41 @word"):
        page.locator("#login").get_by_label("Password").fill(password)
        page.keyboard.press("Enter")
        expect(page.locator("#login")).to_contain_text("That password is wrong")
    expect(page.locator("#status")).to_have_text("Watching")
    response = page.request.get(daemon.url, headers={"Accept": "text/html"})
    assert response.status == 401 and "Log in as &quot;ann&quot;" in response.text()


def test_kiosk_recipe_has_read_only_cross_origin_access(start_daemon, camera, page):
    camera.show_portraits("happy")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=RECIPES_DIRECTORY)
    ) as kiosk_server:
        threading.Thread(target=kiosk_server.serve_forever, daemon=True).start()
        origin = f"http://127.0.0.1:{kiosk_server.server_port}"
        daemon = start_daemon({"web.origins": [f"{origin}/"], "web.password": "sesame"}, camera=camera)
        daemon.wait_until(lambda: is_listening(daemon.settings["web.port"]))
        page.goto(f"{origin}/kiosk.html#sensor={daemon.url}&password=sesame")
        expect(page.get_by_role("status")).to_have_text("Good to see you smile")
        kiosk_server.shutdown()
    headers = {"Origin": origin, "Authorization": "Basic ZW1vc2Vuc2U6c2VzYW1l"}
    assert page.request.get(f"{daemon.url}/api/settings", headers=headers).status == 403
    assert page.request.post(f"{daemon.url}/api/pause", headers=headers, data={"paused": True}).status == 403
    assert page.request.get(f"{daemon.url}/api/state", headers={"Origin": origin}).status == 401
