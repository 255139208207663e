"""`emosense status`: one line, for scripts and health checks."""

import click

from emosense.appliance.control.client import DaemonClient
from emosense.common.errors import EmosenseError

DAEMON_TIMEOUT_SECONDS = 10


@click.command("status")
def command() -> None:
    """Print the running sensor's status. Exits with 1 unless it is watching or paused."""
    state = DaemonClient(DAEMON_TIMEOUT_SECONDS).get("/api/state")
    if state["status"] not in ("ok", "paused"):
        raise EmosenseError(": ".join(filter(None, (state["status"], state["cause"]))))
    click.echo(state["status"])
