"""/api/rules, and the Rules panel in Chromium."""

from dataclasses import replace
from itertools import count

from playwright.sync_api import expect

from emosense.models.classification.prediction import CUES, HeadPose
from tests.support.polling import wait_until
from tests.support.result_factory import make_face_result, make_frame_result


def make_recording(mouth_open, brow_raise=0.0):
    return [{"mouth_open": mouth_open, "brow_raise": brow_raise, "eyes_closed": None}] * 20


def test_routes_validate_rules_and_expose_no_command(start_web):
    action = {
        "name": "sad",
        "expression": "sad",
        "webhook": "http://127.0.0.1/s3cret",
        "body": {"a": "s3cret"},
    }
    web = start_web(actions=[action])
    rule = {"expression": "happy", "faces": "all", "hold": 0.5, "cooldown": 0}
    for name, body, expected_status, expected_text in [
        ("smile", rule | {"command": ["true"]}, 403, "only in a settings file"),
        ("smile", rule | {"release_webhook": "http://127.0.0.1/"}, 403, "only in a settings file"),
        ("sad", rule, 403, "defined in a settings file"),
        ("smile", rule | {"expression": "hapy"}, 400, "not one of the labels"),
        ("smile", rule | {"hold": -1}, 400, "hold = -1 is not allowed"),
        ("smile", rule | {"hodl": 1}, 400, "did you mean hold"),
        ("smile", rule | {"unless": {"cue": "nose"}}, 400, "unless = "),
        ("smile", {}, 400, "requires either"),
        ("a%2F%23", rule, 400, "ASCII letters"),
    ]:
        response = web.send_request(f"/api/rules/{name}", "PUT", body)
        assert (response.status, expected_text in response.json["error"]) == (expected_status, True), body
    response = web.send_request("/api/rules/smile", "PUT", rule)
    assert rule.items() <= response.json["rules"]["smile"].items()
    assert b"s3cret" not in response.body and b"webhook" not in response.body
    assert web.send_request("/api/rules/smile", "PUT", response.json["rules"]["smile"]).json == response.json
    assert [web.send_request("/api/rules/smile", "DELETE").status for _ in range(2)] == [200, 404]


def test_fit_sets_the_threshold_between_the_levels_or_explains_why_not(web):
    web.send_request(
        "/api/rules/mouth", "PUT", {"cue": "mouth_open", "unless": ["brow_raise", "eyes_closed"]}
    )

    def fit_rule(*repetitions):
        body = {"neutral": make_recording(0.01), "repetitions": repetitions}
        return web.send_request("/api/rules/mouth/fit", "POST", body).json

    rule = fit_rule(make_recording(0.15, brow_raise=0.4), make_recording(0.3))["rules"]["mouth"]
    assert [rule["above"], *(condition["above"] for condition in rule["unless"])] == [0.08, 0.6, 0.5]
    assert "cannot be told apart" in fit_rule(make_recording(0.3), make_recording(0.03))["error"]
    assert "could not be measured" in fit_rule(make_recording(0.3), [])["error"]
    assert web.snapshot.rules["mouth"].conditions.above == 0.08


def test_rule_is_created_tuned_and_deleted_by_keyboard_at_phone_width(web, page):
    cues = [0.15 if cue == "mouth_open" else 0 for cue in CUES]
    face = replace(make_face_result(1, "neutral"), cues=cues, head_pose=HeadPose(0, 0, 0))
    timestamps, keyboard = count(), page.keyboard

    def wait_for_card_text(text):
        def send_frame_and_read_card():
            web.handle_frame(make_frame_result(next(timestamps), face))
            return text in page.locator(".rule").inner_text()

        wait_until(send_frame_and_read_card)

    def press_keys(*keys):
        for key in keys:
            keyboard.press(key)

    web.send_frame()
    page.set_viewport_size({"width": 320, "height": 640})
    page.goto(web.url)
    expect(page.locator("#status")).to_have_text("Watching")
    page.get_by_role("button", name="New rule").press("Enter")
    press_keys(*"my mouth", "Tab", *"Mou", "Shift+Tab", "Enter")
    slider = page.get_by_role("slider", name="Threshold of my_mouth")
    expect(slider).to_be_focused()
    wait_for_card_text("Level 0.15")
    expect(page.get_by_role("meter", name="Level of my_mouth")).to_have_attribute("aria-valuetext", "0.15")
    expect(page.locator(".rule-indicator")).to_have_text("Off")
    press_keys("PageDown", "PageDown", "ArrowLeft")
    wait_for_card_text("On")
    wait_until(lambda: web.snapshot.rules["my_mouth"].conditions.above == 0.09)
    expect(page.locator("#rules-status")).to_contain_text("my_mouth fired")
    assert page.evaluate("document.documentElement.scrollWidth") == 320

    page.get_by_role("button", name="Nod", exact=True).press("Enter")
    keyboard.press("Control+A")
    keyboard.type("my_mouth\n")
    expect(page.locator("#rule-error")).to_contain_text("already a rule named my_mouth")
    keyboard.press("Escape")
    for preset in page.locator("#rule-presets button").all():
        preset.press("Enter")
        keyboard.press("Enter")
        expect(page.locator("#rule-editor")).to_be_hidden()
    expect(page.locator(".rule")).to_have_count(7)

    conditions = web.snapshot.rules["my_mouth"].conditions
    slider.focus()
    press_keys("Tab", "Tab", "Enter", "Tab", "Tab", "Tab", "2", "Enter")
    expect(page.locator(".rule-summary").first).to_have_text("Mouth open, for 2 s.")
    assert web.snapshot.rules["my_mouth"].conditions.above == conditions.above
    page.once("dialog", lambda dialog: dialog.accept())
    press_keys("Tab", "Enter")
    expect(page.get_by_role("button", name="New rule")).to_be_focused()
    assert "my_mouth" not in web.snapshot.rules
