"""The ignore zones drawn in the web UI. They protect privacy, so the file has a backup copy."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

import msgspec

from emosense.appliance.config.pipeline_settings import Zone
from emosense.appliance.storage.health import StorageHealth
from emosense.appliance.storage.json_file import load_json_or_report, remove_quarantined_files
from emosense.common import files
from emosense.common.errors import UsageError
from emosense.media.orientation import Orientation

MAX_ZONES = 100
Zones = Annotated[tuple[Zone, ...], msgspec.Meta(max_length=MAX_ZONES)]
CORRUPTION_REMEDY = (
    "check the ignore zones on the page and draw them again, or delete that file; then resume if it is paused"
)


class ZonesFile(msgspec.Struct):
    format: Literal[1, 2]
    zones: Zones
    # The orientation of the image on which the zones were drawn. Format 1 implies the configured one.
    rotation: Literal[0, 90, 180, 270] = 0
    mirror: bool = False


class DrawnZones(NamedTuple):
    zones: tuple[Zone, ...]
    orientation: Orientation  # of the image on which they were drawn

    @classmethod
    def from_values(cls, zones: Sequence[Sequence[float]], orientation: Orientation) -> Self:
        """Validate `zones`. Raises UsageError."""
        try:
            return cls(msgspec.convert(zones, Zones), orientation)
        except msgspec.ValidationError as error:
            expected = f"up to {MAX_ZONES} of [x, y, width, height], each from 0 to 1"
            raise UsageError(f"zones must be {expected}: {error}") from None

    def transform_to(self, orientation: Orientation) -> tuple[Zone, ...]:
        """Return the zones that cover the same part of the scene in an image with `orientation`."""
        return tuple(self.orientation.transform_region(zone, orientation) for zone in self.zones)


class ZoneStore:
    def __init__(self, state_directory: Path, health: StorageHealth, orientation: Orientation) -> None:
        """Load the zones. `orientation` is the configured one, which applies to a format 1 file."""
        self._health = health
        self._path, self._backup_path = state_directory / "zones.json", state_directory / "zones.spare.json"
        self._is_redrawn = False  # since the last successful flush
        saved = load_json_or_report(self._path, ZonesFile, health)
        # A missing file without a quarantined copy never existed, or was deleted by the user.
        is_unusable = saved is None and (
            files.may_exist(self._path) or bool(files.list_quarantined_files(self._path))
        )
        if is_unusable:
            saved = load_json_or_report(self._backup_path, ZonesFile, health)
        is_format_1 = bool(saved and saved.format == 1)
        if saved and not is_format_1:
            orientation = Orientation(saved.rotation, saved.mirror)
        self.drawn_zones = DrawnZones(saved.zones if saved else (), orientation)
        self.are_zones_lost = is_unusable and saved is None
        if is_unusable:  # rewrite a quarantined file, but do not overwrite one that had a read error
            self._is_dirty = not files.may_exist(self._path)
        else:
            needs_rewrite = is_format_1 or not files.may_exist(self._backup_path)
            self._is_dirty = bool(self.drawn_zones.zones) and needs_rewrite
        self._check_corruption()

    def set_zones(self, drawn_zones: DrawnZones) -> None:
        """Replace the zones. The next successful `flush` also deletes the quarantined files."""
        self.drawn_zones = drawn_zones
        self._is_dirty = self._is_redrawn = True

    def flush(self) -> None:
        """Write both files if they are out of date. Raises StorageError; it can be retried."""
        if not self._is_dirty:
            return
        zones, (rotation, mirror) = self.drawn_zones
        contents = msgspec.json.encode({"format": 2, "zones": zones, "rotation": rotation, "mirror": mirror})
        for path in (self._path, self._backup_path):
            files.write_atomically(path, contents, files.PRIVATE_FILE_MODE)
            self._health.report_ok(path)
        if self._is_redrawn:
            remove_quarantined_files(self._path)
        self._is_dirty = self._is_redrawn = False
        self._check_corruption()

    def _check_corruption(self) -> None:
        self._health.check_corruption(self._path, "zones may be missing", CORRUPTION_REMEDY)
