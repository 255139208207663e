"""Quality checks that prevent classifying a face, and the camera hints derived from them."""

from math import hypot

import numpy as np

from emosense.appliance.pipeline.results import CLASSIFIABLE_REASONS, FrameResult, QualityIssue
from emosense.firmware.kernels import ImagePyramid
from emosense.models.classification.prediction import FaceAttributes, Prediction
from emosense.models.detection.geometry import Detection, RotatedBox

MAX_DETECTOR_YAW = 0.33  # in the units of `Detection.yaw`, which is available with every model
# The semi-axes of an ellipse, so a combination of yaw and pitch is rejected at smaller angles.
MAX_YAW_DEGREES, MAX_PITCH_DEGREES = 48, 36
MIN_FACE_SIZE_PIXELS = 28
FAR_FACE_SIZE_PIXELS = 48  # below this, accuracy drops and the face is close to the detection limit
MIN_SHARPNESS = 0.3  # see `ImagePyramid.measure_quality`
# Dark skin has a low mean level in good light, so a dim face is too dark only once its detail is lost: to
# noise, whose sharpness is 1.7 against a face's 0.4 to 0.9, or to the rounding of its grey levels.
MAX_DIM_BRIGHTNESS, MAX_DIM_SHARPNESS, MIN_CONTRAST_LEVELS = 40, 1.15, 1.0
MIN_SCENE_BRIGHTNESS = 12  # the mean level of a frame with no face
QUALITY_BOX_SCALE = 0.8  # shrinks the box so that brightness and sharpness exclude the background

# A face is backlit if its brightness is below the first value and the frame's upper quartile exceeds it
# by the ratio. Dark skin in front of a white wall meets neither condition.
MAX_BACKLIT_BRIGHTNESS, MIN_BACKLIGHT_RATIO = 60, 3.5
# A frame with no detection and few pixels between these grey levels is treated as a silhouette.
SHADOW_LEVEL, HIGHLIGHT_LEVEL = 40, 235

# The cues of a yawn: an open mouth with no smile, and either narrowed eyes or brows that are not raised.
YAWN_MIN_MOUTH_OPEN, YAWN_MAX_SMILE = 0.3, 0.45
YAWN_MIN_EYES_CLOSED, YAWN_MAX_BROW_RAISE = 0.35, 0.12


def check_face_quality(
    image: ImagePyramid, detection: Detection, prediction: Prediction
) -> QualityIssue | None:
    """Return the first issue that makes `prediction` unreliable, or None."""
    if detection.rotated_box.size < MIN_FACE_SIZE_PIXELS:
        return "too small"
    box = detection.rotated_box.scale_size(QUALITY_BOX_SCALE)
    brightness, sharpness = image.measure_quality(box)
    if brightness < MAX_DIM_BRIGHTNESS and _is_too_dark(image, box, sharpness):
        return "too dark"
    if abs(detection.yaw) > MAX_DETECTOR_YAW:
        return "turned away"
    if sharpness < MIN_SHARPNESS:
        return "blurred"
    # A user calibration may define a yawn or a covered mouth as a label, so it overrides these checks.
    if prediction.attributes and prediction.adapter_weight < 1:
        return _check_attributes(prediction.attributes, detection)
    return None


def _is_too_dark(image: ImagePyramid, box: RotatedBox, sharpness: float) -> bool:
    return sharpness > MAX_DIM_SHARPNESS or bool(image.crop_box(box, 24).std() < MIN_CONTRAST_LEVELS)


def _check_attributes(attributes: FaceAttributes, detection: Detection) -> QualityIssue | None:
    yaw_ratio = max(abs(attributes.head_pose.yaw) / MAX_YAW_DEGREES, abs(detection.yaw) / MAX_DETECTOR_YAW)
    if hypot(yaw_ratio, attributes.head_pose.pitch / MAX_PITCH_DEGREES) > 1:
        return "turned away"
    if attributes.covered:
        return "covered"
    smile, brow_raise, _, mouth_open, eyes_closed = attributes.cues
    is_yawn = (
        mouth_open > YAWN_MIN_MOUTH_OPEN
        and smile < YAWN_MAX_SMILE
        and (eyes_closed > YAWN_MIN_EYES_CLOSED or brow_raise < YAWN_MAX_BROW_RAISE)
    )
    return "low confidence" if is_yawn or not attributes.is_person else None


def get_camera_hint(result: FrameResult) -> str | None:
    """Return what impairs classifying the largest face (or detecting one, if there is none), or None."""
    levels = np.sort(result.image.pixels[8::16, 8::16], axis=None)
    if not levels.size:
        return None
    if not result.faces:
        limits = np.array([SHADOW_LEVEL, HIGHLIGHT_LEVEL], np.uint8)
        shadow_fraction, non_highlight_fraction = levels.searchsorted(limits) / levels.size
        midtone_fraction = non_highlight_fraction - shadow_fraction
        if shadow_fraction > 0.1 and non_highlight_fraction < 0.65 and midtone_fraction < 0.15:
            return "backlit"
        return "too dark" if levels.mean() < MIN_SCENE_BRIGHTNESS else None
    largest_face = result.faces[0]
    box = largest_face.detection.rotated_box
    brightness, _ = result.image.measure_quality(box.scale_size(QUALITY_BOX_SCALE))
    upper_quartile = levels[levels.size * 3 // 4]
    if brightness < MAX_BACKLIT_BRIGHTNESS and upper_quartile > MIN_BACKLIGHT_RATIO * max(
        brightness, SHADOW_LEVEL
    ):
        return "backlit"
    if box.size < FAR_FACE_SIZE_PIXELS and largest_face.reason != "too dark":
        return "too far"
    return None if largest_face.reason in CLASSIFIABLE_REASONS else largest_face.reason
