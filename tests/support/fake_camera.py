"""Input for the daemon: scenes of the demo's portraits, as a video file or through a fake camera."""

import os

import numpy as np

from emosense.firmware.capture.demo import compose_frame, load_portraits


def make_scene(*labels, width=640, height=480):
    """Return an image with one portrait for each of `labels` ("happy" or "neutral"), side by side."""
    portraits, top = load_portraits(), (height - 240) // 2
    placements = [(portraits[label], 40 + 320 * index, top) for index, label in enumerate(labels)]
    return compose_frame(placements, width, height)


def make_crowd_scene():
    """Return a 1280x960 image with 50 smiling faces of about 50 pixels."""
    portrait = load_portraits()["happy"][::2, ::2]
    placements = [(portrait, 125 * (index % 10), 130 * (index // 10)) for index in range(50)]
    return compose_frame(placements, 1280, 960)


def make_wide_scene(width=1920, height=1080):
    """Return an image with one smiling face of about 73 pixels, at 3/4 of its width and 1/3 of its height."""
    import cv2

    portrait = cv2.resize(load_portraits()["happy"], None, fx=0.73, fy=0.73, interpolation=cv2.INTER_AREA)
    return compose_frame([(portrait, width * 3 // 4 - 88, height // 3 - 88)], width, height)


def write_clip(path, *segments, fps=15):
    """Write an MJPEG video of `segments`, each (image, duration in seconds), and return `path`."""
    import cv2

    height, width = segments[0][0].shape
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), fps, (width, height))
    for image, duration_seconds in segments:
        for _ in range(round(duration_seconds * fps)):
            writer.write(cv2.cvtColor(image, cv2.COLOR_GRAY2BGR))
    writer.release()
    return path


class FakeClock:
    """Replaces a module's `time`."""

    now = 100.0

    def monotonic(self):
        return self.now

    def sleep(self, duration_seconds):
        self.now += duration_seconds


class FakeCamera:
    """Controls fakes/picamera2, in another process, through the files in `directory`."""

    def __init__(self, directory):
        self.directory = directory
        directory.mkdir(parents=True, exist_ok=True)
        self.set_failure_mode("none")
        self.show_portraits()

    def show_portraits(self, *labels):
        self.show_image(make_scene(*labels))

    def show_image(self, image):
        np.save(self.directory / "next.npy", image)
        (self.directory / "next.npy").replace(self.directory / "frame.npy")

    def set_failure_mode(self, mode):
        """`mode` is, for example, none, missing, unplugged, blocking, frozen or crashing."""
        (self.directory / "next").write_text(mode)
        (self.directory / "next").replace(self.directory / "failure_mode")

    def get_sensor_fps(self):
        """Return the frame rate that the sensor has applied, or None while that is unknown."""
        path = self.directory / "frame_duration"
        microseconds = path.read_text() if path.exists() else ""
        return round(1e6 / int(microseconds)) if microseconds else None

    def get_owner_pid(self):
        """Return the id of the process that has the camera open, or None."""
        try:
            pid = int((self.directory / "owner.pid").read_text())
            os.kill(pid, 0)
        except (OSError, ValueError):
            return None
        return pid
