"""Quantises the backbone, and fits the Fisher/SVM head and the linear heads to its int8 features.

A linear head is float[outputs, features + 1] here, with the bias in its last column.
"""

import numpy as np
import torch
from torch import nn

from emosense.models.classification import optimization
from emosense.models.classification.classifier_head import ClassifierHead, Hyperparameters, fit_head
from emosense.models.classification.labels import LABELS
from emosense.models.classification.model_file import ModelFile, prefix_arrays
from emosense.models.classification.prediction import BACKBONE_CUES, HeadPose
from emosense.models.classification.registry import ALIGNMENT_VERSION
from emosense.models.detection.input_specs import EXPRESSION_INPUT_SPEC as INPUT_SPEC
from emosense.models.detection.litert_network import Network
from emosense.models.pretraining import augmentation
from emosense.models.pretraining.export import export_network
from emosense.models.pretraining.networks import INPUT_SCALE, normalize_patches
from emosense.models.pretraining.sample_set import ATTRIBUTES, COVERED, Array, SampleSet, Source
from emosense.models.pretraining.train_backbone import OUTPUT_SIZES, Outputs, extract_patches

# The head's targets are a weighted sum of the backbone's two sets of logits. The teacher was trained with
# balanced labels and reports a negative label for a fifth of everyday faces; the votes correct that prior.
VOTE_WEIGHT, TEACHER_WEIGHT = 0.47, 0.43
PRIOR_LOGITS = np.array([-0.15, 0, 0, 0.3, 0.3, 0.45, 0.3, -2])
# Both sets of logits read wrinkles as a negative expression. Unsmiling faces of age 50 and over get a lower
# prior for those labels, and are repeated because they are rare.
OLDER_PRIOR_LOGITS = np.array([0, 0, 0, -2.5, -2.5, -2.5, -2.5, 0])
OLDER_SAMPLE_WEIGHT, MAX_UNSMILING_SCORE = 5, 0.15
# The FER+ precision at which each label's threshold is set; a higher one would disable the rare labels.
# `contempt` is wrong more often than right when it has the top score, so it is disabled.
TARGET_PRECISIONS = (0.88, 0.975, 0.9, 0.8, 0.8, 0.5, 0.6)
MIN_THRESHOLD, MAX_THRESHOLD = 0.6, 0.8
# Baseline correction subtracts BASELINE_FRACTION of a person's own neutral logits, which removes most of the
# teacher's bias, so the teacher counts for more there. These trade slight expressions against false events.
BASELINE_VOTE_WEIGHT, BASELINE_TEACHER_WEIGHT, CHANGE_WEIGHT = 0.3, 1.3, 0.9
BASELINE_FRACTION = 0.65
BASELINE_PRIOR_LOGITS = np.array([-0.85, -1.4, 0, 0, 0.4, 0, 0.2, -16])
# A ridge penalty per sample keeps a cue on the features that expressions change most, and off a person's
# appearance. MediaPipe's `brow_lower` depends most on appearance.
CUE_PENALTIES = dict.fromkeys(BACKBONE_CUES, 75.0) | {"brow_lower": 900.0}
FLAG_OFFSET_LOGITS = 0.0, -2.0  # of `covered` and `no_face`: rejecting a person is the worse error
ASPECT_SAMPLE_COUNT = 12_000
CHUNK_SIZE, CALIBRATION_SAMPLE_COUNT = 256, 1024


def build_model_file(backbone: nn.Sequential, samples: SampleSet, rng: np.random.Generator) -> ModelFile:
    calibration_indices = rng.choice(np.flatnonzero(samples.is_training), CALIBRATION_SAMPLE_COUNT)
    tflite = export_network(
        backbone, _prepare_inputs(samples, calibration_indices, is_augmented=True)[0], None
    )
    network = Network(tflite)
    last_layer = backbone[-1].weight.detach().numpy() * network.scale
    last_bias = backbone[-1].bias.detach().numpy() - last_layer.sum(1) * network.zero_point
    outputs = Outputs(*np.split(np.column_stack([last_layer, last_bias]), np.cumsum(OUTPUT_SIZES)[:-1]))

    training = np.flatnonzero(samples.is_training & (samples.sources != Source.NON_FACE))
    features, attributes = _compute_features(network, samples, training, is_augmented=True)
    validation = np.flatnonzero(~samples.is_training)
    validation_features, _ = _compute_features(network, samples, validation, is_augmented=False)

    logits = VOTE_WEIGHT * outputs.votes + TEACHER_WEIGHT * outputs.teacher
    is_unsmiling = attributes[:, ATTRIBUTES.index("smile")] ** 2 < MAX_UNSMILING_SCORE
    is_older = samples.is_older[training] & is_unsmiling
    priors = PRIOR_LOGITS + np.outer(is_older, OLDER_PRIOR_LOGITS)
    scores = optimization.compute_array_softmax(_apply_head(logits, features) + priors)
    rows = np.repeat(np.arange(len(training)), np.where(is_older, OLDER_SAMPLE_WEIGHT, 1))
    y_true = samples.votes[validation].argmax(1)
    head = _fit_classifier_head(features[rows], scores[rows], validation_features, y_true)
    mean_neutral = features[scores[:, 0] >= np.quantile(scores[:, 0], 0.7)].mean(0)
    mouth = logits - (VOTE_WEIGHT + TEACHER_WEIGHT) * outputs.upper_face
    mouth[:, -1] -= _apply_head(mouth, mean_neutral)

    arrays = {"network": np.frombuffer(tflite, np.uint8)} | prefix_arrays("head", head.arrays)
    aspect = _fit_aspect_regression(network, samples, rng.permutation(training)[:ASPECT_SAMPLE_COUNT])
    attribute_head = _build_attribute_head(features, attributes, outputs)
    arrays |= _to_arrays("attributes", np.vstack([attribute_head, mouth - mouth[0], aspect]))
    arrays |= _to_arrays("rest", _build_baseline_head(outputs, mean_neutral))
    return ModelFile("default", LABELS, {"alignment": ALIGNMENT_VERSION}, arrays)


def _prepare_inputs(samples: SampleSet, indices: Array, *, is_augmented: bool) -> tuple[torch.Tensor, Array]:
    """Return the backbone's inputs, mildly degraded if `is_augmented`, and their attributes."""
    attributes = torch.tensor(samples.attributes[indices]).float()
    patches = extract_patches(torch.tensor(samples.canvases[indices]), attributes, 0.5 * is_augmented)
    patches = augmentation.degrade_images(patches, 0.0, 0.3) if is_augmented else patches
    return normalize_patches(patches, INPUT_SPEC.margin), attributes.numpy()


def _compute_features(
    network: Network, samples: SampleSet, indices: Array, *, is_augmented: bool
) -> tuple[Array, Array]:
    features, attributes = [], []
    for chunk in np.array_split(indices, len(indices) // CHUNK_SIZE + 1):
        inputs, chunk_attributes = _prepare_inputs(samples, chunk, is_augmented=is_augmented)
        features += _run_int8(network, inputs)
        attributes.append(chunk_attributes)
    return np.array(features), np.concatenate(attributes)


def _run_int8(network: Network, inputs: torch.Tensor) -> list[Array]:
    return [network.run(patch[..., None]) for patch in (inputs / INPUT_SCALE).char().numpy()]


def _fit_aspect_regression(network: Network, samples: SampleSet, indices: Array) -> Array:
    """Return the row that predicts the log aspect ratio, fitted to faces that are squeezed or stretched."""
    features, targets = [], []
    for chunk in np.array_split(indices, len(indices) // CHUNK_SIZE + 1):
        maps, _, _ = augmentation.sample_alignment_errors(len(chunk), 0.5, 0.6, torch.device("cpu"))
        grid = augmentation.create_sampling_grid(maps, INPUT_SPEC.side, INPUT_SPEC.zoom)
        patches = augmentation.sample_canvases(torch.tensor(samples.canvases[chunk]), grid)
        features += _run_int8(network, normalize_patches(patches, INPUT_SPEC.margin))
        targets.append((maps[:, 1, 1] / maps[:, 0, 0]).abs().log().numpy())
    return _fit_ridge(np.array(features), np.concatenate(targets), 1e-6)


def _apply_head(head: Array, features: Array) -> Array:
    return np.asarray(features @ head[:, :-1].T + head[:, -1])


def _to_arrays(section: str, head: Array) -> dict[str, Array]:
    return prefix_arrays(
        section, {"weights": head[:, :-1].astype(np.float32), "bias": head[:, -1].astype(np.float32)}
    )


def _fit_classifier_head(
    features: Array, scores: Array, validation_features: Array, y_true: Array
) -> ClassifierHead:
    validation_set = validation_features, np.eye(len(LABELS))[y_true]
    head = fit_head(features, scores, Hyperparameters(balance=0), validation_set=validation_set)
    validation_scores = optimization.compute_array_softmax(head.compute_logits(validation_features))
    thresholds = [
        optimization.compute_thresholds(validation_scores, y_true, precision, MIN_THRESHOLD)[label]
        for label, precision in enumerate(TARGET_PRECISIONS)
    ]
    head.arrays["thresholds"] = np.array(
        [*np.minimum(thresholds, MAX_THRESHOLD), optimization.DISABLED_THRESHOLD], np.float32
    )
    return head


def _build_attribute_head(features: Array, attributes: Array, outputs: Outputs[Array]) -> Array:
    """Return the rows of ATTRIBUTE_OUTPUTS. Cues and angles are refitted; the others are the backbone's."""
    regressions = [
        _fit_ridge(features, attributes[:, ATTRIBUTES.index(name)], CUE_PENALTIES.get(name, 1e-6))
        for name in (*BACKBONE_CUES, *HeadPose._fields)
    ]
    flags = outputs.attributes[COVERED:].copy()
    flags[:, -1] += FLAG_OFFSET_LOGITS
    return np.vstack([regressions, flags, outputs.affect])


def _fit_ridge(features: Array, targets: Array, penalty: float) -> Array:
    """Return a row of a linear head for the `targets` that are not NaN, rescaled to undo the shrinkage."""
    features, targets = features[~np.isnan(targets)], targets[~np.isnan(targets)]
    centre, mean = features.mean(0), targets.mean()
    centred = features - centre
    scatter = centred.T @ centred + penalty * len(features) * np.eye(len(centre))
    weights = np.linalg.solve(scatter, centred.T @ (targets - mean))
    predictions = centred @ weights
    weights *= predictions @ (targets - mean) / max(predictions @ predictions, 1e-9)
    return np.append(weights, mean - centre @ weights)


def _build_baseline_head(outputs: Outputs[Array], mean_neutral: Array) -> Array:
    """Return the rows of `BaselineHead`. For a baseline of `mean_neutral`, they add only `change`."""
    logits = BASELINE_VOTE_WEIGHT * outputs.votes + BASELINE_TEACHER_WEIGHT * outputs.teacher
    absolute = (1 - BASELINE_FRACTION) * logits
    absolute[:, -1] += BASELINE_FRACTION * _apply_head(logits, mean_neutral) + BASELINE_PRIOR_LOGITS
    return np.vstack([absolute, BASELINE_FRACTION * logits + CHANGE_WEIGHT * outputs.change])
