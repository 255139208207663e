"""Bounds the latency of a stream that arrives faster than the board can decode it."""

WINDOW_SECONDS = 1.0  # over which the time blocked in reads is summed
MIN_IDLE_FRACTION = 0.05  # a reader that is blocked for less of the window has a backlog
EMPTY_QUEUE_READ_SECONDS = 0.005  # a read that blocks this long found the queue empty


class PacketDropper:
    """On detecting a backlog, drops every packet until the queue is empty and a key frame arrives."""

    def __init__(self) -> None:
        self._has_backlog, self._needs_key_frame = False, True
        self._window_started_at = self._idle_seconds = 0.0

    def should_drop(self, read_started_at: float, arrived_at: float, *, is_key: bool) -> bool:
        """Call once for each packet, with the times at which its read started and returned."""
        read_seconds = arrived_at - read_started_at
        self._idle_seconds += read_seconds
        if self._has_backlog:
            self._has_backlog = read_seconds < EMPTY_QUEUE_READ_SECONDS
        elapsed_seconds = arrived_at - self._window_started_at
        if self._needs_key_frame:
            self._needs_key_frame = self._has_backlog or not is_key
            self._window_started_at, self._idle_seconds = arrived_at, 0.0
        elif elapsed_seconds > WINDOW_SECONDS:
            self._has_backlog = self._needs_key_frame = (
                self._idle_seconds < MIN_IDLE_FRACTION * elapsed_seconds
            )
            self._window_started_at, self._idle_seconds = arrived_at, 0.0
        return self._needs_key_frame
