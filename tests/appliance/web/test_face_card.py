"""Gestures, eye cues and attention in the web UI."""

from playwright.sync_api import expect

from tests.support.result_factory import make_attentive_face, make_frame_result


def test_card_and_log_show_measurements_and_gestures(web, page):
    def send_face(**fields):
        web.handle_frame(make_frame_result(0, make_attentive_face(**fields)))

    send_face(speaking=True, cues=[0, 0, 0, 0, 0, 0.9, 0])
    page.clock.install()
    page.set_viewport_size({"width": 320, "height": 600})
    page.goto(web.url)
    expect(page.locator(".prediction .note")).to_have_text(
        ["Face 1 · 0.8 m · facing · speaking", "yaw -12° · pitch 4° · roll 2°"]
    )
    expect(page.get_by_role("meter", name="left eye closed")).to_have_attribute("value", "0.9")

    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 2)
    send_face(gestures=["blink", "wink_left"])
    expect(page.locator("#events li")).to_contain_text(["wink left face 1"])
    send_face(emotion="unsure", reason="turned away", cues=[0, 0, 0, 0, None, None, None])
    expect(page.locator(".prediction .note").first).to_have_text("Face 1 · 0.8 m · turned away")
    expect(page.locator(".cues meter")).to_have_count(4)
    expect(page.locator(".gesture")).to_have_text("wink left")
    assert page.evaluate("document.documentElement.scrollWidth") == 320

    page.clock.fast_forward(2500)
    send_face(emotion="unsure", reason="initializing")
    expect(page.locator(".prediction .note").first).to_contain_text("initializing")
    expect(page.locator(".gesture")).to_be_hidden()
