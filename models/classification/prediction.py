"""A model's output for one face in one frame."""

from typing import Literal, NamedTuple, get_args

# A cue is the intensity of one facial action, from 0 to 1.
Cue = Literal[
    "smile", "brow_raise", "brow_lower", "mouth_open", "eyes_closed", "left_eye_closed", "right_eye_closed"
]
CUES: tuple[str, ...] = get_args(Cue)
# The backbone's `eyes_closed` also rises with a squint, which helps to detect a yawn. The reported eye cues
# come from the frame network.
BACKBONE_CUES = CUES[:5]
SMILE, BROW_RAISE, BROW_LOWER, MOUTH_OPEN, EYES_CLOSED = range(len(BACKBONE_CUES))

Gesture = Literal["blink", "long_blink", "double_blink", "wink_left", "wink_right", "nod", "shake"]
EVENT_GESTURES: tuple[str, ...] = get_args(Gesture)[1:]  # a plain blink appears only in per-frame output


class HeadPose(NamedTuple):
    """Angles in degrees, in MediaPipe's convention. The field names are public JSON keys."""

    yaw: float  # positive: the nose points to the right of the image
    pitch: float  # positive: up
    roll: float  # positive: clockwise


class FaceAttributes(NamedTuple):
    """The network's outputs other than the label scores."""

    cues: list[float]  # in the order of BACKBONE_CUES
    head_pose: HeadPose
    covered: bool  # a mask or a hand occludes the mouth
    is_person: bool  # False for an animal, or another false positive of the detector
    valence: float  # from -1 to 1: how pleasant the expression looks
    arousal: float  # from -1 to 1: how animated it looks
    mouth_logits: list[float]  # in the order of LABELS: the mouth's contribution to each, against `neutral`


class BaselineTerms(NamedTuple):
    """The baseline-corrected logits are `absolute + relative`, minus `relative` of the neutral baseline."""

    absolute: list[float]
    relative: list[float]


class Prediction(NamedTuple):
    scores: list[float]  # in label order, without baseline correction; they sum to 1
    attributes: FaceAttributes | None = None  # None if the model has no network
    baseline_terms: BaselineTerms | None = None  # None if the model does not support baseline correction
    adapter_weight: float = 0.0  # the influence of user calibrations on `scores`, from 0 to 1


def subtract_cue_baseline(cues: list[float], baseline: list[float]) -> list[float]:
    """Return `cues` rescaled from the range (`baseline`, 1) to (0, 1), with a gain of at most 5."""
    return [max(cue - base, 0) / max(1 - base, 0.2) for cue, base in zip(cues, baseline, strict=True)]
