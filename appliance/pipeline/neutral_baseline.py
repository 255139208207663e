"""One track's neutral baseline: a weighted mean of its neutral frames, subtracted from its predictions.

A frame's weight is its odds of `neutral`. So when a face relaxes, it replaces a baseline that was learnt from
a faint expression within a few frames, and the reverse takes long.
"""

import math

from emosense.firmware.kernels import compute_softmax
from emosense.models.classification.labels import HAPPY, NEUTRAL
from emosense.models.classification.prediction import (
    BACKBONE_CUES,
    EYES_CLOSED,
    Prediction,
    subtract_cue_baseline,
)

WARM_UP_SECONDS = 0.5  # the accumulated neutral time at which the baseline reaches full weight
AVERAGING_WINDOW_SECONDS = 8.0
MIN_NEUTRAL_SCORE = 0.2  # of a frame that starts the baseline; later frames need twice this
MAX_NEUTRAL_CUE = 0.04  # a larger cue blocks the update, even if too small for a label
ZERO_WEIGHT_POSE_DEGREES = 20.0  # from the baseline's head pose; the weight is full up to half of it


# The scores, the cues, and the weight of the baseline-corrected scores in the former, from 0 to 1.
BaselineAdjustedScores = tuple[list[float], list[float] | None, float]


class NeutralBaseline:
    def __init__(self, labels: tuple[str, ...]) -> None:
        self._labels = labels
        self._neutral_index = labels.index(NEUTRAL) if NEUTRAL in labels else None
        self._mean: list[float] = []  # yaw, pitch, the cues and `BaselineTerms.relative`
        self._mean_odds = self._accumulated_seconds = 0.0
        self._relative_offset = 2 + len(BACKBONE_CUES)
        self.is_initializing = False  # accumulating below WARM_UP_SECONDS, so early predictions are useful

    def adjust_prediction(self, prediction: Prediction, weight_seconds: float) -> BaselineAdjustedScores:
        """Return `prediction` corrected by the baseline; if neutral, average it in with `weight_seconds`."""
        scores, attributes, terms, adapter_weight = prediction
        if not (attributes and terms) or self._neutral_index is None:
            return scores, attributes.cues if attributes else None, 0.0
        yaw, pitch, _ = attributes.head_pose
        neutral_score, cues, weight = scores[self._neutral_index], attributes.cues, 0.0
        odds = neutral_score / (1.02 - neutral_score)
        if mean := self._mean:
            cues = subtract_cue_baseline(cues, mean[2 : self._relative_offset])
            weight = min(self._accumulated_seconds / WARM_UP_SECONDS, 1)
            weight *= min(
                max(2 - 2 * math.hypot(yaw - mean[0], pitch - mean[1]) / ZERO_WEIGHT_POSE_DEGREES, 0), 1
            )
            weight *= min(self._mean_odds / (odds + 1e-9), 1)  # a more neutral face needs no correction
            weight *= 1 - adapter_weight  # a user calibration has already corrected for this person
            absolute, relative = terms.absolute, terms.relative
            offset = self._relative_offset
            corrected = compute_softmax(
                [absolute[i] + relative[i] - mean[offset + i] for i in range(len(scores))]
            )
            scores = [raw + (corrected[i] - raw) * weight for i, raw in enumerate(scores)]
            is_neutral = max(cues[:EYES_CLOSED]) <= MAX_NEUTRAL_CUE and (
                odds > self._mean_odds or scores[self._neutral_index] >= MIN_NEUTRAL_SCORE * (1 + weight)
            )
        else:
            is_neutral = (
                neutral_score >= MIN_NEUTRAL_SCORE and self._labels[scores.index(max(scores))] != HAPPY
            )
        is_neutral = is_neutral and weight_seconds > 0
        if is_neutral:
            self._update_mean([yaw, pitch, *attributes.cues, *terms.relative], odds, weight_seconds)
        self.is_initializing = is_neutral and self._accumulated_seconds < WARM_UP_SECONDS
        return scores, cues, weight

    def _update_mean(self, sample: list[float], odds: float, weight_seconds: float) -> None:
        self._accumulated_seconds = min(self._accumulated_seconds + weight_seconds, AVERAGING_WINDOW_SECONDS)
        time_fraction = min(weight_seconds / self._accumulated_seconds, 1)
        self._mean_odds += (odds - self._mean_odds) * time_fraction
        fraction = time_fraction * odds / self._mean_odds
        mean = self._mean or sample
        self._mean = [mean[i] + (new - mean[i]) * fraction for i, new in enumerate(sample)]
