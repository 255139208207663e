"""Times the pipeline and the baselines on the same frames. The structs' field names are public JSON keys."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import batched
from time import perf_counter
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from emosense.appliance.benchmark.scenes import FPS, Clip
from emosense.appliance.pipeline.results import Timing
from emosense.firmware.capture.frame import Luma

# Prepares a frame (not timed), and returns the function to time, which returns the face count.
BaselineRunner = Callable[[Luma], Callable[[], int]]


class Baseline(NamedTuple):
    """A baseline keeps no state between frames, so a sample of them gives the same mean time as all."""

    prepare_frame: BaselineRunner
    stride: int = 1  # it runs on one batch in this many, and there on one frame in this many


# Time budgets per clip. Exceeding either ends the clip for all runners, so a slow board finishes in minutes.
MAX_PIPELINE_SECONDS, MAX_BASELINE_SECONDS = 1.0, 8.0


class Runner(NamedTuple):
    reset: Callable[[], None]
    warm_up: Callable[[Luma], object]  # processes a frame without changing the state of `process_frame`
    process_frame: Callable[[Luma, float], tuple[int, Timing]]  # (pixels, timestamp) -> (face count, timing)


class TimingStatistics(Struct):
    mean: float
    median: float
    p99: float


class BaselineResult(Struct):
    ms: TimingStatistics
    faces: float  # mean per frame
    times_slower: float  # the baseline's mean time divided by the pipeline's


class ThroughputResult(Struct):
    scene: str
    size: str
    frames: int
    faces: float  # mean per frame
    fps: float
    ms: dict[str, TimingStatistics]  # by stage
    peers: dict[str, BaselineResult]


def _compute_statistics(durations_ms: Iterable[float]) -> TimingStatistics:
    values = list(durations_ms)
    statistics = np.mean(values), *np.percentile(values, [50, 99])
    return TimingStatistics(*(round(float(statistic), 4) for statistic in statistics))


def run_benchmark(
    scene: str, clips: Iterable[Clip], runner: Runner, baselines: Mapping[str, Baseline]
) -> ThroughputResult | None:
    """Return the timings on `clips`, or None if they have no frames.

    `runner` and `baselines` are interleaved in batches of FPS frames. Before each batch, an untimed frame
    warms the caches.
    """
    samples: list[tuple[int, Timing]] = []
    baseline_samples = defaultdict(list)
    for clip in clips:
        runner.reset()
        pipeline_seconds, baseline_seconds = 0.0, dict.fromkeys(baselines, 0.0)
        for batch_index, batch in enumerate(batched(clip, FPS, strict=False)):
            first_frame = batch[0][1]
            size = "{1}x{0}".format(*first_frame.shape)
            runner.warm_up(first_frame)
            batch_samples = [runner.process_frame(pixels, timestamp) for timestamp, pixels in batch]
            samples += batch_samples
            pipeline_seconds += sum(timing.total for _, timing in batch_samples) / 1e3
            for name, (prepare_frame, stride) in baselines.items():
                if batch_index % stride:
                    continue
                prepare_frame(first_frame)()
                for _, pixels in batch[min(stride, len(batch)) // 2 :: stride]:
                    process_frame, start_time = prepare_frame(pixels), perf_counter()
                    face_count, elapsed_seconds = process_frame(), perf_counter() - start_time
                    baseline_samples[name].append((face_count, elapsed_seconds * 1e3))
                    baseline_seconds[name] += elapsed_seconds
            if (
                pipeline_seconds > MAX_PIPELINE_SECONDS
                or max(baseline_seconds.values(), default=0) > MAX_BASELINE_SECONDS
            ):
                break
    if not samples:
        return None
    face_counts, timings = zip(*samples, strict=True)
    stages = dict(zip(Timing._fields, map(_compute_statistics, zip(*timings, strict=True)), strict=True))
    mean_ms, mean_face_count = stages["total"].mean, round(sum(face_counts) / len(samples), 2)
    baseline_results = {name: _summarize_baseline(runs, mean_ms) for name, runs in baseline_samples.items()}
    fps = round(1e3 / mean_ms, 1)
    return ThroughputResult(scene, size, len(samples), mean_face_count, fps, stages, baseline_results)


def _summarize_baseline(samples: list[tuple[int, float]], pipeline_mean_ms: float) -> BaselineResult:
    face_counts, durations_ms = zip(*samples, strict=True)
    statistics = _compute_statistics(durations_ms)
    speedup = round(statistics.mean / pipeline_mean_ms, 1)
    return BaselineResult(statistics, round(sum(face_counts) / len(samples), 2), speedup)
