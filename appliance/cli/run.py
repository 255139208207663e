"""`emosense run`: the daemon."""

import signal
import sys

import click

from emosense.appliance.cli.options import add_config_options, apply_runtime_overrides
from emosense.appliance.config.loader import LoadedConfig
from emosense.appliance.daemon import systemd
from emosense.appliance.diagnostics import startup_checks
from emosense.appliance.outputs import leds
from emosense.common.errors import UsageError
from emosense.firmware import gpio


@click.command("run")
@click.option("--no-demo", is_flag=True, help="With no camera, report a fault and wait for one.")
@click.option("--leds-off", is_flag=True, help="Only turn the LEDs off, as after a crash, and exit.")
@add_config_options
def command(config: LoadedConfig, no_demo: bool, leds_off: bool) -> None:
    """Run the sensor until Ctrl-C or SIGTERM. With no camera it plays a built-in demo."""
    settings = config.settings
    if leds_off:
        if gpio.is_available():
            with leds.open_configured_leds(apply_runtime_overrides(config).settings.leds):
                pass  # closing the LEDs turns them off
        return
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # until the daemon installs its own handler
    for path in config.unreadable_files:
        raise UsageError(f"{path}: this user may not read it; pass another settings file with --config")
    startup_checks.check_certificates(settings)
    from emosense.appliance.daemon.daemon import Daemon

    systemd.configure_logging()
    Daemon(config.layers, demo_allowed=not no_demo).run()
