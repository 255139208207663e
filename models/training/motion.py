"""Trains `motion`: flow windows, regions, a classifier, and the margin for rejecting a window as neutral."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from emosense.common.errors import EmosenseError
from emosense.models.classification import optimization
from emosense.models.classification.labels import NEUTRAL
from emosense.models.classification.methods.classifiers import DECISION_FUNCTION_BUILDERS
from emosense.models.classification.methods.motion import (
    FIELD_CELLS,
    MAX_FRAME_GAP_SECONDS,
    REQUIREMENTS,
    WINDOW_FRAMES,
    WINDOW_SECONDS,
    FlowHistory,
    compute_window_features,
    remove_rigid_motion,
)
from emosense.models.classification.model_file import Array, prefix_arrays
from emosense.models.training import classifiers
from emosense.models.training.examples import Example, sample_frames
from emosense.models.training.options import MotionOptions
from emosense.models.training.region_annealing import TEMPLATE_PAIRS, TEMPLATE_REGIONS, anneal_regions
from emosense.models.training.score_calibration import standardize_features
from emosense.models.training.training_set import ModelParameters, TrainingSet, sample_per_label

NEUTRAL_INDEX = 0
# The SVM's kernel matrix is quadratic in the sample count.
MAX_NEUTRAL_WINDOWS = 800
MAX_CLIPS_PER_LABEL = 120
MIN_RECORDED_NEUTRAL_WINDOWS = 100  # with fewer, synthetic windows also set the rejection margin
MAX_NEUTRAL_INTENSITY = 0.12  # an expression scaled by up to this factor is labelled neutral
SCORE_THRESHOLD = 0.5


class FlowWindow(NamedTuple):
    fields: Array
    label_index: int
    group_id: int
    is_recorded: bool  # False for a synthetic window


def fit_parameters(data: TrainingSet, options: MotionOptions) -> ModelParameters:
    use_ratio, regions, pairs = options.relation == "ratio", TEMPLATE_REGIONS, TEMPLATE_PAIRS
    windows = _build_windows(data, use_ratio)
    fields, y_true, group_ids, is_recorded = (np.array(column) for column in zip(*windows, strict=True))
    if options.regions == "annealed":
        is_onset = is_recorded & (y_true != NEUTRAL_INDEX)
        distribution = np.eye(len(data.labels))[y_true[is_onset]]
        regions, pairs = anneal_regions(fields[is_onset, -1], distribution, use_ratio, data.create_rng())
    mirrored = -fields[..., ::-1].conj()
    features = np.concatenate(
        [compute_window_features(batch, regions, pairs, use_ratio) for batch in (fields, mirrored)]
    )
    features, scaling = standardize_features(features, per_feature=False)
    y_true, group_ids, is_recorded = np.tile(y_true, 2), np.tile(group_ids, 2), np.tile(is_recorded, 2)
    classifier_type = "rbf" if options.classifier == "svm" else "mlp"
    fit_classifier = (
        classifiers.fit_rbf_svms if classifier_type == "rbf" else partial(_fit_mlp, seed=data.seed)
    )

    def predict_fold(train_indices: Array, test_indices: Array) -> Array:
        fold_arrays = fit_classifier(features[train_indices], y_true[train_indices])
        return DECISION_FUNCTION_BUILDERS[classifier_type](fold_arrays, features.shape[1])(
            features[test_indices]
        )

    indices, margins = optimization.cross_validate_margins(predict_fold, y_true, group_ids, data.create_rng())
    arrays = fit_classifier(features, y_true)
    rejection_margin = _compute_rejection_margin(
        margins, y_true[indices], is_recorded[indices], options.false_accepts
    )
    margins[:, NEUTRAL_INDEX] += rejection_margin
    arrays["bias"][NEUTRAL_INDEX] += rejection_margin
    weights = optimization.compute_balanced_weights(np.eye(len(data.labels))[y_true[indices]], 1)
    # The rejection margin already filters neutral faces, so only a top score below a majority is `unsure`.
    arrays["thresholds"] = np.full(len(data.labels), SCORE_THRESHOLD)
    arrays["scale"] = np.array(optimization.fit_temperature_scale(margins, weights))
    meta = {"form": classifier_type, "relation": options.relation}
    return meta, {"regions": regions, "pairs": pairs} | prefix_arrays("classifier", scaling | arrays)


def _compute_rejection_margin(
    margins: Array, y_true: Array, is_recorded: Array, false_accept_rate: float
) -> float:
    """Return the margin over `neutral` that a fraction `false_accept_rate` of the neutral windows exceeds."""
    is_neutral = y_true == NEUTRAL_INDEX
    if (is_neutral & is_recorded).sum() >= MIN_RECORDED_NEUTRAL_WINDOWS:
        is_neutral &= is_recorded
    excess = margins[is_neutral, NEUTRAL_INDEX + 1 :].max(1) - margins[is_neutral, NEUTRAL_INDEX]
    return max(float(np.quantile(excess, 1 - false_accept_rate)), 0) if len(excess) else 0


def _fit_mlp(features: Array, y_true: Array, seed: int) -> dict[str, Array]:
    weights = optimization.compute_balanced_weights(np.eye(y_true.max() + 1)[y_true], 0.5)
    return classifiers.fit_regularized_mlp(features, weights, 40, seed)


def _build_windows(data: TrainingSet, use_ratio: bool) -> list[FlowWindow]:
    """Return the recorded and synthetic training windows. Raises EmosenseError if a label has no clip."""
    rng, clips, neutral_windows = data.create_rng(), [], []
    for example, label_index, group_id in zip(data.examples, data.y_true, data.group_ids, strict=True):
        for history in _extract_histories(example):
            if example.label == NEUTRAL:
                neutral_windows += [
                    FlowWindow(history.sample_window(timestamp), NEUTRAL_INDEX, group_id, True)
                    for timestamp in history.timestamps[1:]
                ]
            else:
                clips.append((history, label_index, group_id))
    clip_labels = [label_index for _, label_index, _ in clips]
    if missing := [
        label for index, label in enumerate(data.labels) if index not in (NEUTRAL_INDEX, *clip_labels)
    ]:
        raise EmosenseError(
            f"motion needs clips, or directories of frames, with two detections within"
            f" {MAX_FRAME_GAP_SECONDS} s; there is none of {', '.join(missing)}"
        )
    windows = [
        neutral_windows[index] for index in rng.permutation(len(neutral_windows))[:MAX_NEUTRAL_WINDOWS]
    ]
    clips = [clips[index] for index in sample_per_label(np.array(clip_labels), MAX_CLIPS_PER_LABEL, rng)]
    windows += [
        window._replace(fields=window.fields * -rng.uniform(1, 2), is_recorded=False)
        for window in windows[: MAX_NEUTRAL_WINDOWS // 2]
    ]
    return windows + [window for clip in clips for window in _augment_clip(*clip, use_ratio, rng)]


def _extract_histories(example: Example) -> list[FlowHistory]:
    """Return every gapless segment of a neutral clip, or an expression clip's segment of maximum motion."""
    histories = [FlowHistory()]
    for timestamp, image, face in sample_frames(example.frames, REQUIREMENTS):
        if histories[-1].timestamps and timestamp - histories[-1].timestamps[-1] > MAX_FRAME_GAP_SECONDS:
            histories.append(FlowHistory())
        histories[-1].add_frame(image, face, timestamp)
    histories = [history for history in histories if len(history.timestamps) > 1]
    if example.label == NEUTRAL:
        return histories
    return sorted(histories, key=lambda history: max(_compute_window_motion(history)))[-1:]


def _compute_window_motion(history: FlowHistory) -> list[float]:
    """Return the increase in the cumulative displacement's norm over the window that ends at each frame."""
    norms = [float(np.linalg.norm(field)) for field in history.fields]
    return list(norms - np.interp(np.array(history.timestamps) - WINDOW_SECONDS, history.timestamps, norms))


def _generate_noise_motion(rng: np.random.Generator) -> Array:
    """Return a smooth random walk with unit final norm, which simulates head rotation or a moving shadow."""
    coordinates = np.arange(FIELD_CELLS)
    blur = np.exp(-0.5 * ((coordinates[:, None] - coordinates) / rng.uniform(1.5, 5)) ** 2)
    walk = (blur @ (rng.normal(size=(WINDOW_FRAMES, FIELD_CELLS, FIELD_CELLS, 2)) @ [1, 1j]) @ blur).cumsum(0)
    fields = np.array([remove_rigid_motion(field) for field in walk], np.complex64)
    return np.asarray(fields / np.linalg.norm(fields[-1]))


def _augment_clip(
    history: FlowHistory, label_index: int, group_id: int, use_ratio: bool, rng: np.random.Generator
) -> Iterator[FlowWindow]:
    """Yield the onset and a faster copy; then, as neutral, an attenuated copy, noise and the reverse."""
    end_timestamp = history.timestamps[int(np.argmax(_compute_window_motion(history)))]
    onset, extra_seconds = history.sample_window(end_timestamp), rng.uniform(0.3, 2)
    faster = history.sample_window(
        end_timestamp + extra_seconds * rng.random(), WINDOW_SECONDS + extra_seconds
    )
    yield FlowWindow(onset, label_index, group_id, True)
    yield FlowWindow(faster * rng.uniform(0.7, 1), label_index, group_id, False)
    yield FlowWindow(onset * MAX_NEUTRAL_INTENSITY * rng.random(), NEUTRAL_INDEX, group_id, False)
    noise = _generate_noise_motion(rng) * np.linalg.norm(onset[-1]) * rng.uniform(0.1, 1.5)
    yield FlowWindow(noise, NEUTRAL_INDEX, group_id, False)
    if not use_ratio:  # ratio features are identical for a motion and its reverse
        yield FlowWindow(-faster * rng.uniform(0.3, 1), NEUTRAL_INDEX, group_id, False)
