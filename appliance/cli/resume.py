"""`emosense resume`."""

import click

from emosense.appliance.control.client import DaemonClient


@click.command("resume")
def command() -> None:
    """Open the running sensor's camera again, after a pause."""
    DaemonClient().post("/api/pause", {"paused": False})
    click.echo("resumed")
