"""Renders the benchmark report as Markdown whose columns also align in a terminal."""

from typing import Any

from emosense.appliance.batch.table_formatting import format_padded_markdown
from emosense.appliance.benchmark.realtime import RealtimeResult
from emosense.appliance.benchmark.scenes import FPS
from emosense.appliance.benchmark.suite import BenchReport
from emosense.appliance.benchmark.throughput import ThroughputResult
from emosense.appliance.benchmark.verdict import Verdict
from emosense.appliance.pipeline.results import Timing


def render_report(report: BenchReport) -> str:
    temperature = "unknown" if report.temperature is None else f"{report.temperature:.0f} °C"
    throttling = "unknown" if report.throttling is None else ", ".join(report.throttling) or "none"
    lines = [
        f"emosense {report.version}, model {report.model}, detector {report.detector}, one thread",
        f"Board: {report.board}. CPU: {report.cpu}. Vector instructions: {report.vectors}.",
        f"Temperature: {temperature}. Throttling: {throttling}. Memory: {report.memory_mib:.0f} MiB.",
        *([_format_daemon_metrics(report.daemon)] if report.daemon else []),
        "",
        *(_format_realtime_results(report.paced) if report.paced else []),
        *_format_throughput_results(report.rows),
        *_format_baseline_results(report.rows),
        "",
        format_verdict(report.verdict, report.throttling),
    ]
    return "\n".join(lines)


def format_verdict(verdict: Verdict, throttling_causes: list[str] | None) -> str:
    subject = "the daemon" if verdict.is_whole_daemon else "the pipeline alone"
    usage = (
        f"At 640x480 and {FPS} frames a second, {subject} uses {verdict.core_fraction:.1%} of one CPU core"
    )
    if verdict.keeps_up:
        text = f"Verdict: this board keeps up. {usage}, so it could do {verdict.headroom:g} times the work."
    else:
        text = f"Verdict: this board does not keep up. {usage}. Lower camera.fps or camera.size."
    if throttling_causes:
        text += (
            f" It has been throttled ({', '.join(throttling_causes)}): check its power supply and cooling."
        )
    return text


def _format_daemon_metrics(metrics: dict[str, Any]) -> str:
    if "error" in metrics:
        return f"Running sensor: {metrics['error']}"
    latency = "no event yet" if metrics["delay_ms"] is None else f"{metrics['delay_ms']:.1f} ms"
    return (
        f"Running sensor: {metrics['fps']:.1f} fps, {metrics['cpu']:.1%} of one CPU core, "
        f"capture to event: {latency}"
    )


def _format_realtime_results(results: list[RealtimeResult]) -> list[str]:
    table = [["scene", "CPU ms a frame", "of one core", "PSS MiB", "fast peer's ms", "we use"]]
    for result in results:
        cells = [f"{result.ms:.3f}", f"{result.ms * FPS / 1e3:.1%}", f"{result.memory_mib:.0f}"]
        baseline_cells = [f"{result.peer_ms:.3f}", f"{result.times_less}x less"] if result.peer_ms else []
        table.append([result.scene, *cells, *baseline_cells])
    table[0] = table[0][: len(table[1])]
    title = f"The whole daemon, reading 640x480 at {FPS} frames a second:"
    return [title, "", *format_padded_markdown(table), ""]


def _format_throughput_results(results: list[ThroughputResult]) -> list[str]:
    table = [["scene", "size", "faces", *Timing._fields, "mean", "fps"]]
    for result in results:
        stages = [f"{ms.median:.3f} / {ms.p99:.3f}" for ms in result.ms.values()]
        totals = f"{result.ms['total'].mean:.3f}", f"{result.fps:.0f}"
        table.append([result.scene, result.size, f"{result.faces:.2f}", *stages, *totals])
    title = "The pipeline alone in a hot loop. Milliseconds a frame, median / 99th percentile:"
    return [title, "", *format_padded_markdown(table)]


def _format_baseline_results(results: list[ThroughputResult]) -> list[str]:
    """Return no lines if no baseline was run."""
    table = [["scene", "size", "peer", "its faces", "ours", "its mean ms", "ours", "we are"]]
    for result in results:
        for name, baseline in result.peers.items():
            face_counts = f"{baseline.faces:.2f}", f"{result.faces:.2f}"
            means = f"{baseline.ms.mean:.3f}", f"{result.ms['total'].mean:.3f}"
            speedup = f"{baseline.times_slower}x as fast"
            table.append([result.scene, result.size, name, *face_counts, *means, speedup])
    return ["", *format_padded_markdown(table)] if table[1:] else []
