"""Checks that query the running daemon, which has exclusive access to the camera, pins and secrets."""

import time
from collections.abc import Iterator
from typing import Any

from emosense.appliance.control.client import DaemonClient
from emosense.appliance.diagnostics import CheckResult, host_checks
from emosense.appliance.service.health import ComponentStatus
from emosense.common.errors import EmosenseError
from emosense.firmware.capture.camera_source import CameraSource

CORE_COMPONENTS = ("camera", "leds", "broker", "web")
HOST_COMPONENTS = ("clock", "power")  # covered by `host_checks`
STARTUP_TIMEOUT_SECONDS = 20
POLL_INTERVAL_SECONDS = 0.2


def wait_for_startup(daemon: DaemonClient) -> Any:
    """Return /api/state once every core component has reported its status, or after the timeout."""
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while True:
        state = daemon.get("/api/state")
        has_started = state["status"] != "starting" and state["health"].keys() >= set(CORE_COMPONENTS)
        if has_started or time.monotonic() > deadline:
            return state
        time.sleep(POLL_INTERVAL_SECONDS)


def run_checks(state: Any) -> Iterator[CheckResult]:
    """Yield the results for `state`, the JSON of /api/state."""
    statuses = {component: ComponentStatus(**fields) for component, fields in state["health"].items()}
    source = CameraSource.parse(state["source"])
    if state["status"] == "paused":
        detail = f"{state['device']} is running, but paused"
        yield CheckResult("sensor", "warn", detail, "run `emosense resume`")
    else:
        detail = f"{state['device']} is running: {state['status']}, {state['live']['fps']:g} frames a second"
        yield CheckResult("sensor", "ok", detail)
    for component in CORE_COMPONENTS:
        status = statuses.pop(component, ComponentStatus.from_error(EmosenseError("it has not started")))
        yield CheckResult.from_status(component, status)
        if component == "camera":
            yield host_checks.check_csi_cable(source, is_camera_working=status.ok is not False)
    if "model" not in state["faults"]:
        yield CheckResult("model", "ok", f"{state['model']}, with {len(state['labels'])} labels")
    for component, status in statuses.items():
        if status.ok is False and component not in HOST_COMPONENTS:
            yield CheckResult.from_status(component, status)
    if state["hint"]:
        yield CheckResult("view", "warn", state["hint"], state["advice"])


def cycle_leds(daemon: DaemonClient) -> Iterator[str]:
    """Start the daemon's LED test, and yield each LED's name at the start of its second."""
    for name in daemon.post("/api/leds/test")["leds"]:
        yield name
        time.sleep(1)
