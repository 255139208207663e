"""Starts the service and its outputs, runs the frame loop until a signal arrives, and shuts down."""

import faulthandler
import logging
import os
import signal
from contextlib import suppress
from functools import partial

from emosense.appliance.config.loader import ConfigLayers, list_setting_variables
from emosense.appliance.config.unused_settings import find_unused_settings
from emosense.appliance.daemon.assembly import build_service, stop_service
from emosense.appliance.daemon.frame_loop import FrameLoop
from emosense.appliance.daemon.instance_lock import lock_state_directory
from emosense.appliance.daemon.output_factories import get_output_factories
from emosense.appliance.daemon.supervisor import Supervisor
from emosense.appliance.daemon.systemd import SystemdNotifier
from emosense.common.errors import StorageError
from emosense.common.files import get_state_directory, remove_temporary_files
from emosense.firmware import board

log = logging.getLogger(__name__)


class Daemon:
    def __init__(self, layers: ConfigLayers, *, demo_allowed: bool) -> None:
        """With `demo_allowed`, the demo plays while `camera.source = "auto"` finds no camera."""
        self._demo_allowed = demo_allowed
        self._is_stopping = self._is_ready = False
        self._status: tuple[str | None, ...] = ()  # the parts of the last STATUS message
        self._notifier = SystemdNotifier()
        for variable in list_setting_variables():  # they may hold passwords, which actions must not inherit
            del os.environ[variable]
        state_directory = get_state_directory()
        lock_state_directory(state_directory)
        with suppress(StorageError):  # the first save reports an unwritable directory
            remove_temporary_files(state_directory)
        self._service, self._loop = build_service(layers, state_directory)

    def run(self) -> None:
        faulthandler.enable()  # so that the watchdog's SIGABRT logs where the loop hung
        for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if signal_number == signal.SIGTERM or signal.getsignal(signal_number) != signal.SIG_IGN:
                signal.signal(signal_number, self._request_stop)
        board.limit_malloc_arenas()
        service, loop, snapshot = self._service, self._loop, self._service.get_snapshot()
        log.info("emosense %s starts, with the %s model", snapshot.settings.device.id, snapshot.model.name)
        for unused in find_unused_settings(snapshot.settings):
            log.warning("%s", unused.message)
        loop.start_workers()
        supervisor = Supervisor(service.health, partial(loop.commands.post, service.bus.dispatch_change))
        for component, factory in get_output_factories(service).items():
            supervisor.start(component, *factory)
        frame_loop = FrameLoop(
            loop, service.get_snapshot, self._should_continue, demo_allowed=self._demo_allowed
        )
        try:
            frame_loop.wait_for_broker_sync(service.broker_sync_done)
            frame_loop.run()
        finally:
            self._notifier.send_message("STOPPING=1")
            # An output may submit commands until it has stopped.
            loop.commands.run_during(supervisor.stop)
            stop_service(service, loop)

    def _request_stop(self, *_: object) -> None:
        self._is_stopping = True  # not an Event: a signal handler may interrupt the holder of its lock

    def _should_continue(self) -> bool:
        """Called on every iteration of the frame loop, so it also updates systemd."""
        self._notifier.ping_watchdog()
        snapshot = self._service.get_snapshot()
        state = snapshot.state
        if (status := (state.status, state.cause, "demo" if state.demo else None)) != self._status:
            self._status = status
            self._notifier.send_message(f"STATUS={' '.join(': '.join(filter(None, status)).splitlines())}")
        # Ready means that the CLI can connect. The camera or the broker may never become available.
        if not self._is_ready and "web" in snapshot.health:
            self._is_ready = True
            self._notifier.send_message("READY=1")
        return not self._is_stopping
