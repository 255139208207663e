"""`emosense doctor`: runs the diagnostic checks, and prints a fix for each failure."""

import json
from collections.abc import Iterator

import click

from emosense.appliance.batch.console import pluralize, print_stderr
from emosense.appliance.cli.options import add_config_options, apply_runtime_overrides
from emosense.appliance.config.loader import LoadedConfig
from emosense.appliance.config.unused_settings import find_unused_settings
from emosense.appliance.control.client import DaemonClient, DaemonNotRunningError, SocketPermissionError
from emosense.appliance.diagnostics import CheckResult, daemon_checks, host_checks
from emosense.common.errors import EmosenseError

RESULT_COLOURS = {"ok": "green", "skip": None, "warn": "yellow", "fail": "red"}
DETAIL_COLUMN = 18
DAEMON_TIMEOUT_SECONDS = 15


@click.command("doctor")
@click.option(
    "--leds", "test_leds", is_flag=True, help="Also light each LED for a second, to check the wiring."
)
@click.option("--json", "as_json", is_flag=True, help="Print the results as one JSON object.")
@add_config_options
def command(config: LoadedConfig, test_leds: bool, as_json: bool) -> None:
    """Check camera, cable, GPIO, broker, model, clock, power and heat. Exits with 1 if one fails.

    A running sensor reports on its own components, under its own settings. Otherwise each is tested here.
    """
    checks = []
    for check in _run_checks(config, test_leds):
        checks.append(check)
        if not as_json:
            _print_check(check)
    failed_names = [check.check for check in checks if check.result == "fail"]
    if as_json:
        click.echo(json.dumps({"ok": not failed_names, "checks": [check._asdict() for check in checks]}))
    if failed_names:
        raise EmosenseError(f"{pluralize(len(failed_names), 'check')} failed: {', '.join(failed_names)}")


def _run_checks(config: LoadedConfig, test_leds: bool) -> Iterator[CheckResult]:
    daemon = DaemonClient(DAEMON_TIMEOUT_SECONDS)
    try:
        component_checks = daemon_checks.run_checks(daemon_checks.wait_for_startup(daemon))
        led_cycle = daemon_checks.cycle_leds(daemon)
    except DaemonNotRunningError:
        # Imported here because it loads NumPy and the model, which querying a daemon does not need.
        from emosense.appliance.diagnostics import standalone_checks

        yield CheckResult("sensor", "skip", "not running, so each part is tried here")
        config = apply_runtime_overrides(config)
        component_checks = standalone_checks.run_checks(config)
        led_cycle = standalone_checks.cycle_leds(config.settings)
    except EmosenseError as error:
        # The daemon may hold the camera and the pins, so standalone checks would report false failures.
        detail = error.detail if isinstance(error, SocketPermissionError) else str(error)
        yield CheckResult("sensor", "fail", detail, error.remedy)
        component_checks, led_cycle = iter(()), iter(())
    is_gpio_ok = False
    for check in component_checks:
        is_gpio_ok |= (check.check, check.result) == ("gpio", "ok")
        yield check
    for unused in find_unused_settings(config.settings):
        yield CheckResult(
            "settings", "warn", unused.message, "remove that setting, or change what it depends on"
        )
    yield host_checks.check_clock()
    yield from host_checks.check_power_and_throttling()
    if test_leds and not is_gpio_ok:
        yield CheckResult("leds", "skip", "they cannot be lit without working GPIO")
    elif test_leds:
        for led_name in led_cycle:
            print_stderr(f"only this LED should be lit now: {led_name}")
        advice = (
            "one that stayed dark is reversed or on another pin; if all were inverted, set leds.common_anode"
        )
        yield CheckResult("leds", "ok", f"each was switched on; {advice}")


def _print_check(check: CheckResult) -> None:
    result = check.result.upper() if check.fix else check.result
    styled_result = click.style(f"{result:<5}", fg=RESULT_COLOURS[check.result])
    click.echo(f"{styled_result} {check.check:<11} {check.detail}")
    if check.fix:
        click.echo(f"{'fix:':>{DETAIL_COLUMN - 1}} {check.fix}")
