"""Runs a user calibration on the daemon from a terminal, and prints calibration reports and lists.

Text for users says "lesson", which is the public name of a calibration.
"""

import os
import sys
import threading
import time
from contextlib import suppress
from datetime import datetime
from typing import Any

import click
import msgspec

from emosense.appliance.batch.console import print_stderr
from emosense.appliance.batch.table_formatting import format_text_table
from emosense.appliance.control.client import DaemonClient
from emosense.common.errors import EmosenseError
from emosense.models.classification.labels import NEUTRAL

CALIBRATION_ROUTE = "/api/teach"
POLL_INTERVAL_SECONDS = 0.1
RENEWAL_INTERVAL_SECONDS = 30.0  # well within the daemon's idle timeout for a session
MAX_RECORDING_ATTEMPTS = 3

type JsonObject = dict[str, Any]


class InteractiveCalibration:
    """Records each label for `duration_seconds`. `assume_yes` accepts label mismatches without a prompt."""

    def __init__(self, duration_seconds: float, assume_yes: bool) -> None:
        self._daemon = DaemonClient()
        self._duration_seconds = duration_seconds
        self._assume_yes = assume_yes
        self._client_name = f"terminal {os.getpid()}"

    def run(self, labels: tuple[str, ...], redo_number: int | None) -> JsonObject:
        """Record `labels`, or those of calibration `redo_number`, and return the calibration report.

        The daemon's session is discarded on every exit path.
        """
        status = self._post_step("plan", labels=labels, redo=redo_number)
        stop = threading.Event()
        threading.Thread(target=self._renew_session, args=[stop], daemon=True).start()
        try:
            while status["steps"]:  # a fit can add `neutral` to the steps
                while status["steps"]:
                    status = self._record_label(status["steps"][0])
                print_stderr("fitting")
                status = self._post_step("finish", confirm=self._assume_yes)
            report: JsonObject = status["report"]
            if confirm_label_mismatch(report):
                report = self._post_step("finish", confirm=True)["report"]
            return report
        finally:
            stop.set()
            if self._daemon.get(CALIBRATION_ROUTE)["owner"] == self._client_name:
                self._daemon.delete(CALIBRATION_ROUTE)

    def _renew_session(self, stop: threading.Event) -> None:
        """Keep the session open while a prompt waits. The main thread reports any connection error."""
        while not stop.wait(RENEWAL_INTERVAL_SECONDS):
            with suppress(EmosenseError):
                self._post_step("renew")

    def _post_step(self, step: str, **body: object) -> JsonObject:
        """Return the calibration status after `step`."""
        status: JsonObject = self._daemon.post(
            f"{CALIBRATION_ROUTE}/{step}", body | {"client": self._client_name}
        )
        return status

    def _record_label(self, label: str) -> JsonObject:
        """Return the status after an accepted recording. Only an interactive terminal gets retries."""
        instruction = "Let your face rest" if label == NEUTRAL else f"Show {label}"
        is_interactive = sys.stdin.isatty()
        for remaining_attempts in reversed(range(MAX_RECORDING_ATTEMPTS if is_interactive else 1)):
            # click.pause would not wait if stdout is piped, and would treat Ctrl+C as an ordinary key.
            if is_interactive:
                click.echo(
                    f"{instruction}, face the camera, and press any key. Then move your head a little.",
                    err=True,
                )
                click.getchar()
            self._fetch_owned_status()
            status = self._post_step("record", label=label, seconds=self._duration_seconds)
            status = self._wait_for_recording(status, instruction)
            if status["problem"]:
                print_stderr(status["problem"])
                continue
            mismatch = status["doubts"].get(label) if NEUTRAL in status["recorded"] else None
            if not mismatch or not remaining_attempts or self._assume_yes:
                return status
            if not click.confirm(f"That {mismatch}. Record it again?", default=True, err=True):
                return status
        raise EmosenseError(f"the lesson was aborted, and nothing has changed: recording {label} failed")

    def _wait_for_recording(self, status: JsonObject, instruction: str) -> JsonObject:
        """Show the recording's progress and warnings until it ends, and return the final status."""
        with click.progressbar(length=100, label=instruction, file=sys.stderr, show_eta=False) as bar:
            while recording := status["recording"]:
                warning = recording["hint"] or recording["doubt"]
                bar.label = f"{instruction} ({warning})" if warning else instruction
                bar.update(round(100 * recording["progress"]) - bar.pos)
                time.sleep(POLL_INTERVAL_SECONDS)
                status = self._fetch_owned_status()
            if not status["problem"]:
                bar.update(100 - bar.pos)
        return status

    def _fetch_owned_status(self) -> JsonObject:
        """Return the calibration status. Raise EmosenseError if this client no longer owns the session."""
        status: JsonObject = self._daemon.get(CALIBRATION_ROUTE)
        if status["owner"] == self._client_name:
            return status
        cause = "another client started one" if status["owner"] is not None else status["problem"]
        raise EmosenseError(
            f"the lesson has ended, and nothing has changed: {cause or 'the sensor restarted'}"
        )


def confirm_label_mismatch(report: JsonObject) -> bool:
    """Return whether the user accepts a calibration that was rejected only for a label mismatch."""
    if not (report["confirmable"] and sys.stdin.isatty()):
        return False
    return click.confirm(f"{report['summary']} If that is how this face moves, learn it anyway?", err=True)


def remove_calibrations(number: int | None, remove_all: bool, assume_yes: bool) -> JsonObject:
    """Remove every calibration, or that with `number`, or else the newest. Return the calibration status.

    An interactive terminal asks first, unless `assume_yes`. Raises click.Abort if the user declines.
    """
    daemon = DaemonClient()
    if sys.stdin.isatty() and not assume_yes:
        labels = {each["number"]: each["labels"] for each in daemon.get(CALIBRATION_ROUTE)["list"]}
        if number is None and not remove_all:
            number = max(labels, default=None)
        if remove_all or number in labels:
            subject = "every lesson" if remove_all else f"lesson {number} ({', '.join(labels[number])})"
            click.confirm(f"Remove {subject}? This cannot be undone.", abort=True, err=True)
    status: JsonObject = daemon.post(f"{CALIBRATION_ROUTE}/undo", {"all": remove_all, "lesson": number})
    return status


def print_report(report: JsonObject, as_json: bool) -> None:
    """Print the calibration `report`, and then raise EmosenseError if it was rejected."""
    if as_json:
        click.echo(msgspec.json.encode(report))
    elif report["accepted"]:
        rows = [
            [label, f"{accuracy['before']:.0%}", f"{accuracy['after']:.0%}"]
            for label, accuracy in report["labels"].items()
        ]
        click.echo(format_text_table([["label", "before", "after"], *rows]))
        click.echo(report["summary"])
    if not report["accepted"]:
        remedy = ". If that is how this face moves, add --yes" if report["confirmable"] else ""
        raise EmosenseError(f"the lesson was rejected, and nothing has changed: {report['reason']}{remedy}")


def print_calibrations(calibrations: list[JsonObject], as_json: bool) -> None:
    if as_json:
        click.echo(msgspec.json.encode(calibrations))
        return
    for calibration in calibrations:
        number, date = calibration["number"], datetime.fromisoformat(calibration["date"]).astimezone()
        fields = [f"{number:>3}  {date:%Y-%m-%d %H:%M}  {', '.join(calibration['labels'])}"]
        if calibration["after"] is not None:
            fields.append(f"right {calibration['before']:.0%} before, {calibration['after']:.0%} after")
        if calibration["older_network"]:
            fields.append(f"made on an older network: `emosense teach --redo {number}` renews it")
        click.echo("; ".join(fields))
    if not calibrations:
        click.echo("No lessons.")
