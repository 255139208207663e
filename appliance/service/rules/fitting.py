"""Fits a cue rule's thresholds to recordings of one person's neutral face and repetitions."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from emosense.appliance.config.rules import Condition, Rule
from emosense.appliance.service.rules.conditions import HYSTERESIS_RATIO
from emosense.common.errors import UsageError

MIN_SAMPLE_COUNT = 5
NEUTRAL_QUANTILE = 0.85  # ignores a natural blink
REPETITION_QUANTILE = 0.7  # ignores the reaction time, and a peak that is too short for a hold
MIN_SEPARATION = 0.04  # between the neutral level and the weakest repetition
# An `unless` threshold is set just above the level that the rule's own repetitions cause in that cue.
EXCLUSION_GAIN, EXCLUSION_MARGIN = 1.25, 0.1
MIN_EYE_EXCLUSION_THRESHOLD = 0.5
MAX_THRESHOLD = 0.95

type Recording = Sequence[Mapping[str, float | None]]  # the cues of one face, by name, for each frame


def fit_thresholds(rule: Rule, neutral: Recording, repetitions: Sequence[Recording]) -> Rule:
    """Return `rule` with `above` midway between `neutral` and the weakest of `repetitions`.

    The cue thresholds in `unless` are fitted too. Raises UsageError if the levels are not separable.
    """
    if not rule.cue or rule.below is not UNSET:
        raise UsageError("only a rule on a cue that is above a threshold can be set from a face")
    neutral_level = _measure_level(neutral, rule.cue, NEUTRAL_QUANTILE)
    levels = [_measure_level(recording, rule.cue, REPETITION_QUANTILE) for recording in repetitions]
    if neutral_level is None or None in levels:
        raise UsageError(f"{rule.cue} could not be measured throughout; move closer, and face the camera")
    weakest_level = min(level for level in levels if level is not None)
    threshold = round((neutral_level + weakest_level) / 2, 3)
    # With hysteresis, a press is released only below HYSTERESIS_RATIO times the threshold.
    if weakest_level - neutral_level < MIN_SEPARATION or threshold * HYSTERESIS_RATIO <= neutral_level:
        raise UsageError(
            f"the neutral face ({neutral_level:.2f}) and the weakest repetition ({weakest_level:.2f}) "
            "cannot be told apart; make a larger movement, add light, or choose another cue"
        )
    exclusions = (_fit_exclusion(condition, [neutral, *repetitions]) for condition in rule.exclusions)
    return replace(rule, above=threshold, unless=tuple(exclusions))


def _fit_exclusion(condition: Condition, recordings: Sequence[Recording]) -> Condition:
    if not condition.cue or condition.below is not UNSET:
        return condition
    level = max(_measure_level(recording, condition.cue, NEUTRAL_QUANTILE) or 0 for recording in recordings)
    minimum = MIN_EYE_EXCLUSION_THRESHOLD if condition.cue.endswith("_closed") else 0
    threshold = min(max(level * EXCLUSION_GAIN + EXCLUSION_MARGIN, minimum), MAX_THRESHOLD)
    return replace(condition, above=round(threshold, 3))


def _measure_level(recording: Recording, cue: str, quantile: float) -> float | None:
    """Return the `quantile` of `cue`, or None if fewer than MIN_SAMPLE_COUNT frames have that cue."""
    values = [value for cues in recording if (value := cues.get(cue)) is not None]
    return float(np.quantile(values, quantile)) if len(values) >= MIN_SAMPLE_COUNT else None
