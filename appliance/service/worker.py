"""A thread for disk I/O or model fitting, which would otherwise stall frames and the watchdog."""

import threading
from collections.abc import Callable

from emosense.appliance.service.command_queue import CommandQueue


class Worker:
    """Runs jobs in FIFO order.

    A job changes service state by posting a command to the frame loop. Neither thread ever waits for the
    other, so they cannot deadlock.
    """

    def __init__(self, loop_commands: CommandQueue, name: str = "worker") -> None:
        self._loop_commands, self._jobs = loop_commands, CommandQueue()
        self._thread = threading.Thread(target=self._run_jobs, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Finish the jobs queued so far, reject later ones, and wait for the thread to exit."""
        self._jobs.post(self._jobs.close)
        self._thread.join()

    def post[**P](self, job: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Queue `job` and return at once. If it raises, the error is logged."""
        self._jobs.post(job, *args, **kwargs)

    def call[**P, R](self, job: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Wait for `job`, and return its result or raise its error."""
        self._loop_commands.require_other_thread()
        return self._jobs.call(job, *args, **kwargs)

    def call_and_publish[**P, R](self, job: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Like `call`, but also wait for the commands that `job` posts, so that the snapshot shows them."""
        try:
            return self.call(job, *args, **kwargs)
        finally:
            self._loop_commands.flush()

    def _run_jobs(self) -> None:
        while not self._jobs.is_closed:
            self._jobs.run_pending(None)
