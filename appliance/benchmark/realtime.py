"""Measures the CPU usage of the whole daemon, and of the fast baseline, at a camera's frame rate.

Each runs alone in its own process, so its caches are as cold between frames as they are in production.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
from msgspec import Struct

from emosense.appliance.benchmark.scenes import FPS, Clip
from emosense.appliance.config import Settings
from emosense.appliance.config.loader import list_setting_variables
from emosense.common.errors import EmosenseError
from emosense.common.validation import format_toml
from emosense.firmware import board

FRAME_SIZE = 640, 480
WARMUP_SECONDS = 6  # after the first frame; by then the daemon is idle in an empty scene
MAX_BASELINE_WARMUP_SECONDS = 1
# The benchmark's daemon must not use the user's broker, GPIO pins, HTTP port or device id.
ISOLATION_OVERRIDES = ("mqtt.host=", "leds.mode=off", "web.port=0", "device.id=bench")


class RealtimeResult(Struct):
    """The field names are public JSON keys."""

    scene: str
    ms: float  # CPU time per frame
    memory_mib: float  # PSS
    peer_ms: float | None = None  # the baseline's CPU time per frame
    times_less: float | None = None  # peer_ms / ms


def measure_realtime(
    scene: str, clip: Clip, settings: Settings, baseline_directory: Path | None, duration_seconds: float
) -> RealtimeResult:
    """Loop `clip` for `duration_seconds` in a daemon, and in the baseline if its directory is given."""
    with TemporaryDirectory() as name:
        directory = Path(name)
        video_path, config_path = directory / "clip.y4m", directory / "bench.toml"
        _write_y4m(video_path, clip)
        config_path.write_text(
            "\n".join(
                f"{section} = {format_toml(msgspec.to_builtins(getattr(settings, section)))}"
                for section in ("detector", "model", "tracking")
            )
        )
        overrides = (f"--set={value}" for value in (*ISOLATION_OVERRIDES, f"camera.source={video_path}"))
        daemon_arguments = ["emosense", "run", f"--config={config_path}", *overrides]
        with _run_module(daemon_arguments, directory, b"camera: ", WARMUP_SECONDS) as pid:
            cpu_ms = _measure_cpu_ms_per_frame(pid, duration_seconds)
            result = RealtimeResult(scene, cpu_ms, round(board.read_pss_mib(pid), 1))
        if baseline_directory:
            arguments = [f"{__package__}.realtime_baseline", str(baseline_directory), str(video_path)]
            warmup_seconds = min(WARMUP_SECONDS, MAX_BASELINE_WARMUP_SECONDS)
            with _run_module(arguments, directory, b"ready", warmup_seconds) as pid:
                result.peer_ms = _measure_cpu_ms_per_frame(pid, duration_seconds)
            result.times_less = round(result.peer_ms / result.ms, 1)
    return result


def _write_y4m(path: Path, clip: Clip) -> None:
    """Write uncompressed limited-range YUV 4:2:0, the format that a camera delivers."""
    neutral_chroma = bytes([128]) * (FRAME_SIZE[0] * FRAME_SIZE[1] // 2)
    with path.open("wb") as file:
        file.write(b"YUV4MPEG2 W%d H%d F%d:1 C420jpeg\n" % (*FRAME_SIZE, FPS))
        for _, pixels in clip:
            file.write(b"FRAME\n" + (pixels * (219 / 255) + 16.5).astype(np.uint8).tobytes() + neutral_chroma)


@contextmanager
def _run_module(
    arguments: Sequence[str], state_directory: Path, ready_marker: bytes, warmup_seconds: float
) -> Iterator[int]:
    """Run `python -m *arguments`, and yield its pid `warmup_seconds` after it logs `ready_marker`."""
    environment = {name: value for name, value in os.environ.items() if name not in list_setting_variables()}
    environment |= dict.fromkeys(("STATE_DIRECTORY", "RUNTIME_DIRECTORY"), str(state_directory))
    with subprocess.Popen(
        [sys.executable, "-P", "-m", *arguments], env=environment, stderr=subprocess.PIPE
    ) as process:
        try:
            last_line = b""
            for last_line in process.stderr or ():
                if ready_marker in last_line:
                    break
            time.sleep(warmup_seconds)
            if process.poll() is not None:
                raise EmosenseError(f"the paced run failed: {last_line.decode(errors='replace').strip()}")
            yield process.pid
        finally:
            process.kill()


def _measure_cpu_ms_per_frame(pid: int, duration_seconds: float) -> float:
    start_time, start_cpu_seconds = time.monotonic(), board.read_process_cpu_seconds(pid)
    time.sleep(duration_seconds)
    cpu_fraction = (board.read_process_cpu_seconds(pid) - start_cpu_seconds) / (time.monotonic() - start_time)
    return round(cpu_fraction / FPS * 1e3, 3)
