"""Face detection and alignment, with the methods that `DetectorSettings` selects."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from emosense.appliance.config.pipeline_settings import DetectorSettings
from emosense.firmware.kernels import ImagePyramid
from emosense.media.orientation import contains_point
from emosense.models.detection.cascade import import_xml
from emosense.models.detection.geometry import Box, Detection, RotatedBox
from emosense.models.detection.haar import HaarDetector
from emosense.models.detection.two_stage_detector import TwoStageDetector
from emosense.models.detection.verifier import Verifier

# Face sizes are estimates, so the size filter uses this fraction of `min_face`. Otherwise a face of
# exactly `min_face` pixels would be accepted intermittently.
MIN_SIZE_TOLERANCE = 0.8


class _BoxDetector:
    """Adapts a detector that returns only bounding boxes and cannot use tracking predictions."""

    def __init__(self, settings: DetectorSettings) -> None:
        self._detect_boxes: Callable[[ImagePyramid], list[Box]]
        self.reset: Callable[[], None]
        if settings.method == "haar":
            cascade = import_xml(Path(settings.cascade).expanduser()) if settings.cascade else None
            haar_detector = HaarDetector(cascade, settings.min_face, settings.max_face)
            self._detect_boxes = self._track_boxes = haar_detector.detect_boxes
            self.reset = lambda: None
        else:
            from emosense.models.detection.ratio_template import RatioTemplateDetector

            template_detector = RatioTemplateDetector(settings.min_face, settings.max_face)
            self._detect_boxes = template_detector.detect_boxes
            self._track_boxes = template_detector.track_boxes
            self.reset = template_detector.reset

    def detect_in_image(self, image: ImagePyramid) -> list[Detection]:
        return [Detection.from_box(box) for box in self._detect_boxes(image)]

    def detect_in_frame(
        self, image: ImagePyramid, timestamp: float, expected: Iterable[RotatedBox | Detection]
    ) -> list[Detection]:
        return [Detection.from_box(box) for box in self._track_boxes(image)]


class _CroppedFaceDetector:
    """Treats the whole image as one face."""

    def __init__(self, settings: DetectorSettings) -> None:
        self._verifier = Verifier.from_bundled_weights() if settings.landmarks == "network" else None

    def detect_in_image(self, image: ImagePyramid) -> list[Detection]:
        if self._verifier:
            return [self._verifier.align_crop(image)]
        return [Detection.from_box((0, 0, image.width, image.height))]

    def detect_in_frame(
        self, image: ImagePyramid, timestamp: float, expected: Iterable[RotatedBox | Detection]
    ) -> list[Detection]:
        return self.detect_in_image(image)

    def reset(self) -> None:
        """Do nothing: this detector has no state between frames."""


class FaceDetector:
    """The configured detector, filters and aligner. With `cropped`, each image is treated as one face."""

    def __init__(self, settings: DetectorSettings, cropped: bool = False) -> None:
        self.ignore_zones = settings.ignore
        self._cropped = cropped
        self._min_size_pixels = settings.min_face * MIN_SIZE_TOLERANCE
        self._max_size_pixels = settings.max_face or float("inf")
        self._align_face: Callable[[ImagePyramid, Detection], Detection] | None = None
        self.backend: TwoStageDetector | _BoxDetector | _CroppedFaceDetector
        if cropped:
            self.backend = _CroppedFaceDetector(settings)
        elif settings.method == "default":
            self.backend = TwoStageDetector.from_bundled_weights(settings.min_face, settings.max_face)
        else:
            self.backend = _BoxDetector(settings)
            if settings.landmarks == "network":
                self._align_face = Verifier.from_bundled_weights().align_face
        if settings.landmarks == "cascade":
            from emosense.models.detection.cascade_aligner import CascadeAligner

            self._align_face = CascadeAligner().align_face

    def detect_faces(self, pixels: NDArray[np.uint8]) -> tuple[ImagePyramid, list[Detection]]:
        """Return the pyramid of `pixels` and its aligned detections, largest first."""
        image = ImagePyramid(pixels)
        return image, self.filter_and_align(image, self.backend.detect_in_image(image))

    def filter_and_align(self, image: ImagePyramid, detections: list[Detection]) -> list[Detection]:
        """Return the `detections` that pass the zone and size filters, aligned and largest first."""
        if not self._cropped:
            detections = [detection for detection in detections if self._passes_filters(image, detection)]
        if self._align_face:
            detections = [self._align_face(image, detection) for detection in detections]
        if len(detections) > 1:
            return sorted(detections, key=lambda detection: -detection.box[2])
        return detections

    def _passes_filters(self, image: ImagePyramid, detection: Detection) -> bool:
        x, y = detection.rotated_box.x / image.width, detection.rotated_box.y / image.height
        for zone in self.ignore_zones:
            if contains_point(zone, x, y):
                return False
        return self._min_size_pixels <= detection.box[2] <= self._max_size_pixels
