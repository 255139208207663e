"""The worker side of `map_parallel`, and the entry point of a spawned worker.

The top-level imports must stay cheap: the parent blocks until `main` has received the task.
"""

import pickle
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from emosense.common.errors import EmosenseError

if TYPE_CHECKING:
    from multiprocessing.connection import Connection


def process_item[Item, Result](function: Callable[[Item], Result], item: Item) -> Result | EmosenseError:
    """Return `function(item)`, or the `EmosenseError` that it raises."""
    try:
        return function(item)
    except EmosenseError as error:
        return error


def send_results[Item](
    function: Callable[[Item], object], batches: Iterable[Iterable[Item]], connection: "Connection"
) -> None:
    """Send one list of results per batch. Return early if the parent has closed `connection`."""
    with suppress(ConnectionError):
        for batch in batches:
            connection.send([process_item(function, item) for item in batch])


def main() -> None:
    """Over the socket on standard input: receive the task, signal readiness, and process the batches."""
    from multiprocessing.connection import Connection

    connection = Connection(sys.stdin.fileno())
    with suppress(EOFError, ConnectionError):  # the parent has exited
        function, max_image_pixels = pickle.loads(connection.recv_bytes())
        _configure_image_decoding(max_image_pixels)
        connection.send_bytes(b"ready")
        send_results(function, connection.recv(), connection)


def _configure_image_decoding(max_image_pixels: int | None) -> None:
    """Apply the parent's Pillow size limit, so that the same images are rejected in both processes."""
    from PIL import Image

    from emosense.media.image_reader import configure_pillow

    configure_pillow()
    Image.MAX_IMAGE_PIXELS = max_image_pixels


if __name__ == "__main__":
    main()
