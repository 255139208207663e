"""Exponential backoff between retries."""

INITIAL_DELAY_SECONDS = 0.25


class Backoff:
    """The delay doubles with each consecutive failure, up to `max_delay_seconds`."""

    def __init__(self, max_delay_seconds: float) -> None:
        self._max_delay_seconds = max_delay_seconds
        self._delay_seconds = INITIAL_DELAY_SECONDS

    def record_failure(self, *, had_succeeded: bool) -> float:
        """Return the seconds to wait. `had_succeeded` (the attempt worked at first) resets the delay."""
        doubled_seconds = min(2 * self._delay_seconds, self._max_delay_seconds)
        self._delay_seconds = INITIAL_DELAY_SECONDS if had_succeeded else doubled_seconds
        return self._delay_seconds
