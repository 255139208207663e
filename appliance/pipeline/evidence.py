"""Reweights a tracked face's scores by their context: whether it speaks, and what its cues support."""

import math

from emosense.models.classification.labels import HAPPY, LABELS, NEUTRAL
from emosense.models.classification.prediction import (
    BROW_LOWER,
    BROW_RAISE,
    MOUTH_OPEN,
    SMILE,
    BaselineTerms,
    FaceAttributes,
    Prediction,
)

# During speech, this fraction of the mouth's logit is discounted, and then the penalty. `happy` is exempt.
SPEECH_MOUTH_DISCOUNT, SPEECH_PENALTY_LOGIT = 0.9, 1.6
# For each label, the cues that support it, and the logit that it loses when all of them are 0.
SUPPORTING_CUES = {
    HAPPY: ((SMILE,), 5.5),
    "surprise": ((BROW_RAISE, MOUTH_OPEN), 3.0),
    "sad": ((BROW_RAISE, BROW_LOWER), 0.5),
    "anger": ((BROW_LOWER, MOUTH_OPEN), 0.5),
    "disgust": ((BROW_LOWER, SMILE, MOUTH_OPEN), 0.5),
    "fear": ((BROW_RAISE, BROW_LOWER, MOUTH_OPEN), 0.5),
}
FULL_SUPPORT_CUE = 0.25
_DISCOUNTED_LABELS = {label: index for index, label in enumerate(LABELS) if label not in (NEUTRAL, HAPPY)}


def discount_speech(
    labels: tuple[str, ...], prediction: Prediction, attributes: FaceAttributes, weight: float
) -> Prediction:
    """Return `prediction` for a face that speaks with probability `weight`. Custom labels are unchanged."""
    offsets = [
        -weight
        * (SPEECH_MOUTH_DISCOUNT * attributes.mouth_logits[_DISCOUNTED_LABELS[label]] + SPEECH_PENALTY_LOGIT)
        if label in _DISCOUNTED_LABELS
        else 0.0
        for label in labels
    ]
    if terms := prediction.baseline_terms:
        absolute = [logit + offsets[index] for index, logit in enumerate(terms.absolute)]
        terms = BaselineTerms(absolute, terms.relative)
    scores = _add_logits(prediction.scores, offsets)
    return Prediction(scores, prediction.attributes, terms, prediction.adapter_weight)


def penalize_unsupported_labels(
    labels: tuple[str, ...], scores: list[float], cues: list[float], weight: float
) -> list[float]:
    """Return `scores` with each label lowered as far as none of `cues` supports it, scaled by `weight`."""
    offsets = []
    for label in labels:
        indices, penalty = SUPPORTING_CUES.get(label, ((), 0.0))
        support = 0.0
        for index in indices:
            support = max(support, cues[index] / FULL_SUPPORT_CUE)
        offsets.append(weight * penalty * min(support - 1, 0.0))
    return _add_logits(scores, offsets)


def _add_logits(scores: list[float], offsets: list[float]) -> list[float]:
    weighted = [score * math.exp(offsets[index]) for index, score in enumerate(scores)]
    total = sum(weighted)
    return [value / total for value in weighted]
