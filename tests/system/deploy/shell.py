"""Shell and polling helpers. The test container has only the standard library and pytest."""

import subprocess
import time


def run_shell(command, timeout_seconds=600):
    """Run `command` in bash, assert that it succeeds, and return its stripped stdout."""
    result = subprocess.run(["bash", "-ec", command], capture_output=True, text=True, timeout=timeout_seconds)
    assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
    return result.stdout.strip()


def wait_until(condition, timeout_seconds=120):
    """Return the first truthy result of `condition`, retrying after an AssertionError too."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            result = condition()
            assert result, f"condition returned {result!r} after {timeout_seconds} s"
            return result
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(timeout_seconds / 200)
