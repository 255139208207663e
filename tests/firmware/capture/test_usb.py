"""Webcams, behind a stand-in for OpenCV's V4L2 back end (cap_v4l.cpp)."""

from itertools import islice

import cv2
import numpy as np
import pytest

from emosense.common.errors import CameraError
from emosense.firmware.capture import usb
from emosense.firmware.capture.camera_source import CameraSource
from emosense.firmware.capture.capture_rate import CaptureRate
from emosense.firmware.capture.frame import CaptureConfig

# The highest frame rate of each size, like those of a USB 2 webcam.
YUYV_MODES = {(320, 240): 30, (640, 480): 30, (1280, 720): 10, (1280, 960): 7.5}
MJPG_MODES = dict.fromkeys(YUYV_MODES, 30)


class FakeVideoCapture:
    """It opens as YUYV, selects the nearest size, and keeps the lowest rate that a mode has forced on it.

    The left half of its image is black, and the right half white. Its first frame is truncated.
    """

    def __init__(self, modes_by_fourcc):
        self._modes_by_fourcc, self._frame_count = modes_by_fourcc, 0
        self.fourcc, self.size, self.fps, self._width, self._converts = usb.YUYV, (640, 480), 30, 0, True

    def isOpened(self):
        return True

    def set(self, property_id, value):
        match property_id:
            case cv2.CAP_PROP_FOURCC:
                self.fourcc = value if value in self._modes_by_fourcc else usb.YUYV
            case cv2.CAP_PROP_FRAME_WIDTH:
                self._width = value
            case cv2.CAP_PROP_FRAME_HEIGHT:
                sizes = self._modes_by_fourcc[self.fourcc]
                self.size = min(sizes, key=lambda size: abs(size[0] - self._width) + abs(size[1] - value))
            case cv2.CAP_PROP_FPS:
                self.fps = value
            case cv2.CAP_PROP_CONVERT_RGB:
                self._converts = value
        self.fps = min(self.fps, self._modes_by_fourcc[self.fourcc][self.size])
        return True

    def get(self, property_id):
        values = {cv2.CAP_PROP_FRAME_WIDTH: self.size[0], cv2.CAP_PROP_FRAME_HEIGHT: self.size[1]}
        return float((values | {cv2.CAP_PROP_FOURCC: self.fourcc, cv2.CAP_PROP_FPS: self.fps})[property_id])

    def grab(self):
        self._frame_count += 1
        return self._frame_count < 3

    def retrieve(self):
        assert not self._converts
        is_white = np.broadcast_to(np.arange(self.size[0]) >= self.size[0] / 2, self.size[::-1])
        if self.fourcc == usb.MJPG:
            data = cv2.imencode(".jpg", is_white * np.uint8(255))[1]
        else:
            data = np.dstack([np.where(is_white, 235, 16), np.full(is_white.shape, 128)]).astype(np.uint8)
        return True, data.reshape(1, -1)[:, : 20 if self._frame_count == 1 else None]

    def release(self):
        pass


@pytest.fixture
def open_webcam(monkeypatch):
    """A function that returns a FakeVideoCapture and its stream of frames."""

    def open_with_modes(modes_by_fourcc, *size, **options):
        camera = FakeVideoCapture(modes_by_fourcc)
        monkeypatch.setattr(cv2, "VideoCapture", lambda *_: camera)
        config = CaptureConfig(CameraSource.parse("usb:0"), *size, **options)
        return camera, usb.capture_frames(config, CaptureRate(1e9), 0)

    return open_with_modes


@pytest.mark.parametrize(
    ("has_mjpeg", "size", "expected_fourcc", "expected_fps"),
    [(True, (640, 480), usb.YUYV, 15), (True, (1280, 720), usb.MJPG, 15), (False, (1280, 720), usb.YUYV, 10)],
)
def test_mjpeg_is_used_only_where_yuyv_is_too_slow(
    open_webcam, has_mjpeg, size, expected_fourcc, expected_fps
):
    camera, frames = open_webcam(
        {usb.YUYV: YUYV_MODES} | ({usb.MJPG: MJPG_MODES} if has_mjpeg else {}), *size
    )
    pixels = next(frames).plane.to_array()
    assert (camera.fourcc, camera.fps, pixels.shape) == (expected_fourcc, expected_fps, size[::-1])
    assert (pixels[0, 0], pixels[0, -1]) == (0, 255)
    with pytest.raises(CameraError, match="unplugged"):
        next(frames)


def test_fixed_size_is_stretched_to_the_aspect_ratio_and_reduced(open_webcam):
    _, frames = open_webcam({usb.YUYV: {(640, 480): 30}}, 160, 160, aspect_ratio=16 / 9)
    assert [frame.plane[1:3] for frame in islice(frames, 1)] == [(160, 90)]


@pytest.mark.parametrize(("missing_size", "expected_size"), [(None, (1280, 960)), ((1280, 960), (640, 480))])
def test_crop_selects_a_larger_size_only_of_the_same_shape(open_webcam, missing_size, expected_size):
    modes = {
        fourcc: {size: fps for size, fps in sizes.items() if size != missing_size}
        for fourcc, sizes in [(usb.YUYV, YUYV_MODES), (usb.MJPG, MJPG_MODES)]
    }
    camera, frames = open_webcam(modes, crop=(0.5, 0.25, 0.5, 0.5))
    pixels = next(frames).plane.to_array()
    assert (camera.size, camera.fps) == (expected_size, 15)
    assert pixels.shape == (expected_size[1] // 2, expected_size[0] // 2) and pixels.min() == 255
