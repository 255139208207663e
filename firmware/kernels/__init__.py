"""The integer kernels: Cython in pure-Python mode, structured so that the compiler vectorises them.

`setup.py` compiles each module here once for each instruction set, and this module imports the best one
that the CPU supports. `EMOSENSE_VECTORS=128` restricts an x86 CPU to 128-bit vectors, the width of NEON.
"""

import os
import platform
from importlib import import_module
from typing import TYPE_CHECKING

_use_avx2 = os.environ.get("EMOSENSE_VECTORS") != "128" and import_module(".base.linear", __name__).has_avx2()
_BASE_INSTRUCTION_SETS = {"aarch64": "NEON", "arm64": "NEON", "x86_64": "SSE2"}
INSTRUCTION_SET = "AVX2" if _use_avx2 else _BASE_INSTRUCTION_SETS.get(platform.machine(), "none")

if TYPE_CHECKING:
    from emosense.firmware.kernels import cascade, changes, grouping, image, linear
else:
    cascade, changes, grouping, linear, image = (
        import_module(f".{'avx2' if _use_avx2 else 'base'}.{name}", __name__)
        for name in ("cascade", "changes", "grouping", "linear", "image")
    )

ImagePyramid = image.ImagePyramid
normalise_rows = image.normalise_rows
extract_luma = image.extract_luma
mark_changes = changes.mark_changes
find_changed_bounds = changes.find_changed_bounds
CascadeScanner = cascade.CascadeScanner
TILE_SIZE_PIXELS = cascade.TILE_SIZE_PIXELS
group_neighbours = grouping.group_neighbours
merge_peaks = grouping.merge_peaks
project_vector = linear.project_vector
round_values = linear.round_values
compute_softmax = linear.compute_softmax
compute_margins = linear.compute_margins
apply_affine_map = linear.apply_affine_map
compute_patch_distance = linear.compute_patch_distance
estimate_shift = linear.estimate_shift
equalise_histogram = linear.equalise_histogram
compute_integral_image = linear.compute_integral_image
MAX_WINDOW_PIXELS = cascade.MAX_WINDOW_PIXELS
Hit = tuple[float, float, float, int]  # centre x, centre y, side and score
