"""The default detector: a Haar cascade proposes regions; the verifier accepts, refines and tracks them."""

import math

from emosense.firmware.kernels import ImagePyramid
from emosense.models import WEIGHTS_DIRECTORY
from emosense.models.detection.cascade import load_cascade
from emosense.models.detection.detection_set import DetectionSet
from emosense.models.detection.geometry import Detection, RotatedBox
from emosense.models.detection.multiscale_scan import ScanLevel
from emosense.models.detection.region_proposal import (
    WINDOW_PIXELS,
    RegionProposer,
    build_scan_levels,
    compute_near_scale,
)
from emosense.models.detection.tile_scheduler import NEAR_INTERVAL_SECONDS, TileScheduler
from emosense.models.detection.verifier import MAX_LOGIT, Verifier

# Thresholds on the verifier's logit. A new face needs more in video than in an image, because a true face
# is proposed in many frames, and a false positive would persist as a track.
REFINE_THRESHOLD = -2.0
IMAGE_THRESHOLD = 3.3
VIDEO_THRESHOLD = 5.0
TRACKING_THRESHOLD = -0.5
# False positives grow with the image area. Above this many face-sized windows per image (640x480 at
# 40 pixels), the threshold rises by log(window_count / REFERENCE_WINDOW_COUNT).
REFERENCE_WINDOW_COUNT = 192
MAX_PIXELS = 16_000_000  # in a larger image, the minimum face size grows in proportion
# The cascade's errors differ from the verifier's, so the proposal weight is added to the logit.
# That recovers bearded faces with glasses.
WEIGHT_PER_LOGIT = 700
MAX_LOGIT_BONUS = 3.0
NEAR_THRESHOLD_OFFSET = 80  # subtracted from the cascade's stage thresholds for near faces
# Almost every near face has a proposal weight above this, and its hair and shoulders have less. While a face
# is tracked, near proposals below it are verified for only one NEAR_INTERVAL_SECONDS in each period.
MIN_NEAR_WEIGHT_WHILE_TRACKING = 250
LOW_WEIGHT_PERIOD_SECONDS = 2.0
PROPOSAL_TOLERANCE, MAX_PROPOSAL_ITERATIONS = 0.06, 5  # for `Verifier.refine_detection`
MAX_ROLL_RADIANS = 1.0  # of a new face; a tracked one may roll to any angle
MAX_FALSE_PROPOSALS = 5  # per search; for far faces, per 320x240 pixels. Each face after the first adds 1
# Once a face is detected, a false proposal below WEAK_PROPOSAL_WEIGHT counts as WEAK_PROPOSAL_COST.
WEAK_PROPOSAL_WEIGHT = 320
WEAK_PROPOSAL_COST = 3
MIN_WEIGHT_NEAR_HEAD = 600  # below this, a proposal on a detected head is rejected without verification


class TwoStageDetector:
    """Detects faces from `min_size` to `max_size` pixels wide. A `max_size` of 0 means no limit."""

    def __init__(
        self, proposer: RegionProposer, verifier: Verifier, min_size: int = 40, max_size: int = 0
    ) -> None:
        self._proposer, self._verifier = proposer, verifier
        self._min_size, self._max_size = min_size, max_size
        self._scheduler: TileScheduler | None = None

    @staticmethod
    def from_bundled_weights(min_size: int = 40, max_size: int = 0) -> "TwoStageDetector":
        proposer = RegionProposer(load_cascade(WEIGHTS_DIRECTORY / "proposer.npz"), NEAR_THRESHOLD_OFFSET)
        return TwoStageDetector(proposer, Verifier.from_bundled_weights(), min_size, max_size)

    def detect_in_image(self, image: ImagePyramid) -> list[Detection]:
        """Search all of `image` at every scale."""
        return self._search_full_image(image, DetectionSet(), IMAGE_THRESHOLD)

    def detect_in_frame(
        self, image: ImagePyramid, timestamp: float, expected: list[RotatedBox | Detection]
    ) -> list[Detection]:
        """Return the tracked faces of a video frame, and new faces in the tiles that are due at `timestamp`.

        `expected` has one item per track: a box to refine, or a detection already located in this frame.
        """
        detections = DetectionSet()
        for prior in expected:
            if isinstance(prior, Detection):
                self._add_if_valid(image, prior, detections)
            elif face := self._verifier.refine_detection(image, prior, TRACKING_THRESHOLD):
                self._add_if_valid(image, face, detections)
        if self._scheduler is None or not self._scheduler.is_continuation(image, timestamp):
            self._scheduler = TileScheduler(image, timestamp, self._build_levels(image))
            return self._search_full_image(image, detections, VIDEO_THRESHOLD)
        tracked_boxes = [face.rotated_box for face in detections.list_faces()]
        if levels := self._scheduler.take_due_tiles(image, timestamp, tracked_boxes):
            skip_low_weights = (
                tracked_boxes and timestamp % LOW_WEIGHT_PERIOD_SECONDS >= NEAR_INTERVAL_SECONDS
            )
            min_near_weight = MIN_NEAR_WEIGHT_WHILE_TRACKING if skip_low_weights else 0
            self._search_levels(image, levels, detections, VIDEO_THRESHOLD, 1 + len(levels), min_near_weight)
        return detections.list_faces()

    def reset(self) -> None:
        self._scheduler = None

    def _build_levels(self, image: ImagePyramid) -> list[ScanLevel]:
        # A window also responds to faces 10 % smaller than itself.
        min_window_size = 1.06 * self._min_size * max(image.width * image.height / MAX_PIXELS, 1) ** 0.5
        return build_scan_levels(image.width, image.height, min_window_size, self._max_size * 1.1)

    def _search_full_image(
        self, image: ImagePyramid, detections: DetectionSet, threshold: float
    ) -> list[Detection]:
        levels, near_scale = self._build_levels(image), compute_near_scale(image)
        near_levels = [(scale, tiles) for scale, tiles in levels if scale >= near_scale]
        self._search_levels(image, near_levels, detections, threshold, MAX_FALSE_PROPOSALS)
        far_levels = [(scale, tiles) for scale, tiles in levels if scale < near_scale]
        max_false_proposals = MAX_FALSE_PROPOSALS * max(image.width * image.height / (320 * 240), 1)
        self._search_levels(image, far_levels, detections, threshold, max_false_proposals)
        return detections.list_faces()

    def _search_levels(
        self,
        image: ImagePyramid,
        levels: list[ScanLevel],
        detections: DetectionSet,
        threshold: float,
        max_false_proposals: float,
        min_near_weight: float = 0.0,
    ) -> None:
        """Add the verified proposals in `levels` to `detections`, until `max_false_proposals` are rejected.

        Proposals of near faces with a weight below `min_near_weight` are skipped.
        """
        min_near_size = compute_near_scale(image) * WINDOW_PIXELS
        known_boxes = [face.rotated_box for face in detections.list_faces()]
        budget = max_false_proposals
        for x, y, size, weight in self._proposer.propose_regions(image, levels, known_boxes):
            window = RotatedBox(x, y, size)
            if (weight < min_near_weight and size >= min_near_size) or detections.is_duplicate(window):
                continue
            is_hair = weight < MIN_WEIGHT_NEAR_HEAD and detections.has_head_at(window)
            if not is_hair and (face := self._verify_proposal(image, window, weight, threshold)):
                budget += detections.has_faces()
                self._add_if_valid(image, face, detections)
            else:
                is_weak = detections.has_faces() and weight < WEAK_PROPOSAL_WEIGHT
                budget -= WEAK_PROPOSAL_COST if is_weak else 1
                if budget <= 0:
                    break

    def _verify_proposal(
        self, image: ImagePyramid, window: RotatedBox, weight: float, threshold: float
    ) -> Detection | None:
        coarse = self._verifier.score_window(image, window, REFINE_THRESHOLD)
        if coarse is None:
            return None
        face = self._verifier.refine_detection(
            image, coarse.rotated_box, REFINE_THRESHOLD, PROPOSAL_TOLERANCE, MAX_PROPOSAL_ITERATIONS
        )
        # A face much smaller than `window` is localized more accurately from a proposal at its own scale.
        if not face or face.rotated_box.size <= 0.6 * window.size:
            return None
        if abs(face.rotated_box.roll) >= MAX_ROLL_RADIANS:
            return None
        threshold += math.log(max(image.width * image.height / window.size**2 / REFERENCE_WINDOW_COUNT, 1))
        logit = face.score + min(weight / WEIGHT_PER_LOGIT, MAX_LOGIT_BONUS)
        return face if logit >= min(threshold, MAX_LOGIT) else None

    def _add_if_valid(self, image: ImagePyramid, face: Detection, detections: DetectionSet) -> None:
        box = face.rotated_box
        if not (0 <= box.x <= float(image.width) and 0 <= box.y <= float(image.height)):
            return
        if box.size >= self._min_size / 2 and not detections.is_duplicate(box):
            detections.add(face)
