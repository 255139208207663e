"""Finds settings that have a non-default value but no effect. They cause warnings, never errors."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import UNSET

from emosense.appliance.config import Settings
from emosense.appliance.config.outputs import Action
from emosense.appliance.config.rules import ANY_FACE, HEAD_GESTURES
from emosense.models.classification.labels import ABSENT


class UnusedSetting(NamedTuple):
    key: str  # such as "mqtt.port" or "actions[1].headers"
    message: str


def find_unused_settings(settings: Settings) -> list[UnusedSetting]:
    unused = []

    def add_warning(key: str, explanation: str) -> None:
        unused.append(UnusedSetting(key, f"{key} {explanation}"))

    for section_name, keys, condition in _list_inactive_keys(settings):
        section = getattr(settings, section_name)
        defaults = type(section)()
        for key in keys:
            if getattr(section, key) != getattr(defaults, key):
                add_warning(f"{section_name}.{key}", f"has no effect {condition}")
    for number, (_, _, width, height) in enumerate(settings.detector.ignore, 1):
        if not (width and height):
            add_warning(f"detector.ignore[{number}]", "has no effect, since its width or height is 0")
    for number, action in enumerate(settings.actions, 1):
        default_action = Action(ANY_FACE, name="default")
        for keys, condition in _list_inactive_action_keys(action):
            for key in keys:
                if getattr(action, key) not in (getattr(default_action, key), UNSET):
                    add_warning(f"actions[{number}].{key}", f"has no effect {condition}")
    return unused


def _list_inactive_action_keys(action: Action) -> Iterator[tuple[list[str], str]]:
    """Yield (keys, condition) for each group of keys that another key of `action` disables."""
    if not (action.webhook or action.release_webhook):
        yield ["headers", "body"], "without a webhook"
    if not action.release_webhook:
        yield ["release_body"], "without a release_webhook"
    if not action.cue:
        yield ["above", "below"], "without a cue"
    if action.expression in ("", ANY_FACE, ABSENT):
        yield ["min_score"], "without a label as `expression`"
    if not (action.turn or action.gesture in HEAD_GESTURES):
        yield ["min_angle"], "without a turn, a nod or a shake"
    if action.gesture:
        yield ["hold"], "on a gesture"
    if action.rule:
        yield ["hold", "cooldown"], "with `rule`: set it in that rule"


def _list_inactive_keys(settings: Settings) -> Iterator[tuple[str, list[str], str]]:
    """Yield (section, keys, condition) for each group of keys that another setting disables."""
    source, leds, mqtt = settings.camera.parsed_source, settings.leds, settings.mqtt
    if settings.detector.method != "haar":
        yield "detector", ["cascade"], 'unless detector.method is "haar"'
    if not source.is_live:
        keys = ["size", "fps"] if source.kind == "file" else ["size"]
        yield "camera", keys, f"on {source.name}, which is not a camera"
    if not source.is_live:
        yield "camera", ["frozen_after"], "except on a camera"
    if source.kind in ("picamera", "demo"):
        yield "camera", ["aspect"], f"on {source.name}, which has square pixels"
    if source.kind != "network":  # a plain URL may redirect to one with TLS
        yield "camera", ["verify_tls"], "except on a network camera"
    if leds.mode != "rgb":
        yield "leds", ["rgb", "common_anode", "colours"], 'unless leds.mode is "rgb"'
    if leds.mode != "each":
        yield "leds", ["pins"], 'unless leds.mode is "each"'
    if leds.mode == "off":
        yield "leds", ["status"], 'while leds.mode is "off"'
    if not mqtt.host:
        keys = ["port", "user", "password", "prefix", "tls", "ca", "certificate", "key"]
        yield "mqtt", keys, "without an mqtt.host"
    if not (mqtt.host and settings.home_assistant.discovery):
        yield "home_assistant", ["prefix"], "without an mqtt.host and home_assistant.discovery"
    if not settings.osc.host:
        yield "osc", ["port"], "without an osc.host"
    if not settings.web.password:
        yield "web", ["user"], "without a web.password"
