"""The `emosense` command. A subcommand's module is imported only when it runs, to keep `--help` fast."""

import os
from importlib import import_module
from typing import Any

import click

from emosense.common.errors import EmosenseError

COMMAND_SUMMARIES = {
    "run": "Run the sensor.",
    "analyze": "Classify the expressions in images, videos and directories.",
    "teach": "Teach the sensor a person's own expressions.",
    "train": "Fit a model to labelled images.",
    "evaluate": "Score a model on labelled images.",
    "study": "Compare the published methods, and repeat their experiments.",
    "bench": "Measure speed and memory.",
    "doctor": "Find what is wrong, and say how to fix it.",
    "status": "Say whether the sensor is watching.",
    "config": "Print and check the settings.",
    "pause": "Close the camera until `resume`.",
    "resume": "Start watching again after `pause`.",
}
# The command line owns its process, so it sets these defaults. The Python API never changes the environment.
LIBRARY_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",  # the matrices are small: more threads cost start-up time and memory
    "OPENCV_LOG_LEVEL": "SILENT",  # our own errors report the file and the cause
    "OPENCV_FFMPEG_LOGLEVEL": "-8",
}


class LazyCommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMAND_SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMAND_SUMMARIES:
            return None
        for name, value in LIBRARY_ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        command: click.Command = import_module(f"emosense.appliance.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMAND_SUMMARIES.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except EmosenseError as error:
            click.echo(f"emosense: {error}", err=True)
            ctx.exit(error.exit_code)


@click.group(cls=LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="emosense")
def main() -> None:
    """A facial-expression sensor: camera in; MQTT, LEDs and a status page out."""
