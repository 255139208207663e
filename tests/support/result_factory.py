"""Factories for pipeline results."""

from dataclasses import replace

import numpy as np

from emosense.appliance.pipeline.results import FaceResult, FrameResult, Timing
from emosense.firmware.kernels import ImagePyramid
from emosense.models.classification.prediction import CUES, HeadPose
from emosense.models.detection.geometry import Detection

BLANK_IMAGE = ImagePyramid(np.zeros((480, 640), np.uint8))


def make_face_result(track_id, emotion, last_event_label=None, width=100):
    """Return a result with confidence 0.9. `last_event_label` defaults to `emotion`, unless it is unsure."""
    last_event_label = last_event_label or (None if emotion == "unsure" else emotion)
    detection = Detection.from_box((0, 0, width, width))
    return FaceResult(track_id, detection, emotion, None, 0.9, {emotion: 0.9}, last_event_label)


def make_frame_result(timestamp, *detected, lost=()):
    """Return a frame with the `detected` faces. The `lost` faces are tracked, but not detected in it."""
    return FrameResult(BLANK_IMAGE, timestamp, list(detected), [*detected, *lost], [], Timing(0, 0, 0, 0))


def make_attentive_face(track_id=1, **fields):
    """Return a neutral face that faces the camera, with every measurement. `fields` replace its values."""
    measurements = {
        "cues": [0.0] * len(CUES),
        "head_pose": HeadPose(-12, 4, 2),
        "valence": 0.624,
        "arousal": 0.1,
        "speaking": False,
        "distance_m": 0.812,
        "present_seconds": 12.44,
        "facing_seconds": 9.1,
    }
    return replace(make_face_result(track_id, "neutral"), **measurements | fields)
