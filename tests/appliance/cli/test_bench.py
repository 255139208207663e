import json
from unittest.mock import Mock

import numpy as np
import pytest
from click.testing import CliRunner

from emosense.appliance.benchmark import realtime, scenes
from emosense.appliance.benchmark.markdown_report import format_verdict
from emosense.appliance.benchmark.throughput import Baseline, Runner, run_benchmark
from emosense.appliance.benchmark.verdict import compute_verdict
from emosense.appliance.cli.cli import main
from emosense.appliance.pipeline.results import Timing
from emosense.firmware import board
from emosense.firmware.kernels import INSTRUCTION_SET
from tests.support.polling import wait_until


@pytest.fixture
def run_bench(monkeypatch, tmp_path):
    monkeypatch.setattr(scenes, "FRAME_COUNT", 4)
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path / "daemon" / "state"))
    return lambda *arguments: CliRunner().invoke(main, ["bench", "--paced=0", *map(str, arguments)])


def test_every_scene_is_timed_and_its_faces_detected(run_bench, clip):
    report = json.loads(run_bench("--json", "--video", clip).stdout)
    assert (report["vectors"], report["daemon"]) == (INSTRUCTION_SET, None)
    rows = {(row["scene"], row["size"]): row for row in report["rows"]}
    for size in "320x240", "640x480":
        assert [rows[f"video, {name}", size]["faces"] for name in scenes.LAYOUTS] == [0, 1, 4]
        assert list(rows["video files", size]["ms"]) == ["detect", "align", "read", "total"]


def test_text_report_has_instruction_set_and_aligned_table(run_bench):
    text = run_bench().stdout
    assert f"Vector instructions: {INSTRUCTION_SET}" in text
    assert len({len(line) for line in text.splitlines() if line.startswith("|")}) == 1
    assert text.splitlines()[-1].startswith("Verdict: this board")


def test_missing_baseline_model_is_reported(run_bench, tmp_path):
    result = run_bench("--peers", tmp_path)
    assert result.exit_code == 2
    assert "lacks yunet.onnx" in result.stderr


@pytest.mark.parametrize(
    ("frame_ms", "throttling_causes", "expected"),
    [
        (8, None, "the daemon uses 12.0% of one CPU core, so it could do 8.3 times"),
        (65, [], "does not keep up"),
        (8, ["under-voltage"], "throttled (under-voltage)"),
    ],
)
def test_verdict_follows_slowest_scene(frame_ms, throttling_causes, expected):
    results = [realtime.RealtimeResult("empty", 1, 70), realtime.RealtimeResult("one face", frame_ms, 70)]
    assert expected in format_verdict(compute_verdict(results, []), throttling_causes)


@pytest.mark.parametrize(("stride", "expected_frames"), [(1, [0, 15, *range(20)]), (4, [0, 2, 6, 10, 14])])
def test_baseline_receives_same_frames(stride, expected_frames):
    pipeline_frames, warmup_frames, baseline_frames = [], [], []
    clip = [(index / 15, np.full((2, 3), index, np.uint8)) for index in range(20)]
    runner = Runner(
        pipeline_frames.clear,
        warmup_frames.append,
        lambda pixels, _: (pipeline_frames.append(pixels[0, 0]) or 1, Timing(1, 0, 0, 1)),
    )
    row = run_benchmark(
        "scene",
        [clip],
        runner,
        {"baseline": Baseline(lambda pixels: lambda: baseline_frames.append(pixels[0, 0]) or 2, stride)},
    )
    assert pipeline_frames == list(range(20))
    assert [pixels[0, 0] for pixels in warmup_frames] == [0, 15]
    assert baseline_frames == sorted(expected_frames)
    assert (row.size, row.faces, row.peers["baseline"].faces) == ("3x2", 1, 2)
    assert row.peers["baseline"].times_slower == round(
        row.peers["baseline"].ms.mean / row.ms["total"].mean, 1
    )


def test_realtime_benchmark_does_not_publish_to_configured_broker(run_bench, broker, monkeypatch):
    read_cpu_seconds = board.read_process_cpu_seconds

    def wait_for_cpu_seconds(pid):
        """On a busy machine, the daemon may not be scheduled at all during the short measurement."""
        initial_cpu_seconds = read_cpu_seconds(pid)
        wait_until(lambda: read_cpu_seconds(pid) != initial_cpu_seconds)
        return read_cpu_seconds(pid)

    monkeypatch.setattr(realtime, "board", Mock(wraps=board, read_process_cpu_seconds=wait_for_cpu_seconds))
    monkeypatch.setattr(realtime, "WARMUP_SECONDS", 0.2)
    monkeypatch.setenv("EMOSENSE_MQTT__PORT", str(broker.port))
    subscriber = broker.subscribe()
    rows = json.loads(run_bench("--json", "--paced=0.3").stdout)["paced"]
    assert [row["scene"] for row in rows] == ["one face", "empty"]
    assert all(row["ms"] > 0 and row["memory_mib"] > 10 for row in rows)
    assert not subscriber.messages
