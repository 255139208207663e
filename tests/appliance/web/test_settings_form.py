"""The settings form in Chromium, against an in-process service."""

import shutil
from pathlib import Path

from playwright.sync_api import expect

from emosense.common.files import get_state_directory

TOTALS_SAMPLE_PATH = Path(__file__).parents[1] / "service/samples/totals-1.db"


class SettingsForm:
    def __init__(self, page, web):
        self.page, self.status = page, page.locator("#settings-status")
        page.goto(web.url)
        page.locator("#settings summary").click()

    def get_field(self, label):
        return self.page.locator("#settings-form").get_by_label(label, exact=True)

    def click_field_button(self, label, name):
        self.get_field(label).locator("..").get_by_role("button", name=name).click()

    def save(self, texts_by_label=None, expected_status="Saved."):
        for label, text in (texts_by_label or {}).items():
            self.get_field(label).fill(text)
        self.page.locator("#save-settings").click()
        expect(self.status).to_contain_text(expected_status)


def test_credentials_survive_edits_and_can_be_cleared_or_reset(start_web, page):
    web = start_web(
        mqtt={"user": "hall", "password": "hunter2"}, camera={"source": "http://admin:hunter2@cam:80/live"}
    )
    form = SettingsForm(page, web)
    expect(form.get_field("Source")).to_have_value("http://cam:80/...")
    form.get_field("Password").press("x")
    form.get_field("Password").press("Backspace")
    form.save({"Source": "http://cam:81/..."})
    settings = web.snapshot.settings
    assert (settings.mqtt.password, settings.camera.source) == ("hunter2", "http://admin:hunter2@cam:81/live")
    assert "hunter2" not in page.content()

    form.save({"Source": "http://other/..."}, "“Source” ends in /..., which stands for a hidden path")
    form.save({"Source": "http://other/live"}, "Saved. The previous camera's login is no longer used")
    form.click_field_button("Password", "Clear")
    form.save({"Camera user": "ann", "Camera password": "a@b/c"})
    settings = web.snapshot.settings
    assert (settings.mqtt.password, settings.camera.source) == ("", "http://ann:a%40b%2Fc@other/live")

    for label in ("Password", "Source"):
        form.click_field_button(label, "Use the file's value")
    expect(form.get_field("Source")).to_have_value("http://cam:80/...")
    form.save()
    settings = web.snapshot.settings
    assert (settings.mqtt.password, settings.camera.source) == ("hunter2", "http://admin:hunter2@cam:80/live")

    form.save({"Port": "1884"}, "Saved. The stored password is no longer used")
    expect(page.locator("#mqtt\\.password-note")).to_contain_text("not sent to localhost:1884")


def test_invalid_values_are_named_by_label_and_retention_is_confirmed(start_web, page):
    shutil.copy(TOTALS_SAMPLE_PATH, get_state_directory() / "totals.db")
    web = start_web()
    form = SettingsForm(page, web)
    for label, text, expected_message in [
        ("Other colours", "hapy = yellow", "“Other colours”: hapy is not a label"),
        ("Other colours", "happy yellow", "“Other colours”: happy yellow is not of the form name = value"),
        ("Pin of each expression", "happy = 5, happy = 6", "“Pin of each expression”: happy is named twice"),
        ("Pin of each expression", "happy = 5, sad = 5", "GPIO 5 is named twice in “Pin of each expression”"),
        ("RGB pins", "5, 6", "“RGB pins”: 5, 6 is not allowed; use 3 values separated by commas"),
        ("Smallest face", "900", "“Smallest face”: 900 does not fit in a frame of 640x480"),
    ]:
        form.save({label: text}, f"Not saved: {expected_message}")
        expect(form.status).to_have_class("notice error")
        expect(form.get_field(label)).to_have_attribute("aria-invalid", "true")
        page.locator("#revert-settings").click()

    questions = []
    page.once("dialog", lambda dialog: (questions.append(dialog.message), dialog.dismiss()))
    form.get_field("Days of totals to keep").fill("7")
    page.locator("#save-settings").click()
    assert questions == ["This erases totals older than 7 days. Go on?"]
    assert web.snapshot.config.revision == 0
    page.once("dialog", lambda dialog: dialog.accept())
    form.save()
    expect(form.status).to_have_class("")
    assert web.snapshot.settings.history.days == 7
