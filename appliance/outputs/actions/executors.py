"""Runs an action's command or webhook with a timeout. Any failure raises ActionError."""

import asyncio
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import aiohttp
import msgspec

from emosense.common.errors import ActionError

POLL_INTERVAL_SECONDS = 0.02
STDERR_TAIL_BYTES = 200
MAX_READ_BYTES = 1 << 16
PLACEHOLDER_PATTERN = re.compile(r"\{(\w+)\}")

Payload = dict[str, Any]


def run_command(
    command: Sequence[str], payload: Payload, timeout_seconds: float, stop: threading.Event
) -> None:
    """Run `command` with `payload` as JSON on stdin, and with placeholders such as `{emotion}` expanded.

    Its process group is killed after `timeout_seconds`, or when `stop` is set, which is not an error.
    """
    program, *arguments = command
    try:
        process = subprocess.Popen(
            [program, *(_expand_placeholders(argument, payload) for argument in arguments)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise ActionError(f"{program} cannot be run: {getattr(error, 'strerror', error)}") from None
    with process:
        try:
            stderr_tail = _wait_for_exit(process, msgspec.json.encode(payload) + b"\n", timeout_seconds, stop)
        finally:
            if was_killed := process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    if was_killed and not stop.is_set():
        raise ActionError(f"{program} was stopped at its limit of {timeout_seconds:g} s")
    if process.returncode and not was_killed:
        last_line = stderr_tail.decode(errors="replace").strip().splitlines()[-1:]
        raise ActionError(": ".join([f"{program} failed with status {process.returncode}", *last_line]))


def _expand_placeholders(argument: str, payload: Payload) -> str:
    """Return `argument` with each `{key}` replaced by its value in `payload`. Unknown keys are unchanged."""
    return PLACEHOLDER_PATTERN.sub(lambda match: str(payload.get(match[1], match[0])), argument)


def render_body(template: Any, payload: Payload) -> Any:
    """Return the JSON value `template` with the placeholders in its strings expanded from `payload`.

    A string that is only a placeholder takes the type of its value. No value can alter the JSON's structure.
    """
    if isinstance(template, dict):
        return {key: render_body(item, payload) for key, item in template.items()}
    if isinstance(template, list):
        return [render_body(item, payload) for item in template]
    if not isinstance(template, str):
        return template
    match = PLACEHOLDER_PATTERN.fullmatch(template)
    return payload.get(match[1], template) if match else _expand_placeholders(template, payload)


def _wait_for_exit(
    process: subprocess.Popen[bytes], stdin_data: bytes, timeout_seconds: float, stop: threading.Event
) -> bytes:
    """Return the tail of stderr once `process` exits, `timeout_seconds` elapse or `stop` is set."""
    assert process.stdin and process.stderr
    deadline, stderr_tail = time.monotonic() + timeout_seconds, b""
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(stdin_data)
    os.set_blocking(process.stderr.fileno(), False)
    # One read per interval also limits the CPU cost of a command that writes to stderr continuously.
    while process.returncode is None and time.monotonic() < deadline and not stop.wait(POLL_INTERVAL_SECONDS):
        process.poll()
        stderr_tail = (stderr_tail + (process.stderr.read(MAX_READ_BYTES) or b""))[-STDERR_TAIL_BYTES:]
    return stderr_tail


def call_webhook(url: str, headers: Mapping[str, str], body: object, timeout_seconds: float) -> None:
    """POST `body` as JSON. Error messages omit `url`, which may be a secret."""

    async def post_payload() -> int:
        async with (
            asyncio.timeout(timeout_seconds),
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as session,
            session.post(url, json=body, headers=headers, allow_redirects=False) as response,
        ):
            return response.status

    try:
        status = asyncio.run(post_payload())
    except TimeoutError:
        raise ActionError(f"the webhook did not respond within {timeout_seconds:g} s") from None
    except (aiohttp.ClientError, ValueError) as error:
        raise ActionError(f"the webhook request failed ({type(error).__name__})") from None
    if not 200 <= status < 300:
        raise ActionError(f"the webhook responded with status {status}")
