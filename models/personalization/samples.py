"""The data that a calibration stores for one image or frame: features and scores, never pixels."""

from copy import replace
from typing import NamedTuple, Self

import numpy as np

from emosense.firmware.kernels import ImagePyramid
from emosense.models.classification.model_file import Array
from emosense.models.classification.prediction import Prediction
from emosense.models.detection.geometry import Detection, RotatedBox
from emosense.models.personalization.personalized_model import PersonalizableModel, get_base_model

# (x offset, y offset, zoom, roll), of about the magnitude of the landmark error.
ALIGNMENT_JITTERS = (
    (0.02, 0.015, 1.04, 0.04),
    (-0.02, 0.015, 0.96, -0.04),
    (0.02, -0.015, 0.96, 0.04),
    (-0.02, -0.015, 1.04, -0.04),
)


class CalibrationSample(NamedTuple):
    views: Array  # int8[views, features]: the original features, then those of any augmentations
    prediction: Prediction  # of the base model

    @classmethod
    def from_video_frame(cls, model: PersonalizableModel, image: ImagePyramid, face: Detection) -> Self:
        prediction, features = get_base_model(model).predict_with_features(image, face)
        return cls(features[None], prediction)

    @classmethod
    def from_image(cls, model: PersonalizableModel, image: ImagePyramid, face: Detection) -> Self:
        """Return a sample augmented with ALIGNMENT_JITTERS, to simulate the variation in a video."""
        sample, box = cls.from_video_frame(model, image, face), face.rotated_box
        jittered_boxes = (
            RotatedBox(*box.to_image_point(u, v), box.size * zoom, box.roll + roll)
            for u, v, zoom, roll in ALIGNMENT_JITTERS
        )
        views = [
            model.extract_features(image, replace(face, rotated_box=jittered)) for jittered in jittered_boxes
        ]
        return sample._replace(views=np.vstack([sample.views, *views]))
