"""Detects conditions that prevent classification, and advises the user how to correct them."""

from collections.abc import Callable, Sequence
from math import inf

from msgspec import Struct

from emosense.appliance.config import Settings
from emosense.appliance.config.pipeline_settings import DEFAULT_RANGE_DESCRIPTION, Zone
from emosense.appliance.pipeline.quality import get_camera_hint
from emosense.appliance.pipeline.results import FrameResult
from emosense.appliance.pipeline.rotation_detector import CONFIRMED_FACE_LOGIT, RotationDetector
from emosense.appliance.service.distant_faces import (
    DEFAULT_MIN_FACE_PIXELS,
    DistantFaceDetector,
    build_distance_advice,
)
from emosense.media.orientation import WHOLE_IMAGE

CHECK_INTERVAL_SECONDS = 1.0
DARK_HINT = "too dark"
DISTANCE_ADVICE = f"come {DEFAULT_RANGE_DESCRIPTION}, set camera.crop, or raise camera.size"
ADVICE_BY_HINT = {
    "backlit": "point the camera away from the window or lamp behind the faces, or light them from the front",
    DARK_HINT: "light the faces from the front, and check that the lens is not covered",
    "too far": DISTANCE_ADVICE,
    "too small": DISTANCE_ADVICE,
    "turned away": "put the camera at the height of the faces, where people look",
    "blurred": "clean and focus the lens, and add light so that movement blurs less",
    "covered": "the mouth must be in view",
}


class CameraHint(Struct, frozen=True):
    """The field names are JSON keys of /api/state."""

    hint: str | None = None
    advice: str | None = None
    fix: dict[str, dict[str, int]] | None = None  # the settings change that implements `advice`


class CameraHintDetector:
    """Passes the current hint to `publish_hint` every CHECK_INTERVAL_SECONDS. Frame loop only.

    A rotation hint outlasts the face that caused it, because the user leaves the scene to apply it. It ends
    with an upright face, or a change of camera, view or ignore zones.
    """

    def __init__(
        self, get_settings: Callable[[], Settings], publish_hint: Callable[[CameraHint], None]
    ) -> None:
        self._get_settings, self._publish_hint = get_settings, publish_hint
        self.reduction = 1.0  # of the latest Frame
        self.reset()

    def reset(self) -> None:
        """Discard all observations, after a change of camera, crop or orientation."""
        self._reset_detectors(())
        self._next_check_at = -inf
        self._previous_hint: str | None = None
        self._publish_hint(CameraHint())

    def _reset_detectors(self, ignore_zones: Sequence[Zone]) -> None:
        self._ignore_zones, self._rotation_degrees = ignore_zones, 0
        self._rotation_detector, self._distant_faces = RotationDetector(), DistantFaceDetector()

    def handle_frame(self, result: FrameResult, ignore_zones: Sequence[Zone]) -> None:
        if result.timestamp < self._next_check_at:
            return
        self._next_check_at = result.timestamp + CHECK_INTERVAL_SECONDS
        if ignore_zones != self._ignore_zones:
            self._reset_detectors(ignore_zones)
        if any(
            face.detection.score >= CONFIRMED_FACE_LOGIT or not face.detection.aligned
            for face in result.faces
        ):
            self._rotation_degrees = 0
        self._rotation_detector.handle_frame(result, ignore_zones)
        self._rotation_degrees = self._rotation_detector.rotation_degrees or self._rotation_degrees
        hint = get_camera_hint(result)
        is_confirmed, self._previous_hint = hint == self._previous_hint, hint  # rejects a one-frame outlier
        quality_hint = hint if is_confirmed else None
        self._publish_hint(self._build_hint(quality_hint) or self._check_range(result) or CameraHint())

    def _build_hint(self, quality_hint: str | None) -> CameraHint | None:
        if (degrees := self._rotation_degrees) and quality_hint != DARK_HINT:
            rotation = self._get_settings().camera.orientation.rotate_by(degrees).rotation
            hint = "upside down" if degrees == 180 else "sideways"
            return CameraHint(hint, f"set camera.rotation = {rotation}", {"camera": {"rotation": rotation}})
        return CameraHint(quality_hint, ADVICE_BY_HINT.get(quality_hint)) if quality_hint else None

    def _check_range(self, result: FrameResult) -> CameraHint | None:
        settings, image = self._get_settings(), result.image
        if (
            settings.camera.crop != WHOLE_IMAGE
            and min(image.width, image.height) < settings.detector.min_face
        ):
            return CameraHint(
                "too small", f"no face fits in {image.width}x{image.height} pixels: enlarge camera.crop"
            )
        if settings.detector.min_face > DEFAULT_MIN_FACE_PIXELS:  # the user has excluded distant faces
            return None
        self._distant_faces.handle_frame(result, self._ignore_zones, self.reduction)
        if not 0 < (size := self._distant_faces.face_size_pixels) < settings.detector.min_face:
            return None
        return CameraHint("too far", build_distance_advice(size, image, self.reduction, settings))
