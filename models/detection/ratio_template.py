"""The ratio-template detector (Anderson and McOwan 2006), which tests luminance ratios of facial regions."""

from math import log, prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from emosense.firmware.kernels import Hit, ImagePyramid, compute_integral_image, merge_peaks
from emosense.models import WEIGHTS_DIRECTORY
from emosense.models.detection.geometry import Box
from emosense.models.detection.multiscale_scan import generate_scales

Array = NDArray[np.float32]

TEMPLATE_CELLS = 20  # per side of the face
# Left, top, width and height in cells. From the eyes it is 5 cells up to the forehead and down to the nose
# tip, 8 to the mouth and to the other eye, and 13 to the chin: integer approximations of the golden ratio.
_LEFT_REGIONS = {
    "forehead": (5, 2, 4, 2),
    "brow": (4, 5, 4, 1),
    "eye": (5, 6, 3, 2),
    "cheek": (4, 9, 4, 3),
    "lip": (4, 12, 3, 2),
    "corner": (5, 14, 3, 2),
}
REGIONS = {
    "glabella": (8, 3, 4, 2),
    "bridge": (9, 6, 2, 3),
    "nose": (9, 9, 2, 3),
    "nostrils": (8, 12, 4, 2),
    "mouth": (6, 15, 8, 1),
    "chin": (8, 18, 4, 2),
    **{f"left {name}": region for name, region in _LEFT_REGIONS.items()},
    **{f"right {name}": (TEMPLATE_CELLS - x - w, y, w, h) for name, (x, y, w, h) in _LEFT_REGIONS.items()},
}


def _parse_relations(*rules: str) -> NDArray[np.intp]:
    """Return rows of (brighter, darker) region indices. A lateral rule gives two: left, then right."""
    rows = []
    for names in map(str.split, rules):
        for side in ("left", "right") if set(names) & set(_LEFT_REGIONS) else ("",):
            rows.append(
                [list(REGIONS).index(f"{side} {name}" if name in _LEFT_REGIONS else name) for name in names]
            )
    return np.array(rows)


ESSENTIAL_RELATIONS = _parse_relations(
    "cheek eye", "bridge eye", "nose eye", "glabella eye", "lip eye", "nose mouth"
)
CONFIRMING_RELATIONS = _parse_relations(
    "forehead eye", "cheek brow", "cheek corner", "nose corner", "chin eye", "nose nostrils", "glabella mouth"
)
MIN_LUMINANCE_RATIO = 1.1
MIN_ESSENTIAL_COUNT = 10  # of 11
MIN_CONFIRMING_COUNT = 8  # of 12
MAX_ASYMMETRY_RATIO = 1.8  # a relation's luminance ratio on one side, divided by that on the other
SCALE_STEP = 1.15
MAX_WINDOWS_PER_SIZE = 2000
MAX_CANDIDATES = 120  # that reach the morphological stage
MASKS_PATH = WEIGHTS_DIRECTORY / "ratio_template.npy"
MOTION_LOGIT_BONUS = 0.7  # for a candidate whose pixels changed
HISTORY_LOGIT_BONUS = 1.5  # for a candidate that was a face in the previous frame
FULL_SCAN_INTERVAL_FRAMES = 16


class RatioTemplateDetector:
    def __init__(self, min_size: int = 40, max_size: int = 0) -> None:
        """A `max_size` of 0 means no limit."""
        self._min_size, self._max_size = max(min_size, TEMPLATE_CELLS), max_size or 1 << 30
        self._masks = np.load(MASKS_PATH)
        self.reset()

    def reset(self) -> None:
        self._frame_index = 0
        self._faces: list[Hit] = []
        self._previous_image: ImagePyramid | None = None

    def detect_boxes(self, image: ImagePyramid) -> list[Box]:
        """Return the faces in a single image, in descending logit."""
        candidates = find_candidates(image, self._list_sizes(image))
        logits = extract_features(image, candidates) @ self._masks
        return [_to_box(face) for face in _suppress_non_maxima(candidates, logits)]

    def track_boxes(self, image: ImagePyramid) -> list[Box]:
        """Return the faces in the next video frame. Between full scans, search only near known faces."""
        sizes = self._list_sizes(image)
        if self._frame_index % FULL_SCAN_INTERVAL_FRAMES == 0:
            candidates = find_candidates(image, sizes)
        else:
            searches = [
                (size, face) for face in self._faces for size in sizes if _is_similar_size(size, face)
            ]
            candidates = [hit for size, face in searches for hit in _match_template(image, size, face)]
        logits = extract_features(image, candidates) @ self._masks
        for index in np.flatnonzero(logits > -MOTION_LOGIT_BONUS - HISTORY_LOGIT_BONUS).tolist():
            hit = candidates[index]
            logits[index] += HISTORY_LOGIT_BONUS * any(
                _is_overlapping(hit, face) and _is_similar_size(hit[2], face) for face in self._faces
            )
            if self._previous_image:
                change = _crop_hit(image, hit) - _crop_hit(self._previous_image, hit)
                logits[index] += MOTION_LOGIT_BONUS * min(float(np.abs(change - change.mean()).mean()) / 4, 1)
        self._faces = _suppress_non_maxima(candidates, logits)
        self._previous_image = ImagePyramid(image.pixels.copy())
        self._frame_index += 1
        return [_to_box(face) for face in self._faces]

    def _list_sizes(self, image: ImagePyramid) -> list[float]:
        return list(
            generate_scales(self._min_size, SCALE_STEP, min(image.width, image.height, self._max_size))
        )


def find_candidates(image: ImagePyramid, sizes: list[float]) -> list[Hit]:
    """Return up to MAX_CANDIDATES template matches over the face `sizes`, in descending score."""
    hits = [hit for size in sizes for hit in _match_template(image, size)]
    return sorted(hits, key=lambda hit: -hit[3])[:MAX_CANDIDATES]


def _match_template(image: ImagePyramid, size: float, around: Hit | None = None) -> list[Hit]:
    """Return the merged windows of `size` pixels that satisfy the relations; only near `around`, if given."""
    downscale = 1 << image.select_octave(size / TEMPLATE_CELLS / 1.25)
    pixels, cell_pixels = image.get_octave(downscale.bit_length() - 1), size / TEMPLATE_CELLS / downscale
    left = top = 0
    if around:
        left, top = (max(round((coordinate - 0.8 * size) / downscale), 0) for coordinate in around[:2])
        extent = round(1.6 * size / downscale)
        pixels = np.ascontiguousarray(pixels[top : top + extent, left : left + extent])
    side, regions = round(TEMPLATE_CELLS * cell_pixels), np.array(list(REGIONS.values()))
    row_count, column_count = pixels.shape[0] - side + 1, pixels.shape[1] - side + 1
    if row_count < 1 or column_count < 1:
        return []
    integral_image = compute_integral_image(pixels)
    (x0, y0), (x1, y1) = (
        np.rint(corners * cell_pixels).astype(int).T
        for corners in (regions[:, :2], regions[:, :2] + regions[:, 2:])
    )
    areas = ((x1 - x0) * (y1 - y0)).astype(np.float32)
    shifted = sliding_window_view(integral_image, (row_count, column_count))

    def compute_region_means(i: int) -> Array:
        total = shifted[y1[i], x1[i]] - shifted[y0[i], x1[i]] - shifted[y1[i], x0[i]] + shifted[y0[i], x0[i]]
        return np.asarray(total.astype(np.float32) / areas[i])

    # At most one essential relation may fail, so the first four reject most windows.
    means = {index: compute_region_means(index) for index in np.unique(ESSENTIAL_RELATIONS[:4]).tolist()}
    satisfied_counts = sum(
        (means[bright] > MIN_LUMINANCE_RATIO * means[dark]).view(np.uint8)
        for bright, dark in ESSENTIAL_RELATIONS[:4].tolist()
    )
    y, x = np.nonzero(np.greater_equal(satisfied_counts, 3))
    width, sums = integral_image.shape[1], integral_image.ravel()
    a, b, c, d = (sums[(v * width + u)[:, None] + y * width + x] for v in (y0, y1) for u in (x0, x1))
    passed, scores = _evaluate_relations(np.log((a - b - c + d).astype(np.float32) / areas[:, None] + 1))
    centres = (np.stack([x[passed] + left, y[passed] + top], 1) + side / 2) * downscale
    best = np.argsort(-scores[passed])[:MAX_WINDOWS_PER_SIZE]
    hits = zip(centres[best].tolist(), scores[passed][best].tolist(), strict=True)
    return merge_peaks([(u, v, size, score) for (u, v), score in hits], 0)


def _evaluate_relations(log_means: Array) -> tuple[NDArray[np.bool_], NDArray[np.int64]]:
    """Return (passed, score) per window, for log luminances `log_means` of shape [regions, windows]."""
    essential, confirming = (
        log_means[relations[:, 0]] - log_means[relations[:, 1]]
        for relations in (ESSENTIAL_RELATIONS, CONFIRMING_RELATIONS)
    )
    passed = (essential > log(MIN_LUMINANCE_RATIO)).sum(0) >= MIN_ESSENTIAL_COUNT
    passed &= (confirming > log(MIN_LUMINANCE_RATIO)).sum(0) >= MIN_CONFIRMING_COUNT
    asymmetry = np.abs(essential[0:10:2] - essential[1:10:2])
    passed &= asymmetry[0] < log(MAX_ASYMMETRY_RATIO)
    contrast = np.minimum(np.vstack([essential, confirming]), 0.35).sum(0) - asymmetry.sum(0) / 2
    return passed, (np.maximum(contrast, 0) ** 2).astype(np.int64)


def _crop_hit(image: ImagePyramid, hit: Hit) -> Array:
    return image.crop_box((*hit[:3], 0), TEMPLATE_CELLS).astype(np.float32)


def extract_features(image: ImagePyramid, candidates: list[Hit]) -> Array:
    """Return one row per candidate. Its dot product with the masks is the face logit.

    A row has three maps, each added to its mirror image: two black top-hats that respond to the eyes and
    mouth, and the luminance. Then come the symmetry of each map, the log template score, and a constant 1.
    """
    crops = np.array([_crop_hit(image, hit) for hit in candidates], np.float32)
    crops = crops.reshape(-1, TEMPLATE_CELLS, TEMPLATE_CELLS)
    top_hats = np.sqrt(_compute_black_top_hat(crops, 1, 5)), np.sqrt(_compute_black_top_hat(crops, 2, 7))
    maps = np.stack([*top_hats, crops], 1)[..., 2:-1, 3:-3]
    maps = maps - maps.mean((2, 3), keepdims=True)
    maps /= np.sqrt((maps * maps).sum((2, 3), keepdims=True)) + 1e-3
    half_maps = (maps + maps[..., ::-1])[..., : maps.shape[3] // 2]
    symmetry, log_scores = (maps * maps[..., ::-1]).sum((2, 3)), np.log1p([hit[3] for hit in candidates])
    flattened = half_maps.reshape(len(candidates), prod(half_maps.shape[1:]))
    return np.column_stack([flattened, symmetry, log_scores, np.ones(len(candidates))]).astype(np.float32)


def _compute_black_top_hat(crops: Array, axis: int, length: int) -> Array:
    """Return the closing of `crops` by a line of `length` pixels along `axis`, minus `crops`."""
    closed, padding = crops, [(length // 2 * (i == axis),) * 2 for i in range(3)]
    for reduce in (np.max, np.min):
        closed = reduce(sliding_window_view(np.pad(closed, padding, "edge"), length, axis), -1)
    return closed - crops


def _suppress_non_maxima(candidates: list[Hit], logits: Array) -> list[Hit]:
    faces: list[Hit] = []
    for index in np.argsort(-logits).tolist():
        if logits[index] >= 0 and not any(_is_overlapping(candidates[index], face) for face in faces):
            faces.append(candidates[index])
    return faces


def _is_similar_size(size: float, face: Hit) -> bool:
    return face[2] / 1.35 < size < face[2] * 1.35


def _is_overlapping(first: Hit, second: Hit) -> bool:
    return max(abs(first[0] - second[0]), abs(first[1] - second[1])) < max(first[2], second[2]) / 2


def _to_box(face: Hit) -> Box:
    x, y, size, _ = face
    return round(x - size / 2), round(y - size / 2), round(size), round(size)
