"""`emosense bench`."""

from pathlib import Path
from typing import Any

import click
import msgspec

from emosense.appliance.cli.options import add_batch_config_options
from emosense.appliance.config.loader import LoadedConfig
from emosense.appliance.control.client import DaemonClient, DaemonNotRunningError
from emosense.common.errors import EmosenseError
from emosense.media.image_reader import configure_pillow

EXISTING_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
DAEMON_TIMEOUT_SECONDS = 5


@click.command("bench")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option(
    "--peers",
    "baseline_directory",
    type=EXISTING_DIRECTORY,
    metavar="DIRECTORY",
    help="Also time the peers, whose model files are here.",
)
@click.option(
    "--video",
    "video_paths",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    multiple=True,
    help="Also time this video; repeatable.",
)
@click.option(
    "--stills",
    "image_directory",
    type=EXISTING_DIRECTORY,
    metavar="DIRECTORY",
    help="Time these images instead of the built-in one.",
)
@click.option(
    "--paced",
    "realtime_duration_seconds",
    type=click.FloatRange(0, 60),
    default=5,
    metavar="SECONDS",
    help="How long to measure a whole daemon on each scene; 0 skips that. Default: 5.",
)
@add_batch_config_options("detector", "model", "tracking")
def command(
    config: LoadedConfig,
    as_json: bool,
    baseline_directory: Path | None,
    video_paths: tuple[Path, ...],
    image_directory: Path | None,
    realtime_duration_seconds: float,
) -> None:
    """Measure a whole daemon's CPU and memory, and each stage's time, on built-in scenes."""
    from emosense.appliance.benchmark import markdown_report, suite

    configure_pillow()
    daemon_metrics = _fetch_daemon_metrics()  # before the benchmark competes with the daemon for CPU
    report = suite.run_suite(
        config.settings,
        baseline_directory,
        video_paths,
        image_directory,
        realtime_duration_seconds,
        daemon_metrics,
    )
    click.echo(msgspec.json.encode(report) if as_json else markdown_report.render_report(report))


def _fetch_daemon_metrics() -> dict[str, Any] | None:
    """Return `live` of /api/state, `{"error": ...}` if the request fails, or None if no daemon is running."""
    try:
        metrics: dict[str, Any] = DaemonClient(DAEMON_TIMEOUT_SECONDS).get("/api/state")["live"]
    except DaemonNotRunningError:
        return None
    except EmosenseError as error:
        return {"error": str(error)}
    return metrics
