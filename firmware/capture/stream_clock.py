"""Maps a stream's timestamps to the monotonic clock, so that network jitter does not distort them."""

from collections import deque

WINDOW_SECONDS = 2.0  # the longest burst that is corrected


class StreamClock:
    """Assumes that the fastest packet of the last WINDOW_SECONDS arrived without delay.

    The window also makes the result follow the monotonic clock if the camera's runs at another speed.
    """

    def __init__(self) -> None:
        self._minima: deque[tuple[float, float]] = deque()  # (arrival, offset), both increasing

    def convert_timestamp(self, stream_seconds: float, arrived_at: float) -> float:
        """Return the capture time, which is at most WINDOW_SECONDS before `arrived_at` and never after it."""
        minima, offset_seconds = self._minima, arrived_at - stream_seconds
        while minima and minima[-1][1] >= offset_seconds:
            minima.pop()
        minima.append((arrived_at, offset_seconds))
        # The second condition holds when the stream's timestamps restart.
        while max(arrived_at - minima[0][0], offset_seconds - minima[0][1]) > WINDOW_SECONDS:
            minima.popleft()
        return stream_seconds + minima[0][1]
