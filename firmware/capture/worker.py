"""The capture worker process. Its stdin is a socket to the daemon, and it exits when that socket closes."""

import json
import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

from emosense.common.errors import CameraError, NoCameraError
from emosense.firmware.capture.camera_source import CameraSource
from emosense.firmware.capture.capture_rate import CaptureRate
from emosense.firmware.capture.frame import CaptureConfig, RawFrame, RawFrameStream
from emosense.firmware.capture.protocol import (
    IDLE_REQUEST,
    MessageType,
    encode_error,
    encode_frame,
    encode_loaded,
)
from emosense.firmware.capture.shared_frames import SharedFrameWriter

ORPHAN_TIMEOUT_SECONDS = 2


class MessageSender:
    """Buffers only the latest frame or recoverable error, and sends it once the daemon has requested one."""

    def __init__(self, connection: socket.socket, writer: SharedFrameWriter, rate: CaptureRate) -> None:
        self._connection, self._writer, self._rate = connection, writer, rate
        self._lock = threading.Lock()
        self._latest_message = b""
        self._is_requested = self._has_sent_loaded = self.is_disconnected = False

    def serve_requests(self) -> None:
        """Block, replying to each request, until the daemon closes the connection."""
        with suppress(OSError):
            while request := self._connection.recv(1):
                self._rate.set_idle(request == IDLE_REQUEST)
                with self._lock:
                    self._is_requested = True
                    self._send_if_requested()
        self.is_disconnected = True

    def send_loaded(self) -> None:
        """The daemon replies with one request, so it must be sent only once."""
        if not self._has_sent_loaded:
            self._has_sent_loaded = True
            self._connection.sendall(encode_loaded())

    def submit_item(self, item: RawFrame | CameraError) -> None:
        """Replace the buffered item with `item`."""
        with self._lock:
            if isinstance(item, RawFrame):
                self._latest_message = encode_frame(item, self._writer.write_plane(item.plane))
            else:
                self._latest_message = encode_error(MessageType.RETRYING, item)
            self._send_if_requested()

    def send_fatal_error(self, error: CameraError) -> None:
        message_type = MessageType.NO_CAMERA if isinstance(error, NoCameraError) else MessageType.FAULT
        with self._lock, suppress(OSError):
            self._connection.sendall(encode_error(message_type, error))

    def _send_if_requested(self) -> None:
        if self._is_requested and (message := self._latest_message):
            self._is_requested, self._latest_message = False, b""
            self._writer.swap_slots()
            self._connection.sendall(message)


def run_request_loop(sender: MessageSender) -> None:
    sender.serve_requests()
    time.sleep(ORPHAN_TIMEOUT_SECONDS)
    os._exit(1)  # the main thread is blocked in the driver, and a killed daemon cannot terminate this process


def open_backend(config: CaptureConfig, rate: CaptureRate, on_loaded: Callable[[], None]) -> RawFrameStream:
    """Import only what `config.source` needs: a network camera uses neither NumPy nor the board's devices."""
    if config.source.kind == "network":
        from emosense.firmware.capture import ip_camera

        return ip_camera.capture_frames(config, rate)
    from emosense.firmware.capture.device_selection import open_device

    return open_device(config, rate, on_loaded)


def run_capture_loop(sender: MessageSender, config: CaptureConfig, rate: CaptureRate) -> None:
    with closing(open_backend(config, rate, sender.send_loaded)) as frames:
        sender.send_loaded()
        for item in frames:
            if sender.is_disconnected:
                return
            sender.submit_item(item)


def main() -> None:
    os.environ.setdefault("LIBCAMERA_LOG_LEVELS", "*:ERROR")  # otherwise every retry writes to the journal
    connection = socket.socket(fileno=sys.stdin.fileno())
    if not (config_line := sys.stdin.readline()):
        return
    descriptor, fields = json.loads(config_line)
    config = CaptureConfig(
        **fields | {"source": CameraSource(*fields["source"]), "crop": tuple(fields["crop"])}
    )
    rate = CaptureRate(config.fps)
    sender = MessageSender(connection, SharedFrameWriter(descriptor), rate)
    threading.Thread(target=run_request_loop, args=[sender], daemon=True).start()
    try:
        run_capture_loop(sender, config, rate)
    except CameraError as error:
        sender.send_fatal_error(error)
    except Exception as error:  # camera libraries raise many exception types, and all must reach the daemon
        sender.send_fatal_error(CameraError(f"the camera failed: {error.__cause__ or error}"))


if __name__ == "__main__":
    main()
