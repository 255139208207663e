"""Estimates the noise in a face's cue. A hold too short to filter that noise uses a higher threshold."""

from math import exp, hypot

from emosense.models.classification.prediction import HeadPose

TIME_CONSTANT_SECONDS = 0.5
# The threshold margin per unit of deviation from the moving average, of the cue and of the head pose.
MARGIN_PER_CUE_UNIT = 4.0
MARGIN_PER_DEGREE = 0.02


class NoiseEstimator:
    """`margin` is the amount to add to the threshold. It starts at 0, and decays to 0 for a static face."""

    def __init__(self, head_pose: HeadPose, timestamp: float) -> None:
        self._means = 0.0, head_pose.yaw, head_pose.pitch
        self._last_timestamp = timestamp
        self.margin = 0.0

    def add_sample(self, cue: float, head_pose: HeadPose, timestamp: float, *, is_held: bool) -> None:
        """Update `margin`. A sample with `is_held` true is ignored, because a held cue is intentional."""
        weight = 0.0 if is_held else 1 - exp(-(timestamp - self._last_timestamp) / TIME_CONSTANT_SECONDS)
        self._last_timestamp = timestamp
        sample = cue, head_pose.yaw, head_pose.pitch
        mean_cue, mean_yaw, mean_pitch = (
            mean + (value - mean) * weight for mean, value in zip(self._means, sample, strict=True)
        )
        self._means = mean_cue, mean_yaw, mean_pitch
        pose_deviation = hypot(head_pose.yaw - mean_yaw, head_pose.pitch - mean_pitch)
        noise = MARGIN_PER_CUE_UNIT * abs(cue - mean_cue) + MARGIN_PER_DEGREE * pose_deviation
        self.margin += (noise - self.margin) * weight
