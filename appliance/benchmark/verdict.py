"""Decides from the benchmark's results whether the machine keeps up with a camera."""

from collections.abc import Sequence

from msgspec import Struct

from emosense.appliance.benchmark.realtime import FRAME_SIZE, RealtimeResult
from emosense.appliance.benchmark.scenes import FPS
from emosense.appliance.benchmark.throughput import ThroughputResult

# A daemon that drops frames still measures a little under a whole core.
MAX_CORE_FRACTION = 0.9


class Verdict(Struct):
    """The field names are public JSON keys."""

    keeps_up: bool
    core_fraction: float  # of one CPU core, for FPS frames a second at FRAME_SIZE
    headroom: float  # 1 / core_fraction
    is_whole_daemon: bool  # False if only the pipeline was timed


def compute_verdict(
    realtime_results: Sequence[RealtimeResult], throughput_results: Sequence[ThroughputResult]
) -> Verdict:
    """Use the daemon's slowest scene, or without `realtime_results` the pipeline's mean for one face."""
    one_face_key = "video, one face", "{}x{}".format(*FRAME_SIZE)
    frame_ms = max(
        [result.ms for result in realtime_results]
        or [
            result.ms["total"].mean
            for result in throughput_results
            if (result.scene, result.size) == one_face_key
        ]
    )
    core_fraction = max(round(frame_ms * FPS / 1e3, 4), 1e-4)
    return Verdict(
        core_fraction <= MAX_CORE_FRACTION, core_fraction, round(1 / core_fraction, 1), bool(realtime_results)
    )
