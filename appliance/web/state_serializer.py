"""Builds the JSON of /api/state from a snapshot, the latest frame and recent performance samples."""

import time
from collections import deque
from importlib.metadata import version
from typing import Any, NamedTuple

from msgspec.structs import asdict

from emosense.appliance.pipeline.public_types import FaceRecord
from emosense.appliance.pipeline.results import FaceResult, FrameResult
from emosense.appliance.service.camera_hints import CameraHint
from emosense.appliance.service.event_bus import EventBus
from emosense.appliance.service.health import ComponentStatus
from emosense.appliance.service.outbox import Outbox
from emosense.appliance.service.snapshot import Snapshot, SnapshotGetter
from emosense.appliance.service.totals import Totals
from emosense.firmware import board

USAGE_WINDOW_SECONDS = 5
LATENCY_WINDOW_FRAMES = 75


# A frame's width, height and faces. The pixels are not retained.
type FrameSummary = tuple[int, int, list[FaceResult]]


class UsageSample(NamedTuple):
    timestamp: float  # monotonic
    frame_count: int
    cpu_seconds: float  # of the daemon and its capture process


class StateSerializer:
    def __init__(self, get_snapshot: SnapshotGetter, bus: EventBus, outbox: Outbox, totals: Totals) -> None:
        self._get_snapshot = get_snapshot
        self._outbox = outbox
        self._totals = totals
        self._version = version("emosense")
        self._latest_frame: FrameSummary | None = None
        self._latencies_seconds: deque[float] = deque(maxlen=LATENCY_WINDOW_FRAMES)
        self._usage_samples: deque[UsageSample] = deque()
        self._camera_status: ComponentStatus | None = None
        self._child_pids: list[str] = []
        self._temperature_celsius: float | None = None
        self.sample_usage()
        bus.subscribe_frames(self._handle_frame)

    def sample_usage(self) -> None:
        """Record the frame count, CPU time and temperature. Call at least every USAGE_WINDOW_SECONDS."""
        snapshot = self._get_snapshot()
        camera_status = snapshot.health.get("camera")
        # A new status object means that the camera was reopened, which starts a new capture process.
        if camera_status and camera_status.ok and camera_status is not self._camera_status:
            self._camera_status, self._child_pids = camera_status, board.list_child_pids()
        samples = self._usage_samples
        samples.append(sample := self._measure_usage(snapshot))
        while len(samples) > 2 and sample.timestamp - samples[1].timestamp >= USAGE_WINDOW_SECONDS:
            samples.popleft()
        self._temperature_celsius = board.read_cpu_temperature()

    def serialize_state_with_frame(self) -> dict[str, Any]:
        """Return the body of /api/state, from a single current snapshot."""
        snapshot = self._get_snapshot()
        return self.serialize_state(snapshot) | {"frame": self.serialize_frame(snapshot)}

    def serialize_frame(self, snapshot: Snapshot) -> dict[str, Any] | None:
        """Return the latest frame's size and faces, or None unless the status is `ok`."""
        frame = self._latest_frame
        if frame is None or snapshot.state.status != "ok":
            return None
        width, height, faces = frame
        return {"width": width, "height": height, "faces": [FaceRecord.from_result(face) for face in faces]}

    def serialize_state(self, snapshot: Snapshot) -> dict[str, Any]:
        """Return the body of /api/state without its `frame` key."""
        settings = snapshot.settings
        camera_hint = snapshot.camera_hint if snapshot.state.status == "ok" else CameraHint()
        return {
            **asdict(snapshot.state),
            **asdict(camera_hint),
            "device": settings.device.id,
            "name": settings.device.name,
            "boot": snapshot.boot_id,
            "version": self._version,
            "source": settings.camera.parsed_source.name,
            "model": snapshot.model.name,
            "labels": snapshot.model.labels,
            "health": {component: status._asdict() for component, status in snapshot.health.items()},
            "outbox": {"waiting": len(self._outbox), "dropped": self._outbox.dropped_count},
            "live": self._serialize_performance(snapshot),
            "temperature": self._temperature_celsius,
            "crop": settings.camera.crop_region,
            "zones": snapshot.zones,
            "fixed_zones": snapshot.fixed_zones,
            "preview": settings.web.preview,
            "watched": snapshot.is_preview_open,
            "settings_revision": snapshot.config.revision,
            "totals": {"days": settings.history.days, "kept": self._totals.is_persisted},
        }

    def _serialize_performance(self, snapshot: Snapshot) -> dict[str, float | None]:
        """Return the frame rate, the CPU usage as a fraction of one core, and the median latency."""
        is_active = snapshot.state.status == "ok"
        oldest, current = self._usage_samples[0], self._measure_usage(snapshot)
        window_seconds = max(current.timestamp - oldest.timestamp, 1)
        latencies = sorted(self._latencies_seconds.copy())  # copied, since the frame loop appends to it
        return {
            "fps": round((current.frame_count - oldest.frame_count) / window_seconds, 1) if is_active else 0,
            "cpu": round(max(current.cpu_seconds - oldest.cpu_seconds, 0) / window_seconds, 3),
            "delay_ms": round(latencies[len(latencies) // 2] * 1000, 2) if is_active and latencies else None,
        }

    def _measure_usage(self, snapshot: Snapshot) -> UsageSample:
        cpu_seconds = board.read_total_cpu_seconds(self._child_pids)
        return UsageSample(time.monotonic(), snapshot.frame_count, cpu_seconds)

    def _handle_frame(self, result: FrameResult, captured_at: float) -> None:
        self._latencies_seconds.append(time.monotonic() - captured_at)
        self._latest_frame = result.image.width, result.image.height, result.faces
