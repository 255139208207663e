"""`emosense pause`."""

import click

from emosense.appliance.control.client import DaemonClient


@click.command("pause")
def command() -> None:
    """Close the running sensor's camera. It stays closed, across restarts too, until `emosense resume`."""
    DaemonClient().post("/api/pause", {"paused": True})
    click.echo("paused")
