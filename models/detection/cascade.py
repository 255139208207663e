"""A fixed-point Haar cascade: its tables, its file format, and the importer for OpenCV's XML."""

from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from emosense.common.errors import EmosenseError
from emosense.firmware.kernels import MAX_WINDOW_PIXELS, CascadeScanner

MAX_XML_BYTES = 16 << 20  # OpenCV's largest cascade is under 3 MiB
OPENCV_MIN_DEVIATION_FRACTION = 10 / 256  # of full scale; OpenCV skips windows at or below this deviation
MIN_GRAY_LEVELS = 64
MAX_STAGE_FEATURES = 5000
REMEDY = 'name one of OpenCV\'s upright Haar cascades in detector.cascade, or set it to ""'


class Cascade(NamedTuple):
    """The tables that the scan kernel documents. The field names are the array names in a cascade file."""

    features: NDArray[np.int32]
    stages: NDArray[np.int32]
    tone: NDArray[np.uint8]
    window: int
    margin: int
    flat: int

    def create_scanner(self, stride: int) -> CascadeScanner:
        return CascadeScanner(
            self.features, self.stages, self.tone, self.window, self.margin, stride, self.flat
        )


def save_cascade(cascade: Cascade, path: Path) -> None:
    np.savez_compressed(path, **cascade._asdict())


def load_cascade(path: Path) -> Cascade:
    """Read a bundled cascade. The file is trusted, and is not validated."""
    with np.load(path) as file:
        scalars = (int(file[name]) for name in ("window", "margin", "flat"))
        return Cascade(file["features"], file["stages"], file["tone"], *scalars)


def import_xml(path: Path) -> Cascade:
    """Convert an `opencv_traincascade` file of upright Haar stumps with a square window.

    Raises EmosenseError, with `path` in its message, for any other file.
    """
    try:
        if (size_bytes := path.stat().st_size) > MAX_XML_BYTES:
            raise EmosenseError(
                f"file size is {size_bytes} bytes, over the limit of {MAX_XML_BYTES >> 20} MiB"
            )
        cascade = _convert_xml(ElementTree.parse(path).getroot())
        cascade.create_scanner(1)  # the kernel validates the tables
    except OSError as error:
        raise EmosenseError(f"{path}: {error.strerror}", REMEDY) from error
    except EmosenseError as error:
        raise EmosenseError(f"{path}: {error}", REMEDY) from error
    except (ElementTree.ParseError, LookupError, ValueError, ArithmeticError) as error:
        raise EmosenseError(f"{path}: corrupt, or not a cascade ({error})", REMEDY) from error
    return cascade


def _parse_floats(text: str | None) -> list[float]:
    return [float(token) for token in (text or "").split()]


def _convert_xml(root: ElementTree.Element) -> Cascade:
    feature_type = root.findtext("cascade/featureType")
    if feature_type is None:
        raise EmosenseError("not a cascade in the format of OpenCV 2.4 and later")
    if feature_type.strip() != "HAAR":
        raise EmosenseError(f"{feature_type.strip()[:20]} features are not supported, only HAAR")
    if any(node.text != "0" for node in root.iterfind("cascade/features/_/tilted")):
        raise EmosenseError("tilted features are not supported")
    (width,), (height,) = (_parse_floats(root.findtext(f"cascade/{tag}")) for tag in ("width", "height"))
    if width != height or not 3 <= width <= MAX_WINDOW_PIXELS:
        raise EmosenseError(
            f"the window is {width:g}x{height:g}; it must be square, up to {MAX_WINDOW_PIXELS} pixels"
        )
    window = int(width)
    feature_rectangles = [
        [_parse_floats(rectangle.text) for rectangle in node]
        for node in root.iterfind("cascade/features/_/rects")
    ]
    features: list[list[int]] = []
    stages, gray_levels = [], 128
    for stage in root.iterfind("cascade/stages/_"):
        (stage_threshold,) = _parse_floats(stage.findtext("stageThreshold"))
        stumps = []
        for weak_classifier in stage.iterfind("weakClassifiers/_"):
            node = _parse_floats(weak_classifier.findtext("internalNodes"))
            if len(node) > 4:
                raise EmosenseError("trees are not supported, only stumps")
            below, above = _parse_floats(weak_classifier.findtext("leafValues"))
            geometry, max_gray_levels = _convert_feature(feature_rectangles[int(node[2])], window)
            gray_levels = min(gray_levels, max_gray_levels)
            stumps.append((geometry, node[3], below - above))
            stage_threshold -= above
        votes = [vote for *_, vote in stumps]
        # Rounding can add 0.5 per vote, and the sum must still fit in 16 bits.
        vote_scale = 30000 / max(
            sum(vote for vote in votes if vote > 0),
            -sum(vote for vote in votes if vote < 0),
            abs(stage_threshold),
        )
        if len(stumps) > MAX_STAGE_FEATURES:
            raise EmosenseError(f"a stage has {len(stumps)} features, over the limit of {MAX_STAGE_FEATURES}")
        features += [
            [*geometry, _to_q15(threshold), round(vote * vote_scale)] for geometry, threshold, vote in stumps
        ]
        # The stage threshold is the exact score of a training face, so subtract the expected rounding error.
        stages.append([len(features), round(stage_threshold * vote_scale - len(stumps) ** 0.5), 0])
    if not features:
        raise EmosenseError("the cascade has no stages")
    max_flat_norm = round(OPENCV_MIN_DEVIATION_FRACTION * gray_levels * (window - 2) ** 2)
    tone_curve = (np.arange(1024) * gray_levels // 1024).astype(np.uint8)
    return Cascade(
        np.array(features, np.int32), np.array(stages, np.int32), tone_curve, window, 1, max_flat_norm
    )


def _to_q15(threshold: float) -> int:
    return min(max(round(threshold * 32768), -32768), 32767)


def _convert_feature(rectangles: list[list[float]], window: int) -> tuple[list[int], int]:
    """Return (geometry, gray_levels) for OpenCV `rectangles`, each [x, y, width, height, weight].

    `geometry` is three rectangles, then the weights of the last two. `gray_levels` is the maximum number of
    pixel levels at which the feature's value fits in 16 bits.
    """
    rows = np.array([*rectangles, [0] * 5][:3], np.float64)
    if len(rectangles) not in (2, 3) or rows[0, 4] != -1 or np.any(rows != rows.clip(-4096, 4096).round()):
        raise EmosenseError(
            f"a feature must have 2 or 3 integer rectangles, the first of weight -1, got {rectangles[:4]}"
        )
    weights = np.zeros((window, window))
    for x, y, width, height, weight in rows.astype(int).tolist():
        weights[y : y + height, x : x + width] += weight
    gray_levels = int(32767 // max(weights[weights > 0].sum(), -weights[weights < 0].sum(), 1)) + 1
    if gray_levels < MIN_GRAY_LEVELS:
        raise EmosenseError(f"the value of the feature {rectangles} does not fit in 16 bits")
    return [int(value) for value in (*rows[:, :4].flat, *rows[1:, 4])], gray_levels
