"""Recent pauses and faults, which the web UI lists among the events. In memory only."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct, field

from emosense.appliance.service.events import format_current_time
from emosense.appliance.service.health import ComponentStatus
from emosense.appliance.service.state import State

MAX_ENTRIES = 30
IGNORED_COMPONENTS = ("clock",)  # on an offline Pi this fault is permanent
EntryKind = Literal["paused", "resumed", "fault", "recovered"]


class StatusLogEntry(Struct, frozen=True):
    number: int
    time: str
    kind: EntryKind
    component: str | None = field(name="part", default=None)
    cause: str | None = None


class StatusLog:
    def __init__(self) -> None:
        self.entries: tuple[StatusLogEntry, ...] = ()
        self._is_paused = False
        self._previous_statuses: Mapping[str, ComponentStatus] = {}
        self._unrecovered_components: set[str] = set()

    def handle_state(self, state: State) -> None:
        """Append an entry for a pause or a resume."""
        if (is_paused := state.status == "paused") != self._is_paused:
            self._is_paused = is_paused
            self._append_entry("paused" if is_paused else "resumed")

    def handle_health(self, statuses: Mapping[str, ComponentStatus]) -> None:
        """Append an entry for each new fault and each recovery.

        A component that is restarting or disabled has no fault, but has not recovered until it is ok.
        """
        previous_statuses, self._previous_statuses = self._previous_statuses, statuses
        for component in sorted(statuses.keys() - IGNORED_COMPONENTS):
            status, previous = statuses[component], previous_statuses.get(component)
            if status.ok is False and not (previous and previous.ok is False):
                self._unrecovered_components.add(component)
                self._append_entry("fault", component, status.detail)
            elif status.ok and component in self._unrecovered_components:
                self._unrecovered_components.remove(component)
                self._append_entry("recovered", component)

    def _append_entry(self, kind: EntryKind, component: str | None = None, cause: str | None = None) -> None:
        number = self.entries[-1].number + 1 if self.entries else 1
        entry = StatusLogEntry(number, format_current_time(), kind, component, cause)
        self.entries = (*self.entries[1 - MAX_ENTRIES :], entry)
