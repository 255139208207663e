"""Labelled examples for training and evaluation."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from emosense.firmware.kernels import ImagePyramid
from emosense.models.classification.base import ExpressionModel, ModelRequirements, TrackState
from emosense.models.classification.labels import NEUTRAL
from emosense.models.detection.geometry import Detection


class ClipFrame(NamedTuple):
    timestamp: float  # in seconds; a sequence with no timestamps is spaced evenly from 0 to 1
    image: ImagePyramid
    face: Detection


class Example(NamedTuple):
    """A labelled face. For a clip, `image` and `face` are from the last of `frames`."""

    image: ImagePyramid
    face: Detection
    label: str
    votes: Mapping[str, float] | None = None  # by label, if there were several annotators
    person: str | None = None
    frames: Sequence[ClipFrame] = ()


def sample_frames(frames: Sequence[ClipFrame], requirements: ModelRequirements) -> list[ClipFrame]:
    """Return the first of `frames` in each sample period, then an unsampled last frame in the next one."""
    periods = groupby(frames, lambda frame: requirements.get_sample_index(frame.timestamp))
    sampled = [next(period_frames) for _, period_frames in periods]
    if sampled and sampled[-1] is not frames[-1]:
        next_index = requirements.get_sample_index(sampled[-1].timestamp) + 1
        sampled.append(frames[-1]._replace(timestamp=next_index / requirements.sequence_fps))
    return sampled


def predict_example(model: ExpressionModel, example: Example) -> list[float]:
    """Return the label scores. For a temporal model, they are from the frame with the lowest `neutral`."""
    if not (model.requirements.is_temporal and example.frames):
        return model.predict_scores(example.image, example.face, 0.0, {})
    track_state: TrackState = {}
    frame_scores = [
        model.predict_scores(image, face, timestamp, track_state)
        for timestamp, image, face in sample_frames(example.frames, model.requirements)
    ]
    return min(frame_scores, key=lambda scores: scores[model.labels.index(NEUTRAL)])
