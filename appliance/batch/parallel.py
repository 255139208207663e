"""An ordered parallel map over worker processes.

A single-threaded process forks its workers, which start at once and share the loaded model. Forking a
multi-threaded process can deadlock the child, so such a process spawns new interpreters instead. It uses
`subprocess`, because the `spawn` and `forkserver` methods of `multiprocessing` import the caller's `__main__`
module again, which would require a `__main__` guard in the user's program.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from emosense.appliance.batch import worker
from emosense.common.errors import EmosenseError

# multiprocessing is imported only where workers start: it would add 10 % to a run on one image.
if TYPE_CHECKING:
    from multiprocessing.connection import Connection

MIN_ITEMS_PER_WORKER = 4  # with fewer, a worker does not amortize its start-up
TARGET_BATCHES_PER_WORKER = 8
MAX_BATCH_SIZE = 32


def map_parallel[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], max_workers: int = 0
) -> Iterator[Result | EmosenseError]:
    """Yield `function(item)`, or the `EmosenseError` that it raises, for each of `items` in order.

    `max_workers` 0 means one per CPU core. `function`, `items` and the results must be picklable. Workers run
    ahead of the consumer by at most one pipe buffer, and exit when this generator is closed or its process
    dies; a process pool guarantees neither.
    """
    worker_count = min(max_workers or os.process_cpu_count() or 1, len(items) // MIN_ITEMS_PER_WORKER)
    if worker_count > 1 and _is_single_threaded():
        yield from _map_forked(function, items, worker_count)
    elif worker_count > 1 and _can_spawn_interpreter():
        yield from _map_spawned(function, items, worker_count)
    else:
        yield from (worker.process_item(function, item) for item in items)


def _is_single_threaded() -> bool:
    """Count OS threads, since `threading` misses those of native libraries. Return False without /proc."""
    try:
        return len(list(Path("/proc/self/task").iterdir())) == 1
    except OSError:
        return False


def _can_spawn_interpreter() -> bool:
    """Return False in a frozen or embedded Python, where `sys.executable` is the application itself."""
    return not getattr(sys, "frozen", False) and "python" in Path(sys.executable or "").name.lower()


def _map_forked[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], worker_count: int
) -> Iterator[Result | EmosenseError]:
    import multiprocessing

    batches = _split_into_batches(items, worker_count)
    readers: list[Connection] = []

    def run_worker(index: int, writer: "Connection") -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        for reader in readers:  # an inherited read end would prevent EPIPE when the parent dies
            reader.close()
        worker.send_results(function, batches[index::worker_count], writer)

    with ExitStack() as stack:
        for index in range(worker_count):
            reader, writer = multiprocessing.Pipe(duplex=False)
            readers.append(stack.enter_context(reader))
            process = multiprocessing.get_context("fork").Process(
                target=run_worker, args=(index, writer), daemon=True
            )
            with writer:
                process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
        yield from _receive_results(readers, len(batches))


def _map_spawned[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], worker_count: int
) -> Iterator[Result | EmosenseError]:
    """`worker.main` is the other side of this protocol."""
    task = pickle.dumps((function, Image.MAX_IMAGE_PIXELS))
    with ExitStack() as stack:
        connections = [stack.enter_context(_spawn_worker()) for _ in range(worker_count)]
        with _translate_disconnect():
            for connection in connections:
                connection.send_bytes(task)
        # A worker takes hundreds of milliseconds to import NumPy and load the model. Until all are ready,
        # items are processed here, so the first result is not delayed and a short list does not wait.
        for next_index, item in enumerate(items):
            if all(connection.poll() for connection in connections):
                batches = _split_into_batches(items[next_index:], worker_count)
                break
            yield worker.process_item(function, item)
        else:
            return
        with _translate_disconnect():
            for index, connection in enumerate(connections):
                connection.recv_bytes()
                connection.send(batches[index::worker_count])
        yield from _receive_results(connections, len(batches))


@contextmanager
def _spawn_worker() -> Iterator["Connection"]:
    """Yield a duplex connection to a new worker, and kill the worker on exit."""
    import multiprocessing

    connection, worker_connection = multiprocessing.Pipe()
    # The workers already occupy the cores, so BLAS threads would only add start-up time and memory.
    overrides = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    with connection:
        with worker_connection:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", worker.__name__],
                stdin=worker_connection.fileno(),
                stdout=subprocess.DEVNULL,
                env=os.environ | overrides,
                process_group=0,  # only the parent handles Ctrl-C
            )
        try:
            yield connection
        finally:
            process.kill()
            process.wait()


def _split_into_batches[Item](items: Sequence[Item], worker_count: int) -> list[Sequence[Item]]:
    size = min(max(len(items) // (TARGET_BATCHES_PER_WORKER * worker_count), 1), MAX_BATCH_SIZE)
    return [items[start : start + size] for start in range(0, len(items), size)]


def _receive_results(connections: Sequence["Connection"], batch_count: int) -> Iterator[Any]:
    """Yield the results of `batch_count` batches that were assigned to `connections` round-robin."""
    for index in range(batch_count):
        with _translate_disconnect():
            results = connections[index % len(connections)].recv()
        yield from results


@contextmanager
def _translate_disconnect() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError):
        raise EmosenseError(
            "a worker process exited unexpectedly; if it ran out of memory, use --jobs 1"
        ) from None
