"""Runs `emosense` with an unthrottled demo source, so that the pipeline limits the frame rate."""

import time
from itertools import cycle, islice

from emosense.appliance.cli.cli import main
from emosense.firmware.capture import playback
from emosense.firmware.capture.frame import Frame

TWO_FACE_FRAME_RANGE = 46, 89  # the demo's frames that show both portraits


def generate_unthrottled_frames(recording, *_):
    images = [pixels for _, pixels in islice(recording, *TWO_FACE_FRAME_RANGE)]
    for pixels in cycle(images + images[::-1]):
        yield Frame(pixels, time.monotonic())


if __name__ == "__main__":
    playback.pace_frames = generate_unthrottled_frames
    main(prog_name="emosense")
