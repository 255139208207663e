"""Lets the real picamera2 drive libcamera's virtual camera, in the daemon's capture worker.

It replaces only what a PC lacks: the display module, the DMA heap, and the sensor's raw modes.
"""

import contextlib
import mmap
import os
import sys
from unittest.mock import MagicMock


class MemoryAllocator:
    def allocate(self, configuration, _use_case):
        self._maps = {}
        self._buffers = {
            config.stream: [self._create_buffer(config) for _ in range(config.buffer_count)]
            for config in configuration
        }

    def _create_buffer(self, stream):
        descriptor, luma_bytes = os.memfd_create("frame"), stream.stride * stream.size.height
        os.ftruncate(descriptor, stream.frame_size)
        planes, offset = [], 0
        for length in (
            luma_bytes,
            luma_bytes // 4,
            luma_bytes // 4,
        ):  # the virtual camera aborts on fewer planes
            planes.append(plane := libcamera.FrameBuffer.Plane())
            plane.fd, plane.offset, plane.length = descriptor, offset, length
            offset += length
        buffer = libcamera.FrameBuffer(planes)
        self._maps[buffer] = mmap.mmap(descriptor, stream.frame_size)
        os.close(descriptor)
        return buffer

    def buffers(self, stream):
        return self._buffers.get(stream)

    def sync(self, _allocator, buffer, _write):
        return contextlib.nullcontext(self._maps[buffer])

    def _do_nothing(self, *_):
        pass

    acquire = release = close = _do_nothing


if "emosense.firmware.capture.worker" in sys.orig_argv:
    sys.modules["kms"] = MagicMock()
    import libcamera
    from picamera2 import picamera2

    picamera2.DmaAllocator = MemoryAllocator
    picamera2.Picamera2._get_raw_modes = lambda _: [{"format": "YUV420", "size": (640, 480)}]
