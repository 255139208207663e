"""Constructs the stores and the service's components, and connects them."""

import logging
import threading
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from emosense.appliance.config.loader import ConfigLayers
from emosense.appliance.pipeline.pipeline import Pipeline
from emosense.appliance.service.calibration.coordinator import SessionCoordinator
from emosense.appliance.service.calibration.manager import CalibrationManager
from emosense.appliance.service.camera_hints import CameraHintDetector
from emosense.appliance.service.command_queue import CommandQueue
from emosense.appliance.service.controls import (
    IndicatorControl,
    PauseControl,
    PredictionRateControl,
    ZoneControl,
)
from emosense.appliance.service.event_bus import EventBus
from emosense.appliance.service.events import EventFactory
from emosense.appliance.service.health import HealthRegistry, HealthReporter
from emosense.appliance.service.history import HistoryReader
from emosense.appliance.service.outbox import Outbox, OutboxWriter
from emosense.appliance.service.pipeline_configurator import PipelineConfigurator
from emosense.appliance.service.rules.engine import RuleEngine
from emosense.appliance.service.rules.manager import RuleManager
from emosense.appliance.service.settings_manager import OverrideEditor, SettingsManager
from emosense.appliance.service.settings_snapshot import SettingsSnapshot
from emosense.appliance.service.snapshot import Snapshot, SnapshotGetter, SnapshotPublisher
from emosense.appliance.service.state import State
from emosense.appliance.service.state_manager import StateManager
from emosense.appliance.service.store_flusher import StoreFlusher
from emosense.appliance.service.totals import Totals, TotalsRecorder
from emosense.appliance.service.worker import Worker
from emosense.appliance.storage.calibration_store import CalibrationStore
from emosense.appliance.storage.control_store import ControlStore
from emosense.appliance.storage.health import StorageHealth
from emosense.appliance.storage.outbox_store import OutboxStore
from emosense.appliance.storage.override_store import OverrideStore
from emosense.appliance.storage.pause_store import PauseStore
from emosense.appliance.storage.permissions import restrict_state_files
from emosense.appliance.storage.release_store import remove_orphaned_markers
from emosense.appliance.storage.rule_store import RuleStore
from emosense.appliance.storage.totals_store import TotalsStore
from emosense.appliance.storage.zone_store import ZoneStore

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Service:
    """The interfaces that any thread may use. Each output is given only those that it needs."""

    state_directory: Path
    get_snapshot: SnapshotGetter
    bus: EventBus
    health: HealthReporter
    outbox: Outbox
    pause_control: PauseControl
    zone_control: ZoneControl
    indicators: IndicatorControl
    prediction_rate: PredictionRateControl
    rule_engine: RuleEngine
    rule_manager: RuleManager
    settings_manager: SettingsManager
    calibration: CalibrationManager
    history: HistoryReader
    totals: Totals
    store_flusher: StoreFlusher
    broker_sync_done: threading.Event  # set once the commands queued at the broker have been applied


@dataclass(frozen=True, kw_only=True)
class LoopComponents:
    """The objects that only the frame loop's thread may use."""

    commands: CommandQueue
    worker: Worker
    calibration_worker: Worker  # separate, so that a fit delays no other write
    pipeline: Pipeline
    state_manager: StateManager
    camera_hints: CameraHintDetector
    totals_recorder: TotalsRecorder
    health: HealthReporter  # applies each report at once, without a command

    def start_workers(self) -> None:
        self.worker.start()
        self.calibration_worker.start()


def build_service(layers: ConfigLayers, state_directory: Path) -> tuple[Service, LoopComponents]:
    """Load the saved state and connect the components. The caller starts the workers and runs commands."""
    commands = CommandQueue()
    worker, calibration_worker = Worker(commands), Worker(commands, "calibration worker")
    # Reports are queued, so none reaches the registry before `publisher` exists.
    registry = HealthRegistry(lambda statuses, counts: publisher.publish_health(statuses, counts))
    health = HealthReporter(lambda report: commands.post(registry.apply_report, report))
    bus = EventBus(commands, health)

    storage_health, calibration_health = StorageHealth(health), StorageHealth(health)  # one for each worker
    restrict_state_files(state_directory)
    editor = OverrideEditor(layers, OverrideStore(state_directory, storage_health))
    settings = editor.config.settings
    totals_store = TotalsStore(state_directory, storage_health)
    pause_store = PauseStore(state_directory)
    zone_store = ZoneStore(state_directory, storage_health, settings.camera.orientation)
    if zone_store.are_zones_lost:  # fail closed, rather than observe an area that the user has excluded
        pause_store.state = pause_store.state.with_paused(True)
    control_store = ControlStore(pause_store, zone_store, storage_health)
    outbox_store = OutboxStore(state_directory, storage_health)
    outbox = Outbox(*outbox_store.load())
    outbox.apply_settings(settings)
    calibration_store = CalibrationStore(settings.model.name, state_directory)
    for error in calibration_store.load_errors.values():
        log.error("%s", error)
    pipeline = Pipeline(settings, calibration_store.build_model())

    def flush_calibrations() -> None:
        calibration_store.flush(calibration_health)
        calibration_health.recheck_corruption()

    flush_calibrations()
    remove_orphaned_markers(state_directory, settings.actions)

    event_factory, pause = EventFactory(settings.device.id), pause_store.state
    state = State("starting", demo=settings.camera.parsed_source.kind == "demo")
    publisher: SnapshotPublisher = SnapshotPublisher(
        Snapshot(event_factory.boot_id, editor.config, pipeline.model, pause, state), bus.dispatch_change
    )
    get_snapshot = publisher.get_snapshot
    configurator = PipelineConfigurator(pipeline, publisher, zone_store.drawn_zones)
    prediction_rate = PredictionRateControl(pipeline, commands)
    coordinator = SessionCoordinator(calibration_store.catalog, pipeline, prediction_rate, publisher)
    totals_recorder = TotalsRecorder(totals_store, worker, settings.history.days)
    state_manager = StateManager(
        publisher, bus, event_factory, totals_recorder, coordinator.interrupt_recording
    )
    state_manager.set_pause_state(pause)
    camera_hints = CameraHintDetector(lambda: get_snapshot().settings, state_manager.set_camera_hint)
    bus.subscribe_events(outbox.add)
    bus.subscribe_frames(lambda result, _: coordinator.handle_frame(result))
    bus.subscribe_frames(lambda result, _: camera_hints.handle_frame(result, pipeline.ignore_zones))
    rule_store = RuleStore(state_directory, storage_health)
    rule_engine = RuleEngine(publisher, prediction_rate, commands)
    rule_engine.set_stored_rules(rule_store.rules)
    bus.subscribe_frames(rule_engine.handle_frame)
    bus.subscribe_changes(rule_engine.handle_change)

    def apply_config(config: SettingsSnapshot) -> None:
        totals_recorder.set_retention_days(config.settings.history.days)
        outbox.apply_settings(config.settings)
        configurator.apply_config(config)

    service = Service(
        state_directory=state_directory,
        get_snapshot=get_snapshot,
        bus=bus,
        health=health,
        outbox=outbox,
        pause_control=PauseControl(publisher, state_manager.set_pause_state, control_store, commands, worker),
        zone_control=ZoneControl(get_snapshot, configurator.apply_zones, control_store, commands, worker),
        indicators=IndicatorControl(publisher, commands),
        prediction_rate=prediction_rate,
        rule_engine=rule_engine,
        rule_manager=RuleManager(rule_store, rule_engine, get_snapshot, commands, worker),
        settings_manager=SettingsManager(editor, apply_config, get_snapshot, commands, worker),
        calibration=CalibrationManager(
            coordinator,
            lambda: get_snapshot().calibration,
            calibration_store,
            calibration_health,
            commands,
            calibration_worker,
        ),
        history=HistoryReader(state_manager.get_history, commands, lambda: get_snapshot().model.labels),
        totals=Totals(totals_recorder, totals_store, commands, worker),
        store_flusher=StoreFlusher(
            OutboxWriter(outbox, outbox_store),
            control_store,
            partial(calibration_worker.post, flush_calibrations),
            storage_health,
            worker,
        ),
        broker_sync_done=threading.Event(),
    )
    bus.subscribe_frames(service.settings_manager.handle_frame)
    if not settings.mqtt.host:
        service.broker_sync_done.set()
    return service, LoopComponents(
        commands=commands,
        worker=worker,
        calibration_worker=calibration_worker,
        pipeline=pipeline,
        state_manager=state_manager,
        camera_hints=camera_hints,
        totals_recorder=totals_recorder,
        health=HealthReporter(registry.apply_report),
    )


def stop_service(service: Service, loop: LoopComponents) -> None:
    """Save the unsaved state, stop the workers, and reject later commands. Call it on the loop's thread."""
    loop.commands.run_pending()
    loop.totals_recorder.request_flush()
    service.store_flusher.request_final_flush()
    loop.commands.run_during(loop.worker.stop)
    loop.commands.run_during(loop.calibration_worker.stop)
    loop.commands.run_pending()  # logs the faults of the final writes
    loop.commands.close()
