"""Linear heads on the default network's features, for `FaceAttributes` and `BaselineTerms`."""

from collections.abc import Mapping, Sequence
from math import degrees, remainder
from typing import Self

import numpy as np

from emosense.firmware.kernels import apply_affine_map
from emosense.models.classification.classifier_head import ClassifierHead
from emosense.models.classification.labels import LABELS, NEUTRAL
from emosense.models.classification.model_file import Array
from emosense.models.classification.prediction import BACKBONE_CUES, BaselineTerms, FaceAttributes, HeadPose

ATTRIBUTE_OUTPUTS = (*BACKBONE_CUES, *HeadPose._fields, "covered", "no_face", "valence", "arousal")
BASELINE_FRACTION = 0.75  # of a neutral face's logit offset that is attributed to the individual


class LinearHead:
    def __init__(self, arrays: Mapping[str, Array], output_count: int) -> None:
        """`arrays` has `weights`, float[output_count, features], and `bias`, float[output_count]."""
        weights, bias = arrays["weights"], arrays["bias"]
        if weights.shape[:-1] != (output_count,) or bias.shape != (output_count,):
            raise ValueError(
                f"linear head has weights of shape {weights.shape} and bias of shape "
                f"{bias.shape}, expected {output_count} outputs"
            )
        self._coefficients = np.ascontiguousarray(np.vstack([weights.T, bias]), np.float32)

    def compute_outputs(self, features: Array) -> list[float]:
        """`features` is an int8 vector."""
        return apply_affine_map(self._coefficients, features)


class AttributeHead(LinearHead):
    """Outputs ATTRIBUTE_OUTPUTS, then `FaceAttributes.mouth_logits`, and last the log aspect ratio.

    The cues are square roots, the angles are degrees relative to the crop, and the two flags are logits.
    """

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        super().__init__(arrays, len(ATTRIBUTE_OUTPUTS) + len(LABELS) + 1)
        self._aspect_coefficients = self._coefficients[:, -1:].copy()

    def estimate_log_aspect(self, features: Array) -> float:
        """Return the log of the factor by which the image's width is scaled against its height."""
        return apply_affine_map(self._aspect_coefficients, features)[0]

    def predict_attributes(self, features: Array, crop_roll_radians: float) -> FaceAttributes:
        outputs = self.compute_outputs(features)
        *cue_roots, yaw, pitch, residual_roll, covered, no_face, valence, arousal = outputs[
            : len(ATTRIBUTE_OUTPUTS)
        ]
        cues = [min(root * root, 1.0) if root > 0 else 0.0 for root in cue_roots]
        head_pose = HeadPose(yaw, pitch, remainder(degrees(crop_roll_radians) + residual_roll, 360))
        valence, arousal = min(max(valence, -1.0), 1.0), min(max(arousal, -1.0), 1.0)
        return FaceAttributes(
            cues, head_pose, covered > 0, no_face < 0, valence, arousal, outputs[len(ATTRIBUTE_OUTPUTS) : -1]
        )


class BaselineHead(LinearHead):
    """Outputs `BaselineTerms.absolute`, then `BaselineTerms.relative`."""

    def __init__(self, arrays: Mapping[str, Array], label_count: int) -> None:
        super().__init__(arrays, 2 * label_count)
        self._label_count = label_count

    @classmethod
    def from_classifier_head(cls, head: ClassifierHead, labels: Sequence[str]) -> Self | None:
        """Derive a baseline head for a file that has none, or return None if `head` has no neutral mean.

        It subtracts BASELINE_FRACTION of the logit difference between the baseline and the mean neutral face.
        """
        if head.refit_data is None or NEUTRAL not in labels:
            return None
        feature_count = head.projection.shape[1]
        bias = head.compute_logits(np.zeros((1, feature_count)))[0]
        weights = (head.compute_logits(np.eye(feature_count)) - bias).T
        mean_neutral_logits = weights @ head.refit_data.means[labels.index(NEUTRAL)]
        arrays = {
            "weights": np.vstack([(1 - BASELINE_FRACTION) * weights, BASELINE_FRACTION * weights]),
            "bias": np.concatenate([bias + BASELINE_FRACTION * mean_neutral_logits, np.zeros(len(labels))]),
        }
        return cls(arrays, len(labels))

    def predict_terms(self, features: Array) -> BaselineTerms:
        outputs = self.compute_outputs(features)
        return BaselineTerms(outputs[: self._label_count], outputs[self._label_count :])
