"""Passes calls to the one thread that owns some state."""

import logging
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from emosense.common.errors import EmosenseError

log = logging.getLogger(__name__)


class ServiceStoppedError(EmosenseError):
    """A command was rejected because its queue is closed."""


class CommandQueue:
    """Any thread may submit commands. One consumer thread runs them, in FIFO order."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any] | None]] = queue.SimpleQueue()
        self._consumer: threading.Thread | None = None
        self.is_closed = False

    def post[**P](self, command: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Queue `command` and return at once. If it raises, the error is logged."""
        self._enqueue_command(partial(command, *args, **kwargs), None)

    def call[**P, R](self, command: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Queue `command`, wait for it, and return its result or raise its error."""
        self.require_other_thread()
        future: Future[R] = Future()
        self._enqueue_command(partial(command, *args, **kwargs), future)
        return future.result()

    def flush(self) -> None:
        """Wait until the commands queued so far have run."""
        self.call(lambda: None)

    def require_other_thread(self) -> None:
        """Raise RuntimeError on the consumer thread, where waiting for a command would deadlock."""
        if (thread := threading.current_thread()) is self._consumer:
            raise RuntimeError(f"thread {thread.name!r} runs the commands, so it cannot wait for one")

    def run_pending(self, timeout_seconds: float | None = 0) -> None:
        """Run the queued commands. If there are none, wait `timeout_seconds` (None: no limit) for one.

        Commands that arrive meanwhile are left for the next call, so that they cannot starve the consumer.
        """
        self._consumer = threading.current_thread()
        pending_count = self._queue.qsize()
        if not pending_count and timeout_seconds == 0:
            return
        for _ in range(max(pending_count, 1)):
            try:
                command, future = self._queue.get(not pending_count, timeout_seconds)
            except queue.Empty:  # timed out, or a command closed the queue
                return
            _run_command(command, future)

    def run_during[R](self, blocking_function: Callable[[], R]) -> R:
        """Call `blocking_function` on a temporary thread, run commands meanwhile, and return its result.

        If no thread can be started, it is called on this one, and commands wait until it returns.
        """
        outcome: Future[R] = Future()
        outcome.add_done_callback(lambda _: self.post(lambda: None))  # ends the wait below
        try:
            threading.Thread(target=_run_command, args=(blocking_function, outcome), daemon=True).start()
        except RuntimeError:  # for example, an action's processes have reached the unit's TasksMax
            _run_command(blocking_function, outcome)
        while not outcome.done():
            self.run_pending(None)
        return outcome.result()

    def close(self) -> None:
        """Reject the pending and all later commands, so that no caller waits indefinitely."""
        self.is_closed = True
        self._reject_pending()

    def _enqueue_command(self, command: Callable[[], Any], future: Future[Any] | None) -> None:
        self._queue.put((command, future))
        if self.is_closed:  # checked after the put, so that either this thread or `close` finds the command
            self._reject_pending()

    def _reject_pending(self) -> None:
        with suppress(queue.Empty):
            while True:
                if future := self._queue.get_nowait()[1]:
                    future.set_exception(ServiceStoppedError("the sensor is stopping"))


def _run_command(command: Callable[[], Any], future: Future[Any] | None) -> None:
    try:
        result = command()
    except Exception as error:
        if future:
            future.set_exception(error)
        else:
            log.exception("a queued command failed")
    else:
        if future:
            future.set_result(result)
