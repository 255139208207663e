"""Runs all benchmark cases, and collects their results with a description of the machine."""

import platform
import resource
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from time import perf_counter
from typing import Any

from msgspec import Struct

from emosense.appliance.benchmark import realtime, scenes
from emosense.appliance.benchmark.realtime import RealtimeResult, measure_realtime
from emosense.appliance.benchmark.throughput import Baseline, Runner, ThroughputResult, run_benchmark
from emosense.appliance.benchmark.verdict import Verdict, compute_verdict
from emosense.appliance.config import Settings
from emosense.appliance.pipeline.pipeline import Pipeline
from emosense.appliance.pipeline.results import FrameResult, Timing
from emosense.firmware import board
from emosense.firmware.capture.frame import Luma
from emosense.firmware.kernels import INSTRUCTION_SET, ImagePyramid
from emosense.models.detection.haar import HaarDetector

FRAME_SIZES = ((320, 240), (640, 480))


class BenchReport(Struct):
    """The field names are public JSON keys."""

    version: str
    board: str
    cpu: str
    vectors: str  # the kernels' instruction set
    temperature: float | None  # in degrees Celsius, after the run
    throttling: list[str] | None
    model: str
    detector: str
    memory_mib: float  # peak RSS after the pipeline's warm-up, before any baseline is loaded
    paced: list[RealtimeResult]
    rows: list[ThroughputResult]
    daemon: dict[str, Any] | None
    verdict: Verdict


def _summarize_result(result: FrameResult) -> tuple[int, Timing]:
    return len(result.faces), result.timing_ms


def _time_cascade(detector: HaarDetector, pixels: Luma) -> tuple[int, Timing]:
    start_time = perf_counter()
    face_count = len(detector.detect_boxes(ImagePyramid(pixels)))
    elapsed_ms = (perf_counter() - start_time) * 1e3
    return face_count, Timing(elapsed_ms, 0, 0, elapsed_ms)


def _run_throughput_cases(
    pipeline: Pipeline,
    baseline_directory: Path | None,
    video_paths: Sequence[Path],
    image_directory: Path | None,
) -> Iterator[ThroughputResult | None]:
    """Yield None for a case that has no frames."""
    baselines: dict[str, Baseline] = {}
    cascade_baselines: dict[str, Baseline] = {}
    if baseline_directory:
        from emosense.appliance.benchmark.baselines import create_baselines, create_cascade_baselines

        baselines, cascade_baselines = create_baselines(baseline_directory), create_cascade_baselines()
    video_runner = Runner(
        pipeline.reset,
        pipeline.process_image,
        lambda pixels, timestamp: _summarize_result(pipeline.process_frame(pixels, timestamp)),
    )
    image_runner = Runner(
        pipeline.reset,
        pipeline.process_image,
        lambda pixels, _: _summarize_result(pipeline.process_image(pixels)),
    )
    if image_directory:
        image_scene, load_images = "still files", partial(scenes.read_image_frames, image_directory)
    else:
        image_scene, load_images = "still, one face", partial(scenes.generate_scene, "one face")
    for size in FRAME_SIZES:
        for layout in scenes.LAYOUTS:
            clip = scenes.generate_scene(layout, *size)
            yield run_benchmark(f"video, {layout}", [clip], video_runner, baselines)
        clips = [scenes.read_video_frames(path, *size) for path in video_paths]
        yield run_benchmark("video files", clips, video_runner, baselines)
        yield run_benchmark(image_scene, [load_images(*size)], image_runner, baselines)
    time_cascade = partial(_time_cascade, HaarDetector())
    cascade_runner = Runner(lambda: None, time_cascade, lambda pixels, _: time_cascade(pixels))
    yield run_benchmark("plain cascade", [load_images(*FRAME_SIZES[0])], cascade_runner, cascade_baselines)


def _run_realtime_cases(
    settings: Settings, baseline_directory: Path | None, video_paths: Sequence[Path], duration_seconds: float
) -> Iterator[RealtimeResult]:
    if not duration_seconds or sys.platform != "linux":  # reading another process's CPU clock needs Linux
        return
    for layout in ("one face", "empty"):
        clip = islice(scenes.generate_scene(layout, *realtime.FRAME_SIZE), scenes.LOOP_FRAME_COUNT)
        yield measure_realtime(layout, clip, settings, baseline_directory, duration_seconds)
    if video_paths:
        frame_count = round((duration_seconds + realtime.WARMUP_SECONDS + 1) * scenes.FPS)
        clip = islice(scenes.read_video_frames(video_paths[0], *realtime.FRAME_SIZE), frame_count)
        yield measure_realtime("first video file", clip, settings, baseline_directory, duration_seconds)


def _read_peak_rss_mib() -> int:
    """`ru_maxrss` is in bytes on macOS, and in KiB on Linux."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if platform.system() == "Darwin" else 10)


def run_suite(
    settings: Settings,
    baseline_directory: Path | None,
    video_paths: Sequence[Path],
    image_directory: Path | None,
    realtime_seconds: float,
    daemon_metrics: dict[str, Any] | None,
) -> BenchReport:
    """`realtime_seconds` 0 skips the real-time cases. `daemon_metrics` is copied into the report."""
    pipeline = Pipeline(settings)
    for timestamp, pixels in islice(scenes.generate_scene("one face", *FRAME_SIZES[0]), 3):
        pipeline.process_frame(pixels, timestamp)
    peak_rss_mib = _read_peak_rss_mib()
    throughput_results = list(
        filter(None, _run_throughput_cases(pipeline, baseline_directory, video_paths, image_directory))
    )
    realtime_results = list(_run_realtime_cases(settings, baseline_directory, video_paths, realtime_seconds))
    return BenchReport(
        version=version("emosense"),
        board=board.read_model_name() or f"{platform.system()} {platform.machine()}",
        cpu=board.read_cpu_name(),
        vectors=INSTRUCTION_SET,
        temperature=board.read_cpu_temperature(),
        throttling=board.read_throttling_causes(),
        model=settings.model.name,
        detector=settings.detector.method,
        memory_mib=peak_rss_mib,
        paced=realtime_results,
        rows=throughput_results,
        daemon=daemon_metrics,
        verdict=compute_verdict(realtime_results, throughput_results),
    )
