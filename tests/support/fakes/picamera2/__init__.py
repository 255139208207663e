"""A fake picamera2: a Camera Module 2 on a Pi 5, with padded rows. See fake_camera.FakeCamera."""

import json
import mmap
import os
import resource
import signal
import threading
import time
from collections import deque
from pathlib import Path

import numpy as np

from .allocators import DmaAllocator

CONTROL_DIRECTORY = Path(os.environ["FAKE_CAMERA_DIRECTORY"])
IMAGE_PATH, FAILURE_MODE_PATH = (CONTROL_DIRECTORY / name for name in ("frame.npy", "failure_mode"))
FULL_CROP = (0, 0, 3280, 2464)
SENSOR_MODES = (
    {"size": (640, 480), "bit_depth": 10, "crop_limits": (1000, 752, 1280, 960)},
    {"size": (1640, 1232), "bit_depth": 10, "crop_limits": FULL_CROP},
    {"size": (1640, 1232), "bit_depth": 8, "crop_limits": FULL_CROP},
    {"size": (1920, 1080), "bit_depth": 10, "crop_limits": (680, 692, 1920, 1080)},
    {"size": (4056, 3040), "bit_depth": 12, "crop_limits": FULL_CROP},  # the HQ Camera's resolution
)
CSI_CAMERA_INFO = {"Model": "imx219", "Id": "/base/axi/pcie@120000/rp1/i2c@88000/imx219@10"}
SECOND_CSI_CAMERA_INFO = {"Model": "imx708_wide", "Id": "/base/axi/pcie@120000/rp1/i2c@80000/imx708@1a"}
WEBCAM_INFO = {"Model": "C270", "Id": "/base/axi/pcie@120000/rp1/usb@200000-1:1.0-046d:0825"}
CONTROL_DELAY_FRAME_COUNT = 6  # four queued requests, and the sensor's own delay of two frames
STARTUP_FRAME_COUNT = 8  # libcamera flags these frames, and picamera2 drops them

# Tests simulate a full disk with the daemon's RLIMIT_FSIZE, which a new capture worker inherits. Unlike a
# real camera, this one writes files, so it raises the soft limit to the hard limit.
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.getrlimit(resource.RLIMIT_FSIZE)[1],) * 2)


def read_failure_mode():
    with FAILURE_MODE_PATH.open("rb", buffering=0) as file:
        return file.read(100).decode()


if read_failure_mode() == "built for another NumPy":
    raise ValueError("numpy.dtype size changed, may indicate binary incompatibility")


class Request:
    def __init__(self, camera, buffer, shape):
        self.camera, self.buffer, self.shape = camera, buffer, shape

    def get_metadata(self):
        return {"SensorTimestamp": time.clock_gettime_ns(time.CLOCK_BOOTTIME)}

    def release(self):
        """As in picamera2, pending controls go with the recycled request, behind those already queued."""
        self.camera.queued_controls.append(self.camera.pending_controls)
        self.camera.pending_controls = {}


class MappedArray:
    def __init__(self, request, stream, write=True):
        assert stream == "main"
        self._request = request

    def __enter__(self):
        self.array = np.frombuffer(self._request.buffer, np.uint8).reshape(self._request.shape)
        return self

    def __exit__(self, *_):
        del self.array


class Picamera2:
    camera_controls = frozenset({"FrameDurationLimits", "AeExposureMode"})

    @staticmethod
    def global_camera_info():
        return {
            "missing": [],
            "unplugged": [],
            "a webcam": [WEBCAM_INFO],
            "two cameras": [CSI_CAMERA_INFO, SECOND_CSI_CAMERA_INFO],
        }.get(read_failure_mode(), [CSI_CAMERA_INFO])

    def __init__(self, camera_num=0):
        self.camera_properties = {"ColorFilterArrangement": 0} | self.global_camera_info()[camera_num]
        (CONTROL_DIRECTORY / "owner.pid").write_text(str(os.getpid()))
        self._frame_count, self._image_mtime_ns, self._buffer = 0, None, None
        self.pending_controls, self.queued_controls = {}, deque([{}] * CONTROL_DELAY_FRAME_COUNT)
        self.allocator = DmaAllocator()

    @property
    def sensor_modes(self):
        for mode in SENSOR_MODES:
            self.configure(self.create_preview_configuration(raw={"size": mode["size"]}))
        if read_failure_mode() == "failing to list its modes":
            raise RuntimeError("Configuration failed")
        return SENSOR_MODES

    def create_preview_configuration(self, **configuration):
        return {"raw": {"size": (640, 480)}, "buffer_count": 4} | configuration

    def configure(self, configuration):
        self.allocator.allocate(configuration)
        (CONTROL_DIRECTORY / "configuration.json").write_text(json.dumps(configuration))
        self._configuration = configuration

    def camera_configuration(self):
        return self._configuration

    def start(self):
        self._apply_controls(self._configuration["controls"])
        self._captured_at = time.monotonic()

    def set_controls(self, controls):
        self.pending_controls |= controls

    def _apply_controls(self, controls):
        if limits := controls.get("FrameDurationLimits"):
            (CONTROL_DIRECTORY / "frame_duration").write_text(str(limits[0]))
            self._period_seconds = float(os.environ.get("FAKE_CAMERA_PERIOD_SECONDS", limits[0] / 1e6))

    def capture_request(self, wait):
        self._apply_controls(self.queued_controls.popleft())
        now = time.monotonic()
        period_seconds = self._period_seconds * (1 if self._frame_count else 1 + STARTUP_FRAME_COUNT)
        self._captured_at = max(self._captured_at + period_seconds, now)
        time.sleep(min(capture_seconds := self._captured_at - now, wait))
        if capture_seconds > wait:
            raise TimeoutError
        failure_mode = read_failure_mode()
        if failure_mode == "blocking":
            threading.Event().wait()
        if failure_mode == "crashing":
            os.kill(os.getpid(), signal.SIGKILL)
        if failure_mode == "unplugged":
            time.sleep(wait)
            raise TimeoutError
        self._fill_buffer()
        self._frame_count += 1
        self._buffer[0] = self._first_level ^ (
            0 if failure_mode == "frozen" else self._frame_count % 8
        )  # noise
        return Request(self, self._buffer, self._shape)

    def _fill_buffer(self):
        """Scale the scene to the stream's size, as the ISP does, if the scene has changed."""
        if (mtime_ns := IMAGE_PATH.stat().st_mtime_ns) == self._image_mtime_ns:
            return
        (width, height), scene = self._configuration["main"]["size"], np.load(IMAGE_PATH)
        self._image_mtime_ns, self._shape = mtime_ns, (height * 3 // 2, -(-width // 128) * 128)
        array = np.full(self._shape, 255, np.uint8)
        rows, columns = (
            np.arange(height) * scene.shape[0] // height,
            np.arange(width) * scene.shape[1] // width,
        )
        array[:height, :width] = scene[rows][:, columns]
        self._buffer = self._buffer or mmap.mmap(-1, array.size)
        self._buffer[:], self._first_level = array.tobytes(), int(array[0, 0])

    def cancel_all_and_flush(self):
        pass

    def close(self):
        if self._buffer:
            self._buffer.close()  # raises BufferError if a view remains, as DmaAllocator.close does
        (CONTROL_DIRECTORY / "owner.pid").unlink()
