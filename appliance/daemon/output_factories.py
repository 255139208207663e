"""Constructs each output from the parts of the service that it uses.

The imports are local because each factory runs on its output's thread: the first frame does not wait for
them, and an output that is not configured is never loaded.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from emosense.appliance.config.outputs import Action
from emosense.appliance.daemon.assembly import Service
from emosense.appliance.daemon.button import PauseButton
from emosense.appliance.daemon.maintenance import MAINTENANCE_COMPONENT, Maintenance
from emosense.appliance.daemon.supervisor import Output
from emosense.appliance.storage.health import StorageHealth
from emosense.appliance.storage.release_store import ReleaseMarker

STOP_TIMEOUT_SECONDS = 2.5
RELEASE_STOP_TIMEOUT_SECONDS = 15.0  # below the unit's TimeoutStopSec


class OutputFactory(NamedTuple):
    build_output: Callable[[], Output]
    stop_timeout_seconds: float = STOP_TIMEOUT_SECONDS


def get_output_factories(service: Service) -> dict[str, OutputFactory]:
    """Return the factory of each configured output, by its component name in the health report."""
    settings = service.get_snapshot().settings
    factories = {
        "leds": OutputFactory(partial(build_led_output, service)),
        "broker": OutputFactory(partial(build_mqtt_publisher, service)),
        "web": OutputFactory(partial(build_web_server, service)),
        MAINTENANCE_COMPONENT: OutputFactory(partial(build_maintenance, service)),
    }
    if settings.osc.host:
        factories["osc"] = OutputFactory(partial(build_osc_sender, service))
    if pin := settings.button.pin:
        toggle_paused = service.pause_control.toggle_paused
        factories["button"] = OutputFactory(partial(PauseButton, pin, toggle_paused, service.health))
    for number, rule in enumerate(settings.actions, 1):
        component = f"action {number}"
        factories[component] = OutputFactory(
            partial(build_action_runner, service, rule, component),
            RELEASE_STOP_TIMEOUT_SECONDS if rule.has_release else STOP_TIMEOUT_SECONDS,
        )
    return factories


def build_led_output(service: Service) -> Output:
    from emosense.appliance.outputs.leds import LedOutput

    return LedOutput(get_snapshot=service.get_snapshot, bus=service.bus, health=service.health)


def build_mqtt_publisher(service: Service) -> Output:
    from emosense.appliance.outputs.mqtt.publisher import MqttPublisher

    return MqttPublisher(
        get_snapshot=service.get_snapshot,
        bus=service.bus,
        health=service.health,
        outbox=service.outbox,
        pause_control=service.pause_control,
        settings_manager=service.settings_manager,
        broker_sync_done=service.broker_sync_done,
    )


def build_osc_sender(service: Service) -> Output:
    from emosense.appliance.outputs.osc.sender import OscSender

    return OscSender(
        get_snapshot=service.get_snapshot,
        bus=service.bus,
        health=service.health,
        prediction_rate=service.prediction_rate,
    )


def build_web_server(service: Service) -> Output:
    from emosense.appliance.web.server import WebServer

    return WebServer(
        get_snapshot=service.get_snapshot,
        bus=service.bus,
        health=service.health,
        outbox=service.outbox,
        pause_control=service.pause_control,
        zone_control=service.zone_control,
        indicators=service.indicators,
        prediction_rate=service.prediction_rate,
        settings_manager=service.settings_manager,
        calibration=service.calibration,
        history=service.history,
        totals=service.totals,
        rule_engine=service.rule_engine,
        rule_manager=service.rule_manager,
    )


def build_action_runner(service: Service, rule: Action, component: str) -> Output:
    from emosense.appliance.outputs.actions.runner import ActionRunner

    return ActionRunner(
        action=rule,
        component=component,
        get_snapshot=service.get_snapshot,
        bus=service.bus,
        health=service.health,
        rule_engine=service.rule_engine,
        marker=ReleaseMarker(service.state_directory, rule, StorageHealth(service.health)),
    )


def build_maintenance(service: Service) -> Output:
    return Maintenance(
        get_snapshot=service.get_snapshot,
        health=service.health,
        outbox=service.outbox,
        store_flusher=service.store_flusher,
        flush_totals_if_due=service.totals.flush_if_due,
        check_recording_timeout=service.calibration.check_timeout,
    )
