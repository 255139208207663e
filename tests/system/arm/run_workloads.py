"""run_workloads.py PEERS VIDEO: run each workload under the QEMU plugin instruction_counter.c.

The plugin prints a count at each getppid call. A workload's name, frame count and face count follow its two.
"""

import os
import sys
from itertools import islice
from pathlib import Path

from emosense.appliance.benchmark import baselines, scenes
from emosense.appliance.config import Settings
from emosense.appliance.pipeline.pipeline import Pipeline
from emosense.firmware.kernels import ImagePyramid
from emosense.models.detection.haar import HaarDetector


def measure_workload(name, jobs):
    """Run `jobs`, which each return a face count. The first is a warm-up, and is not measured."""
    jobs[0]()
    os.getppid()
    face_count = sum(job() for job in jobs[1:])
    os.getppid()
    print("case", name, len(jobs) - 1, face_count, flush=True)


frames = list(islice(scenes.read_video_frames(Path(sys.argv[2]), 320, 240), 121))
sampled_images = [pixels for _, pixels in frames[::30]]
pipeline, haar = Pipeline(Settings()), HaarDetector()
measure_workload(
    "video", [lambda frame=frame: len(pipeline.process_frame(*frame[::-1]).faces) for frame in frames]
)
measure_workload(
    "image", [lambda pixels=pixels: len(pipeline.process_image(pixels).faces) for pixels in sampled_images]
)
measure_workload(
    "cascade",
    [lambda pixels=pixels: len(haar.detect_boxes(ImagePyramid(pixels))) for pixels in sampled_images],
)
measure_workload(
    "fast-baseline", list(map(baselines.create_fast_baseline(Path(sys.argv[1])), sampled_images))
)
opencv_baseline = baselines.create_cascade_baselines()["OpenCV"]
measure_workload("opencv", list(map(opencv_baseline.prepare_frame, sampled_images)))
