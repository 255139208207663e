"""Saves the pause state and the zones, which stay applied even if saving fails."""

from emosense.appliance.storage.health import StorageHealth
from emosense.appliance.storage.pause_store import PauseState, PauseStore
from emosense.appliance.storage.zone_store import DrawnZones, ZoneStore
from emosense.common.errors import StorageError


class ControlStore:
    def __init__(self, pause_store: PauseStore, zone_store: ZoneStore, health: StorageHealth) -> None:
        self._pause_store, self._zone_store, self._health = pause_store, zone_store, health

    def set_pause_state(self, state: PauseState) -> None:
        self._pause_store.state = state

    def set_zones(self, drawn_zones: DrawnZones) -> None:
        self._zone_store.set_zones(drawn_zones)

    def flush(self) -> None:
        """Write the unsaved changes. On failure, report a fault and raise StorageError; it can be retried."""
        try:
            self._pause_store.flush()
            self._zone_store.flush()
        except StorageError as error:
            self._health.report_fault(self, error)
            raise StorageError(f"the change is applied, but may not survive a restart: {error}") from None
        self._health.report_ok(self)
