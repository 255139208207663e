"""The immutable view of the service that other threads read, and its publisher."""

from collections import Counter
from collections.abc import Callable, Mapping
from math import inf
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from emosense.appliance.config import Settings
from emosense.appliance.config.pipeline_settings import Zone
from emosense.appliance.service.camera_hints import CameraHint
from emosense.appliance.service.health import ComponentStatus, get_faults
from emosense.appliance.service.rules.status import RuleStatus
from emosense.appliance.service.settings_snapshot import SettingsSnapshot
from emosense.appliance.service.state import State
from emosense.appliance.service.status_log import StatusLog, StatusLogEntry
from emosense.appliance.storage.pause_store import PauseState
from emosense.models.classification.base import ExpressionModel


class Snapshot(Struct, frozen=True):
    """Successive snapshots share the fields that did not change, so no container in one may be mutated."""

    boot_id: str
    config: SettingsSnapshot
    model: ExpressionModel
    pause: PauseState
    state: State
    calibration: dict[str, Any] = {}  # the JSON of /api/teach
    frame_count: int = 0
    health: Mapping[str, ComponentStatus] = {}  # by component
    fault_counts: Counter[str] = field(default_factory=Counter)  # by component
    zones: tuple[Zone, ...] = ()  # the ignore zones drawn at run time
    fixed_zones: tuple[Zone, ...] = ()  # those of `detector.ignore`
    demo_fallback_cause: str | None = None  # set while the demo plays because no camera was found
    is_preview_open: bool = False
    led_test_started_at: float = -inf  # monotonic
    status_log: tuple[StatusLogEntry, ...] = ()
    camera_hint: CameraHint = CameraHint()
    face_seconds: Mapping[str, float] = {}  # by label, since start-up
    rules: Mapping[str, RuleStatus] = {}  # the named rules
    rule_levels: Mapping[str, float | None] = {}  # by name, after `RuleEngine.request_levels`

    @property
    def settings(self) -> Settings:
        return self.config.settings


type SnapshotGetter = Callable[[], Snapshot]


class SnapshotPublisher:
    """Holds the current snapshot. Any thread may call `get_snapshot`; the rest is frame loop only."""

    def __init__(self, snapshot: Snapshot, notify_listeners: Callable[[], None]) -> None:
        self._snapshot, self._notify_listeners = snapshot, notify_listeners
        self._status_log = StatusLog()

    def get_snapshot(self) -> Snapshot:
        return self._snapshot

    def update_fields(self, **fields: Any) -> None:
        """Atomically replace `fields` of the snapshot, without notifying the change listeners."""
        self._snapshot = replace(self._snapshot, **fields)

    def publish_change(self, **fields: Any) -> None:
        """Atomically replace `fields` of the snapshot, and notify the change listeners."""
        self._status_log.handle_state(fields.get("state", self._snapshot.state))
        self.update_fields(status_log=self._status_log.entries, **fields)
        self._notify_listeners()

    def publish_health(self, statuses: Mapping[str, ComponentStatus], fault_counts: Counter[str]) -> None:
        self._status_log.handle_health(statuses)
        state = replace(self._snapshot.state, faults=get_faults(statuses))
        self.publish_change(state=state, health=statuses, fault_counts=fault_counts)
