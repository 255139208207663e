"""Runs a camera in a worker process, because a thread that is blocked in a driver cannot be terminated.

The worker captures continuously and sends its latest frame only on request, so frames never queue.
"""

import json
import os
import select
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress

from emosense.common.errors import CHECK_NETWORK_REMEDY, CameraError, NoCameraError
from emosense.firmware.capture.capture_rate import CaptureRate
from emosense.firmware.capture.frame import (
    MAX_FRAME_INTERVAL_SECONDS,
    POLL_INTERVAL_SECONDS,
    CaptureConfig,
    Frame,
    FrameStream,
)
from emosense.firmware.capture.protocol import ACTIVE_REQUEST, FRAME_BODY, HEADER, IDLE_REQUEST, MessageType
from emosense.firmware.capture.shared_frames import SharedFrameReader

STALL_TIMEOUT_SECONDS = 3  # between consecutive frames
STALL_INTERVAL_COUNT = 3  # a slow network camera may be silent for this many of its frame intervals
RECEIVE_BYTES = 4096
SHUTDOWN_TIMEOUT_SECONDS = 0.7  # for the worker to close the camera before it is killed


def capture_frames(config: CaptureConfig, rate: CaptureRate) -> FrameStream:
    """Start a worker and yield its frames. Closing the stream terminates the worker."""
    with closing(SharedFrameReader()) as reader:
        yield from _run_worker(config, rate, reader)


def _run_worker(config: CaptureConfig, rate: CaptureRate, reader: SharedFrameReader) -> FrameStream:
    connection, worker_connection = socket.socketpair()
    with worker_connection:
        worker = subprocess.Popen(
            [sys.executable, "-P", "-m", "emosense.firmware.capture.worker"],
            stdin=worker_connection.fileno(),
            pass_fds=[reader.descriptor],
            stdout=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            process_group=0,  # so that only the daemon receives the terminal's SIGINT
        )
    try:
        with connection:
            # Not passed in argv, where any user could read the camera's password.
            connection.sendall(f"{json.dumps([reader.descriptor, config._asdict()])}\n".encode())
            yield from _receive_frames(connection, reader, config, rate)
    except (EOFError, ConnectionError):
        raise CameraError("the camera's process crashed") from None
    finally:
        with suppress(subprocess.TimeoutExpired):
            worker.wait(SHUTDOWN_TIMEOUT_SECONDS)
        worker.kill()
        # A worker in uninterruptible sleep survives SIGKILL; `subprocess` reaps it when it exits.
        with suppress(subprocess.TimeoutExpired):
            worker.wait(POLL_INTERVAL_SECONDS)


def _get_timeouts(
    config: CaptureConfig, last_message_type: int | None, interval_seconds: float
) -> tuple[float, float]:
    """Return (fault_timeout, kill_timeout) in seconds after `last_message_type` (None at startup).

    `interval_seconds` is the time between the last two messages.
    """
    if last_message_type is None:
        return 20, 60
    is_streaming = last_message_type == MessageType.FRAME
    if config.source.kind == "network":
        stall_timeout = min(max(STALL_INTERVAL_COUNT * interval_seconds, 5), MAX_FRAME_INTERVAL_SECONDS)
        return stall_timeout if is_streaming else 15, 30
    if is_streaming:
        return STALL_TIMEOUT_SECONDS, STALL_TIMEOUT_SECONDS
    return 3.5 + config.warm_up_seconds, 10 + config.warm_up_seconds


def _make_timeout_error(config: CaptureConfig, last_message_type: int | None) -> CameraError:
    is_streaming = last_message_type == MessageType.FRAME
    cause = "the camera has stopped sending frames" if is_streaming else "the camera does not start"
    return CameraError(cause, CHECK_NETWORK_REMEDY if config.source.kind == "network" else None)


def _receive_frames(
    connection: socket.socket, reader: SharedFrameReader, config: CaptureConfig, rate: CaptureRate
) -> FrameStream:
    message_type, last_message_at, interval_seconds = None, time.monotonic(), 0.0
    received = b""
    while True:
        if len(received) < HEADER.size or len(received) < (
            end := HEADER.size + HEADER.unpack_from(received)[1]
        ):
            if select.select([connection], [], [], rate.poll_interval_seconds)[0]:
                if not (chunk := connection.recv(RECEIVE_BYTES)):
                    raise EOFError
                received += chunk
                continue
            silent_seconds = time.monotonic() - last_message_at
            fault_timeout, kill_timeout = _get_timeouts(config, message_type, interval_seconds)
            if silent_seconds > fault_timeout:
                yield _make_timeout_error(config, message_type)
            if silent_seconds > kill_timeout:
                raise _make_timeout_error(config, message_type)
            yield None
            continue
        message_type, body, received = received[0], received[HEADER.size : end], received[end:]
        interval_seconds = time.monotonic() - last_message_at
        if message_type == MessageType.FRAME:
            fields = FRAME_BODY.unpack(body)
            yield Frame(reader.read_pixels(*fields[:5]), *fields[5:])
        elif message_type == MessageType.RETRYING:
            yield CameraError(*json.loads(body))
        elif message_type != MessageType.LOADED:
            error_class = NoCameraError if message_type == MessageType.NO_CAMERA else CameraError
            raise error_class(*json.loads(body))
        last_message_at = time.monotonic()
        with suppress(ConnectionError):  # an exited worker's error message may still be in the socket buffer
            connection.send(IDLE_REQUEST if rate.is_idle else ACTIVE_REQUEST)
