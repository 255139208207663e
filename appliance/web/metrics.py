"""The Prometheus metrics of /metrics. Their names, labels and buckets are public."""

import time
from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version
from typing import TYPE_CHECKING, get_args

from emosense.appliance.pipeline.results import FrameResult, Timing
from emosense.appliance.service.event_bus import EventBus
from emosense.appliance.service.outbox import Outbox
from emosense.appliance.service.snapshot import SnapshotGetter
from emosense.appliance.service.state import Status
from emosense.appliance.storage.event import Event
from emosense.appliance.web.timing_histograms import TimingHistograms
from emosense.firmware import board
from emosense.models.classification.labels import ABSENT, UNSURE

if TYPE_CHECKING:
    from prometheus_client import Metric

STAGES = Timing._fields
MAIN_COMPONENTS = ("camera", "broker", "leds", "storage")  # their fault counters exist from startup


class Metrics:
    """Accumulates the event and timing metrics from the bus, and reads the others from a snapshot.

    prometheus_client is imported at the first scrape, because most sensors never have one.
    """

    def __init__(self, get_snapshot: SnapshotGetter, bus: EventBus, outbox: Outbox) -> None:
        self._get_snapshot = get_snapshot
        self._outbox = outbox
        self._version = version("emosense")
        self._event_counts: Counter[str] = Counter()  # by label
        self._histograms = TimingHistograms(len(STAGES) + 1)  # the last is the latency
        bus.subscribe_events(self._handle_event)
        bus.subscribe_frames(self._handle_frame)

    def encode_exposition(self) -> bytes:
        """Return all metrics in the Prometheus text format."""
        from prometheus_client import PROCESS_COLLECTOR, generate_latest

        return generate_latest(self) + generate_latest(PROCESS_COLLECTOR)

    def collect(self) -> Iterator["Metric"]:
        yield from self._collect_accumulated()
        yield from self._collect_snapshot()

    def _collect_accumulated(self) -> Iterator["Metric"]:
        from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily

        # Export each label's counter at 0, or PromQL's increase() misses its first increment.
        counts = dict.fromkeys((*self._get_snapshot().model.labels, UNSURE, ABSENT), 0) | self._event_counts
        event_counter = CounterMetricFamily("emosense_events", "Events raised.", labels=["label"])
        for label, count in counts.items():
            event_counter.add_metric([label], count)
        yield event_counter

        *stage_values, (latency_buckets, latency_sum) = self._histograms.read_histograms()
        stage_histogram = HistogramMetricFamily(
            "emosense_stage_seconds", "Work on a frame.", labels=["stage"]
        )
        for stage, (buckets, total) in zip(STAGES, stage_values, strict=True):
            stage_histogram.add_metric([stage], buckets, total)
        yield stage_histogram
        yield HistogramMetricFamily(
            "emosense_delay_seconds", "From capture to a frame's events.", latency_buckets, latency_sum
        )

    def _collect_snapshot(self) -> Iterator["Metric"]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily

        snapshot, outbox = self._get_snapshot(), self._outbox
        state, model = snapshot.state, snapshot.model
        info_labels = {"device": snapshot.settings.device.id, "version": self._version, "model": model.name}
        yield InfoMetricFamily("emosense", "Which sensor this is.", info_labels)
        yield CounterMetricFamily("emosense_frames", "Frames read.", snapshot.frame_count)
        yield CounterMetricFamily("emosense_events_dropped", "Lost to a full outbox.", outbox.dropped_count)
        yield GaugeMetricFamily("emosense_events_waiting", "Not yet at the broker.", len(outbox))
        if state.faces is not None and snapshot.demo_fallback_cause is None:
            yield GaugeMetricFamily("emosense_faces", "Faces in view.", state.faces)
        if (celsius := board.read_cpu_temperature()) is not None:
            yield GaugeMetricFamily("emosense_temperature_celsius", "The processor's temperature.", celsius)

        duration_counter = CounterMetricFamily(
            "emosense_face_seconds", "Time that faces showed a label.", labels=["label"]
        )
        seconds_by_label = {**dict.fromkeys((*model.labels, UNSURE), 0.0), **snapshot.face_seconds}
        for label, duration_seconds in seconds_by_label.items():
            duration_counter.add_metric([label], duration_seconds)
        yield duration_counter

        status_gauge = GaugeMetricFamily("emosense_status", "1 for the present status.", labels=["status"])
        for status in get_args(Status):
            status_gauge.add_metric([status], state.status == status)
        yield status_gauge

        health_gauge = GaugeMetricFamily(
            "emosense_healthy", "1 if a part works, 0 in a fault.", labels=["part"]
        )
        for component, component_status in snapshot.health.items():
            if component_status.ok is not None:
                health_gauge.add_metric([component], component_status.ok)
        yield health_gauge

        fault_counter = CounterMetricFamily("emosense_faults", "Faults of a part.", labels=["part"])
        for component in dict.fromkeys((*MAIN_COMPONENTS, *snapshot.health)):
            fault_counter.add_metric([component], snapshot.fault_counts[component])
        yield fault_counter

    def _handle_event(self, event: Event) -> None:
        self._event_counts[event.emotion] += 1

    def _handle_frame(self, result: FrameResult, captured_at: float) -> None:
        self._histograms.add_row((*result.timing_ms, (time.monotonic() - captured_at) * 1000))
