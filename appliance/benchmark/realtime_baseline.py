"""Runs the fast baseline in a minimal capture loop at `FPS`, until the process is killed.

Usage: python -m emosense.appliance.benchmark.realtime_baseline MODEL_DIRECTORY VIDEO
"""

import sys
import time
from pathlib import Path
from typing import cast

import cv2

from emosense.appliance.benchmark.baselines import create_fast_pipeline
from emosense.appliance.benchmark.scenes import FPS
from emosense.firmware.capture.frame import Luma


def main(model_directory: str, video_path: str) -> None:
    process_frame, deadline = create_fast_pipeline(Path(model_directory)), time.monotonic()
    capture = cv2.VideoCapture(video_path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    print("ready", file=sys.stderr, flush=True)
    while True:
        has_frame, colour = capture.read()
        if not has_frame:
            capture.set(cv2.CAP_PROP_POS_FRAMES, 0)
            continue
        process_frame(cast(Luma, cv2.cvtColor(colour, cv2.COLOR_BGR2GRAY)), cast(Luma, colour))
        deadline += 1 / FPS
        time.sleep(max(deadline - time.monotonic(), 0))


if __name__ == "__main__":
    main(*sys.argv[1:])
