"""The anonymous shared memory through which the capture worker passes pixels to the daemon.

It has two slots. The worker overwrites one with each new frame, while the daemon may be reading the other.
They swap when the worker sends a message, which it does only after the daemon has requested one.
"""

import mmap
import os
from functools import cached_property

from emosense.media.luma_plane import Luma, LumaPlane

SLOT_BYTES = 32 << 20  # holds the largest camera.size; only the pages that are written occupy memory


def _create_anonymous_memory() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("emosense frames")
    # macOS and conda's builds of Python have no memfd, and a temporary file would put images on the disk.
    import _posixshmem  # type: ignore[import-not-found]

    name = f"/{os.urandom(12).hex()}"
    descriptor: int = _posixshmem.shm_open(name, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)
    _posixshmem.shm_unlink(name)
    return descriptor


class SharedFrameReader:
    def __init__(self) -> None:
        self.descriptor = _create_anonymous_memory()

    @cached_property
    def _memory(self) -> memoryview:
        """Mapped on first use, because the worker sets the size."""
        return memoryview(mmap.mmap(self.descriptor, 2 * SLOT_BYTES, prot=mmap.PROT_READ))

    def read_pixels(self, offset: int, width: int, height: int, stride: int, is_limited_range: bool) -> Luma:
        data = self._memory[offset : offset + height * stride]
        return LumaPlane(data, width, height, stride, is_limited_range).to_array()

    def close(self) -> None:
        vars(self).pop("_memory", None)
        os.close(self.descriptor)


class SharedFrameWriter:
    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._offset = descriptor, 0

    @cached_property
    def _memory(self) -> mmap.mmap:
        """Mapped on first use, so that a failure is reported like one of the camera."""
        os.ftruncate(self._descriptor, 2 * SLOT_BYTES)
        return mmap.mmap(self._descriptor, 2 * SLOT_BYTES)

    def write_plane(self, plane: LumaPlane) -> int:
        """Copy `plane` to the worker's slot, and return that slot's offset."""
        if len(plane.data) > SLOT_BYTES:
            raise ValueError(f"a frame of {plane.width}x{plane.height} exceeds {SLOT_BYTES} bytes")
        self._memory[self._offset : self._offset + len(plane.data)] = plane.data
        return self._offset

    def swap_slots(self) -> None:
        self._offset ^= SLOT_BYTES
