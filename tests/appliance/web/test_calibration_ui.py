"""The calibration panel in Chromium, with the real pipeline classifying synthetic faces."""

import shutil
import threading
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest
from playwright.sync_api import expect

from emosense.appliance.service.calibration import session
from emosense.appliance.storage.calibration_store import CalibrationStore
from emosense.common.files import get_state_directory
from tests.support.calibration_harness import make_expression_frames
from tests.support.polling import wait_until

FRAMES_BY_EXPRESSION = {
    name: make_expression_frames(name) for name in ("neutral", "happy", "surprise", "sad", "anger", "gasp")
}
# Both scripts replace the countdown's 1000 ms timers. The gated one waits for `countdownGate.resolve()`.
FAST_COUNTDOWN_SCRIPT = """{
    const nativeSetTimeout = setTimeout;
    setTimeout = (callback, delay) => nativeSetTimeout(callback, delay === 1000 ? 50 : delay);
}"""
GATED_COUNTDOWN_SCRIPT = """{
    const nativeSetTimeout = setTimeout;
    window.countdownGate = Promise.withResolvers();
    setTimeout = (callback, delay) =>
        delay === 1000 ? countdownGate.promise.then(callback) : nativeSetTimeout(callback, delay);
}"""


class SyntheticSubject:
    """Sends frames of the expression that is being recorded, faster than real time.

    `substitutions` maps a label to the expression to send instead. No frames are sent for `blocked_label`,
    so its recording does not progress.
    """

    def __init__(self):
        self.substitutions = {}
        self.blocked_label = None
        self._stop = threading.Event()
        self._threads = []

    def attach_to(self, web):
        """Start sending frames to `web`, and return it once its status is `ok`."""
        self._threads.append(threading.Thread(target=self._send_frames, args=[web]))
        self._threads[-1].start()
        wait_until(lambda: web.snapshot.state.status == "ok")
        return web

    def close(self):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def _send_frames(self, web):
        for frame_index in count():
            label = (web.snapshot.calibration["recording"] or {"label": "neutral"})["label"]
            if label != self.blocked_label:
                pixels = FRAMES_BY_EXPRESSION[self.substitutions.get(label, label)][frame_index % 10]
                web.process_image(pixels, frame_index / 10)
            if self._stop.wait(0.02):
                return


@pytest.fixture
def subject(start_web):
    """Depends on `start_web` so that it stops before the services that it sends frames to."""
    with closing(SyntheticSubject()) as subject:
        yield subject


def open_web_ui(page, web, countdown_script=FAST_COUNTDOWN_SCRIPT):
    page.add_init_script(countdown_script)
    page.goto(web.url)
    return page


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def get_tile(page, label):
    return page.locator(f'.label-tile[data-key="{label}"]')


def record_label(page, label, expected_text="✓ Recorded"):
    get_tile(page, label).click()
    expect(get_tile(page, label)).to_contain_text(expected_text)


def test_guided_session_prompts_are_visible_in_narrow_viewport(web, subject, page):
    subject.blocked_label = "happy"
    page.set_viewport_size({"width": 340, "height": 600})
    open_web_ui(page, subject.attach_to(web), countdown_script=GATED_COUNTDOWN_SCRIPT)
    click_button(page, "Start a lesson")
    page.evaluate("scrollTo(0, 0)")
    expect(page.locator("#recording-instruction")).to_have_text("Let your face rest")
    expect(page.locator("#countdown")).to_be_in_viewport()
    page.evaluate("countdownGate.resolve()")
    expect(page.locator("#recording-instruction")).to_have_text("Show “happy”")
    assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_custom_label_adds_neutral_step_and_calibration_can_be_undone(web, subject, page):
    open_web_ui(page, subject.attach_to(web))
    expect(page.get_by_role("button", name="Learn", exact=True)).to_be_disabled()
    page.get_by_label("An expression of your own").fill("gasp")
    page.keyboard.press("Enter")
    expect(page.locator(".label-tile.selected")).to_have_text(["neutral✓ Recorded", "gasp✓ Recorded"])
    click_button(page, "Learn")
    expect(page.locator("#calibration-report")).to_contain_text("other people")
    expect(page.locator("#calibration-list li")).to_contain_text(["neutral, gasp"])
    subject.substitutions["neutral"] = "gasp"
    expect(page.locator(".face strong")).to_have_text("gasp")
    page.once("dialog", lambda dialog: dialog.accept())
    click_button(page, "Undo last lesson")
    expect(page.locator(".face strong")).not_to_have_text("gasp")
    expect(page.locator(".label-tile")).to_have_count(8)


def test_label_mismatch_requires_confirmation(web, subject, page):
    subject.substitutions["sad"] = "happy"
    open_web_ui(page, subject.attach_to(web))
    record_label(page, "neutral")
    record_label(page, "sad", "In doubt")
    expect(page.locator("#calibration-status")).to_have_text("Sad shows a smile.")
    expect(page.locator("#recording-feedback")).to_have_text("Sad shows a smile.")
    click_button(page, "Dismiss")
    click_button(page, "Learn")
    expect(page.locator("#calibration-status")).to_contain_text("Refused: sad shows a smile")
    click_button(page, "Learn anyway")
    expect(page.locator("#calibration-status")).to_contain_text("Learnt")


def test_pause_label_switch_and_restart_are_reported(web, start_web, subject, page):
    subject.blocked_label = "happy"
    open_web_ui(page, subject.attach_to(web))
    record_label(page, "neutral")
    record_label(page, "happy", "Recording")
    click_button(page, "Pause")
    expect(page.locator("#calibration-status")).to_have_text("Happy was not recorded: the sensor was paused.")
    expect(page.locator("#recording-feedback")).to_have_text("Happy was not recorded: the sensor was paused.")
    expect(page.locator("#recording-feedback")).to_be_in_viewport()
    click_button(page, "Resume")
    expect(page.locator("#status")).to_have_text("Watching")
    record_label(page, "happy", "Recording")
    subject.blocked_label = "sad"
    get_tile(page, "sad").click()
    expect(get_tile(page, "sad")).to_contain_text("Recording")
    expect(get_tile(page, "neutral")).to_contain_text("✓ Recorded")
    web.stop_server()
    start_web(web={"port": web.port})
    expect(page.locator("#calibration-notice")).to_contain_text("The sensor restarted")
    expect(page.locator("#recording-feedback")).to_contain_text("The sensor restarted")
    click_button(page, "Dismiss")
    expect(page.locator("#recording-prompt")).to_be_hidden()


def test_second_tab_is_synchronized_and_cannot_record(web, subject, page, browser):
    with browser.new_page() as second_page:
        open_web_ui(page, subject.attach_to(web))
        open_web_ui(second_page, web)
        record_label(page, "neutral")
        expect(get_tile(second_page, "neutral")).to_contain_text("✓ Recorded")
        get_tile(second_page, "happy").click()
        expect(second_page.locator("#calibration-notice")).to_contain_text("another tab")
        expect(second_page.get_by_role("button", name="Learn", exact=True)).to_be_disabled()
        click_button(page, "Learn")
        expect(second_page.locator("#calibration-list li strong")).to_have_text(["neutral"])


def test_discarded_or_expired_session_stops_and_shows_why(web, subject, page, monkeypatch):
    open_web_ui(page, subject.attach_to(web), countdown_script=GATED_COUNTDOWN_SCRIPT)
    feedback = page.locator("#recording-feedback")
    click_button(page, "Start a lesson")
    expect(page.locator("#calibration-session").get_by_role("button", name="Discard")).to_be_enabled()
    page.request.delete(f"{web.url.rstrip('/')}/api/teach", headers={"Content-Type": "application/json"})
    expect(feedback).to_have_text("The recordings were discarded.")
    page.evaluate("countdownGate.resolve()")
    page.evaluate("new Promise((resolve) => setTimeout(resolve, 300))")
    assert web.snapshot.calibration["owner"] is None

    def discard_and_continue(route):
        web.service.calibration.discard_session()
        route.continue_()

    page.route("**/api/teach/record", discard_and_continue, times=1)
    with page.expect_response("**/api/teach/record"):
        get_tile(page, "happy").click()
    expect(feedback).to_have_text("The recordings were discarded.")
    expect(page.get_by_role("button", name="Start a lesson")).to_be_visible()

    # The same, but the live stream reports the discard before the request reaches the daemon.
    held_routes = []
    page.route("**/api/teach/record", lambda route: held_routes.append(route), times=1)
    with page.expect_request("**/api/teach/record"):
        get_tile(page, "happy").click()
    expect(page.get_by_role("button", name="Discard")).to_be_enabled()
    web.service.calibration.discard_session()
    expect(feedback).to_have_text("The recordings were discarded.")
    with page.expect_response(lambda response: response.request.method == "DELETE"):
        held_routes[0].continue_()
    assert web.snapshot.calibration["owner"] is None

    record_label(page, "neutral")
    owner = web.snapshot.calibration["owner"]
    assert (
        page.request.post(f"{web.url.rstrip('/')}/api/teach/renew", data={"client": owner}).json()["owner"]
        == owner
    )
    monkeypatch.setattr(session, "IDLE_TIMEOUT_SECONDS", -1)
    web.service.calibration.check_timeout()
    expect(feedback).to_contain_text("The lesson lapsed")
    expect(page.get_by_role("button", name="Start a lesson")).to_be_visible()


def test_failed_poll_does_not_stop_recording(web, subject, page):
    open_web_ui(page, subject.attach_to(web))
    page.route("**/api/teach", lambda route: route.abort(), times=1)
    record_label(page, "neutral")
    click_button(page, "Learn")
    expect(page.locator("#calibration-status")).to_contain_text("Learnt")


def test_removal_asks_first_and_redo_replaces_only_when_complete(start_web, subject, page):
    directory = get_state_directory() / "taught/default"
    directory.mkdir(parents=True)
    shutil.copy(Path(__file__).parents[2] / "models/teaching/taught-default-1.npz", directory / "000001.npz")
    store = CalibrationStore("default", get_state_directory())
    model = store.calibrations[0].base_model
    for label in ("<b>second", "third"):
        store.add({label: model.head.refit_data.exemplars[len(label)][None]}, model, 0, 1)
    store.save()
    web = subject.attach_to(start_web())
    open_web_ui(page, web)
    questions = []
    for name in ("Undo last lesson", "Remove lesson 1"):
        page.once("dialog", lambda dialog: (questions.append(dialog.message), dialog.dismiss()))
        click_button(page, name)
    assert [text.split("?")[0] for text in questions] == [
        "Remove lesson 3 (third)",
        "Remove lesson 1 (neutral, gasp)",
    ]
    page.once("dialog", lambda dialog: dialog.accept())
    click_button(page, "Undo last lesson")
    expect(page.locator("#calibration-notice")).to_have_text("The last lesson is undone.")
    expect(page.locator("#calibration-list li strong")).to_have_text(["<b>second", "neutral, gasp"])
    subject.blocked_label = "gasp"
    click_button(page, "Redo lesson 1")
    expect(get_tile(page, "gasp")).to_contain_text("Recording")
    click_button(page, "Pause")
    click_button(page, "Dismiss")
    click_button(page, "Learn")
    expect(page.locator("#calibration-notice")).to_contain_text("Lesson 1 is kept")
    subject.blocked_label = None
    click_button(page, "Resume")
    expect(page.locator("#status")).to_have_text("Watching")
    click_button(page, "Go on with the lesson")
    expect(get_tile(page, "gasp")).to_contain_text("✓ Recorded")
    click_button(page, "Learn")
    expect(page.locator("#calibration-list li strong")).to_have_text(["neutral, gasp", "<b>second"])
    expect(page.locator("#calibration-list li").last).to_contain_text("older network")
    expect(get_tile(page, "<b>second")).to_be_visible()
    page.once("dialog", lambda dialog: dialog.accept())
    click_button(page, "Remove all")
    expect(page.locator("#saved-calibrations")).to_be_hidden()


def test_demo_source_rejects_calibration(start_web, subject, page):
    open_web_ui(page, subject.attach_to(start_web(camera={"source": "demo"})))
    click_button(page, "Start a lesson")
    expect(page.locator("#calibration-notice")).to_contain_text("The demo is playing")
    expect(page.locator("#calibration-notice")).to_be_in_viewport()
