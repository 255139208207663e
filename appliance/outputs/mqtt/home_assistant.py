"""Home Assistant's MQTT device discovery: a single message that describes every entity."""

import json
import re
import zlib
from collections.abc import Container, Sequence
from importlib.metadata import version
from typing import Any, get_args

from emosense.appliance.config import Settings
from emosense.appliance.config.runtime_overrides import get_editable_schemas
from emosense.appliance.outputs.mqtt.rule_topics import build_rule_entities
from emosense.appliance.service.state import Status
from emosense.firmware import board
from emosense.models.classification.labels import ABSENT, UNSURE
from emosense.models.classification.prediction import CUES, EVENT_GESTURES, EYES_CLOSED, HeadPose

Entity = dict[str, Any]
Entities = dict[str, Entity]  # by key, which is part of the entity's `unique_id`
STATUSES = list(get_args(Status))
# The settings that are exposed as entities, with the options that their JSON Schema does not provide.
SETTING_ENTITIES: Entities = {
    "camera.rotation": {"platform": "select", "icon": "mdi:rotate-right"},
    "camera.mirror": {"platform": "switch", "payload_on": "true", "payload_off": "false"},
    "detector.min_face": {"platform": "number", "mode": "box", "unit_of_measurement": "px"},
    "tracking.hold": {"platform": "number", "mode": "box", "step": 0.05, "unit_of_measurement": "s"},
}


def get_config_topic(settings: Settings) -> str:
    return f"{settings.home_assistant.prefix}/device/{settings.device.id}/config"


def build_discovery_payload(
    settings: Settings,
    labels: Sequence[str],
    base_topic: str,
    locked_keys: Container[str],
    rule_names: Sequence[str] = (),
) -> dict[str, Any]:
    """Return the message for a model with `labels`. The settings in `locked_keys` get no entity."""
    identifier, software_version = f"emosense_{settings.device.id}", version("emosense")
    entities = (
        _build_expression_entities(labels) | _build_attribute_entities() | _build_measurement_entities()
    )
    # None makes an entity unknown, so a pause or a camera fault is never reported as an empty scene, and the
    # demo fallback (status `ok` with a `cause`) triggers no automation.
    is_observing = "value_json.status == 'ok' and not value_json.cause"
    for entity in entities.values():
        entity["value_template"] = f"({entity['value_template']}) if {is_observing} else None"
    entities |= _build_control_entities(labels, base_topic)
    entities |= build_rule_entities(rule_names, base_topic)
    entities |= _build_setting_entities(base_topic, locked_keys)
    entities |= _build_diagnostic_entities(base_topic)
    for key, entity in entities.items():
        unique_id = f"{identifier}_{key}"
        object_id = re.sub("[^a-z0-9]+", "_", unique_id.lower())
        entity |= {"unique_id": unique_id, "default_entity_id": f"{entity['platform']}.{object_id}"}
        entity.setdefault("state_topic", f"{base_topic}/state")
        if "value_template" in entity:
            entity["value_template"] = f"{{{{ {entity['value_template']} }}}}"
    return {
        "device": {
            "identifiers": [identifier],
            "name": settings.device.display_name,
            "sw_version": software_version,
            "manufacturer": "emosense",
            "model": board.read_model_name() or "Expression sensor",
        },
        "origin": {"name": "emosense", "sw_version": software_version},
        "availability_topic": f"{base_topic}/availability",
        "components": entities,
    }


def _make_entity(platform: str, name: str, template: str, **options: Any) -> Entity:
    """`template` is a Jinja expression without braces; `build_discovery_payload` adds them."""
    return {"platform": platform, "name": name, "value_template": template, **options}


def _format_on_off(condition: str) -> str:
    return f"'ON' if {condition} else 'OFF'"


def _make_label_key(label: str) -> str:
    """Return a key that is valid in an entity id. A checksum keeps it unique if `label` needs escaping."""
    if re.fullmatch("[a-z0-9]+", label):
        return f"anyone_{label}"
    return "_".join(["anyone", *re.findall("[a-z0-9]+", label.lower()), f"{zlib.crc32(label.encode()):08x}"])


def _build_expression_entities(labels: Sequence[str]) -> Entities:
    percent = "(value_json.confidence * 100) | round if value_json.confidence is not none else None"
    entities = {
        "expression": _make_entity(
            "sensor",
            "Expression",
            "value_json.emotion",
            device_class="enum",
            options=[*labels, UNSURE, ABSENT],
            icon="mdi:emoticon-outline",
        ),
        "confidence": _make_entity(
            "sensor", "Confidence", percent, unit_of_measurement="%", icon="mdi:gauge"
        ),
        "faces": _make_entity(
            "sensor", "Faces", "value_json.faces", state_class="measurement", icon="mdi:account"
        ),
        "occupancy": _make_entity(
            "binary_sensor", "Occupancy", _format_on_off("value_json.faces"), device_class="occupancy"
        ),
    }
    for label in labels:
        template = _format_on_off(f"{json.dumps(label, ensure_ascii=False)} in value_json.showing")
        entities[_make_label_key(label)] = _make_entity("binary_sensor", f"Anyone {label}", template)
    return entities


def _build_attribute_entities() -> Entities:
    """Return the entities for the primary face's cues and head pose.

    The binary sensors are off if there is no face, and unknown if the model provides no cues. Those of the
    eyes are also unknown for a face that is too small.
    """

    def make_binary_sensor(name: str, condition: str, nullable_cue: str | None = None) -> Entity:
        is_known = "value_json.faces == 0 or value_json.cues is not none"
        if nullable_cue:
            is_known += f" and value_json.cues.get('{nullable_cue}') is not none"
        return _make_entity("binary_sensor", name, f"({_format_on_off(condition)}) if {is_known} else None")

    entities = {
        "facing": make_binary_sensor("Facing", "value_json.facing"),
        "speaking": make_binary_sensor("Speaking", "value_json.get('speaking')"),
    }
    for cue in CUES:
        name = cue.replace("_", " ").capitalize()
        nullable_cue = cue if cue in CUES[EYES_CLOSED:] else None
        entities[cue] = make_binary_sensor(name, f"'{cue}' in (value_json.active_cues or [])", nullable_cue)
    for angle in HeadPose._fields:
        template = f"value_json.pose.{angle} if value_json.pose else None"
        # Disabled by default: an angle changes continuously, and would fill the recorder's database.
        entities[angle] = _make_entity(
            "sensor", f"Head {angle}", template, unit_of_measurement="°", enabled_by_default=False
        )
    return entities


def _build_measurement_entities() -> Entities:
    """Return the primary face's numeric sensors. Each is rounded, so that jitter is not recorded."""

    def make_sensor(name: str, field: str, decimals: int, **options: Any) -> Entity:
        # `get` accepts the retained state of an earlier release, which lacks `field`.
        template = (
            f"value_json.{field} | round({decimals}) if value_json.get('{field}') is not none else None"
        )
        return _make_entity("sensor", name, template, suggested_display_precision=decimals, **options)

    duration_options = {"device_class": "duration", "unit_of_measurement": "s"}
    return {
        "distance": make_sensor(
            "Distance", "distance_m", 1, device_class="distance", unit_of_measurement="m"
        ),
        "present_time": make_sensor("Present time", "present_seconds", 0, **duration_options),
        "facing_time": make_sensor("Facing time", "facing_seconds", 0, **duration_options),
        "valence": make_sensor("Valence", "valence", 1, state_class="measurement"),
        "arousal": make_sensor("Arousal", "arousal", 1, state_class="measurement"),
    }


def _build_control_entities(labels: Sequence[str], base_topic: str) -> Entities:
    pause_template = _format_on_off("value_json.status == 'paused'")
    return {
        "change": {
            "platform": "event",
            "name": "Change",
            "state_topic": f"{base_topic}/trigger",
            "event_types": [*labels, UNSURE, ABSENT],
        },
        "gesture": _make_entity(
            "event",
            "Gesture",
            "dict(value_json, event_type=value_json.gesture) | tojson",
            state_topic=f"{base_topic}/gesture",
            event_types=list(EVENT_GESTURES),
        ),
        "pause": _make_entity(
            "switch", "Pause", pause_template, command_topic=f"{base_topic}/pause/set", icon="mdi:camera-off"
        ),
    }


def _build_setting_entities(base_topic: str, locked_keys: Container[str]) -> Entities:
    entities = {}
    for key, entity in SETTING_ENTITIES.items():
        if key in locked_keys:
            continue
        section, _, name = key.partition(".")
        schema = get_editable_schemas()[key]
        entities[name] = {
            **entity,
            **({"min": schema["minimum"], "max": schema["maximum"]} if "minimum" in schema else {}),
            **({"options": list(map(str, schema["enum"]))} if "enum" in schema else {}),
            "name": schema["title"],
            "entity_category": "config",
            "state_topic": f"{base_topic}/settings",
            "value_template": f"value_json.{key} | tojson",
            "command_topic": f"{base_topic}/settings/set",
            "command_template": f'{{"{section}": {{"{name}": {{{{ value }}}} }} }}',
        }
    return entities


def _build_diagnostic_entities(base_topic: str) -> Entities:
    def make_metric_sensor(name: str, field: str, **options: str) -> Entity:
        topic = f"{base_topic}/diagnostics"
        return _make_entity("sensor", name, f"value_json.{field}", state_topic=topic, **options)

    entities = {
        "status": _make_entity(
            "sensor", "Status", "value_json.status", device_class="enum", options=STATUSES
        ),
        "problem": _make_entity(
            "binary_sensor",
            "Problem",
            _format_on_off("value_json.faults"),
            device_class="problem",
            json_attributes_topic=f"{base_topic}/state",
            json_attributes_template="{{ value_json.faults | tojson }}",
        ),
        "frame_rate": make_metric_sensor(
            "Frame rate", "fps", unit_of_measurement="fps", state_class="measurement"
        ),
        "temperature": make_metric_sensor(
            "Temperature", "temperature", unit_of_measurement="°C", device_class="temperature"
        ),
        "dropped_events": make_metric_sensor("Dropped events", "dropped", state_class="total_increasing"),
    }
    return {key: entity | {"entity_category": "diagnostic"} for key, entity in entities.items()}
