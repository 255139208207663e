"""The wire protocol between the daemon and the capture worker. Pixels pass through `shared_frames` instead.

The daemon sends that memory's descriptor and the CaptureConfig as one line of JSON. Then it sends one request
each time it is ready for a message. A message from the worker is HEADER followed by a body.
"""

import json
import struct
from enum import IntEnum

from emosense.common.errors import CameraError
from emosense.firmware.capture.frame import RawFrame

HEADER = struct.Struct("=BI")  # message type, body size
FRAME_BODY = struct.Struct("=IIII?dddI")  # the shared memory offset, then LumaPlane's and RawFrame's fields
ACTIVE_REQUEST, IDLE_REQUEST = b"A", b"I"  # each also sets the worker's CaptureRate


class MessageType(IntEnum):
    LOADED = 0  # the camera libraries are imported, which takes seconds on a slow board
    FRAME = 1
    # For the following types, the body is the JSON list [cause, remedy].
    RETRYING = 2  # recoverable: the worker keeps running
    FAULT = 3
    NO_CAMERA = 4


def encode_loaded() -> bytes:
    return HEADER.pack(MessageType.LOADED, 0)


def encode_frame(frame: RawFrame, offset: int) -> bytes:
    body = FRAME_BODY.pack(offset, *frame.plane[1:], *frame[1:])
    return HEADER.pack(MessageType.FRAME, len(body)) + body


def encode_error(message_type: MessageType, error: CameraError) -> bytes:
    body = json.dumps([str(error), error.remedy]).encode()
    return HEADER.pack(message_type, len(body)) + body
