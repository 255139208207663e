"""Prints a checksum of the kernels' outputs for the demo's portraits."""

import hashlib

from emosense.firmware.capture.demo import load_portraits
from emosense.firmware.kernels import ImagePyramid
from emosense.models import WEIGHTS_DIRECTORY
from emosense.models.detection.cascade import load_cascade
from emosense.models.detection.haar import HaarDetector
from emosense.models.detection.region_proposal import RegionProposer, build_scan_levels

proposer = RegionProposer(load_cascade(WEIGHTS_DIRECTORY / "proposer.npz"))
results = []
for image in map(ImagePyramid, load_portraits().values()):
    proposals = proposer.propose_regions(image, build_scan_levels(image.width, image.height, 24, 0))
    results += [proposals, HaarDetector().detect_boxes(image)]
    for x, y, size, _ in proposals:
        patch = image.extract_patch((x, y, size, 0.3), (48, 1.0, 6))
        results += [patch, image.measure_quality((x, y, size, -0.2))]
print(len(results), hashlib.sha256(repr(results).encode()).hexdigest())
