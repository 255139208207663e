"""A rule from Chromium to the daemon, Mosquitto and the real Home Assistant."""

import numpy as np
import pytest
from playwright.sync_api import expect

from emosense.appliance.config import Settings
from emosense.appliance.pipeline.pipeline import Pipeline
from emosense.models.classification.prediction import MOUTH_OPEN
from tests.support.polling import wait_until
from tests.support.synthetic_faces import make_deformed_face, make_neutral_face
from tests.support.synthetic_video import FPS
from tests.system.home_assistant.test_home_assistant import KITCHEN_SETTINGS, home_assistant  # noqa: F401

PEAK_MOUTH_OPEN = 0.15
pytestmark = pytest.mark.timeout(900)


def make_camera_image(face):
    return np.pad(face, ((160, 160), (240, 240)), mode="edge")


def find_slightly_open_mouth(neutral_image):
    """Return the image whose `mouth_open` is nearest to PEAK_MOUTH_OPEN with the current weights."""

    def measure_error(image):
        pipeline = Pipeline(Settings())
        pipeline.max_prediction_interval_seconds = 0
        frames = [neutral_image] * FPS + [image] * 5
        results = [pipeline.process_frame(frame, index / FPS) for index, frame in enumerate(frames)]
        return abs(results[-1].faces[0].cues[MOUTH_OPEN] - PEAK_MOUTH_OPEN)

    faces = (make_deformed_face(jaw_dropper=strength) for strength in np.arange(0.3, 1.6, 0.1))
    image = min(map(make_camera_image, faces), key=measure_error)
    assert measure_error(image) < 0.03
    return image


def test_rule_is_set_from_a_face_reaches_home_assistant_and_is_deleted(
    home_assistant,  # noqa: F811
    start_daemon,
    broker,
    camera,
    page,
):
    neutral_image = make_camera_image(make_neutral_face())
    open_mouth_image = find_slightly_open_mouth(neutral_image)
    camera.show_image(neutral_image)
    subscriber = broker.subscribe()
    daemon = start_daemon(KITCHEN_SETTINGS, broker=broker, camera=camera)
    daemon.wait_for_state(faces=1)
    page.goto(daemon.url)
    expect(page.locator("#status")).to_have_text("Watching")
    page.get_by_role("button", name="New rule").press("Enter")
    for key in *"mouth", "Tab", *"Mou", "Shift+Tab", "Enter":
        page.keyboard.press(key)
    home_assistant.wait_for_states(rule_mouth="off")

    expect(page.get_by_role("slider")).to_be_focused()
    for key in "Tab", "Enter", "Enter":
        page.keyboard.press(key)
    for number in 1, 2, 3:
        page.wait_for_function(
            f"() => document.querySelector('#fitting-instruction').innerText.includes('{number} of 3')"
        )
        camera.show_image(open_mouth_image)
        page.wait_for_function(
            "() => !document.querySelector('#fitting-instruction').innerText.includes('of 3')"
        )
        camera.show_image(neutral_image)
    expect(page.locator("#fitting-instruction")).to_contain_text("The threshold is now 0.0")
    page.keyboard.press("Escape")

    for _ in range(2):
        home_assistant.wait_for_states(rule_mouth="off", expression="neutral")
        daemon.wait_for_frames(2 * FPS)  # a new track needs its neutral baseline
        camera.show_image(open_mouth_image)
        home_assistant.wait_for_states(rule_mouth="on")
        expect(page.locator(".rule-indicator")).to_have_text("On")
        assert subscriber.get_last_payload("/rule/mouth") == "ON"
        daemon.kill()
        home_assistant.wait_for_states(rule_mouth="unavailable")
        wait_until(lambda: subscriber.get_last_payload("/rule/mouth") == "OFF")
        camera.show_image(neutral_image)
        daemon.start().wait_for_state(faces=1)

    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete: mouth").press("Enter")
    home_assistant.wait_for_states(rule_mouth=None, status="ok")
    wait_until(lambda: subscriber.get_last_payload("/rule/mouth") == "")

    # The yes/no recipe. The nod is published directly, since the fake camera shows still images.
    for name in "nod", "shake":
        daemon.post(f"/api/rules/{name}", {"gesture": name}, "PUT")
    daemon.post("/api/rules/someone_looks", {"expression": "any", "hold": 600}, "PUT")
    home_assistant.wait_for_states(rule_nod="off", rule_shake="off", rule_someone_looks="off")
    daemon.post("/api/rules/someone_looks", {"expression": "any", "facing": True, "hold": 0}, "PUT")
    wait_until(lambda: any("Nod or shake" in call["message"] for call in home_assistant.get_notifications()))
    daemon.wait_for_frames(FPS)
    subscriber.publish("emosense/kitchen/rule/nod", "ON")
    wait_until(lambda: {"entity_id": ["light.ceiling"]} in home_assistant.get_service_calls("light.turn_on"))
