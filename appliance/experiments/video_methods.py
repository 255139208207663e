"""Tables for the `motion` method on sequences and neutral clips, and for the face detectors on BioID."""

from collections.abc import Callable, Iterator
from time import process_time
from typing import Any

import numpy as np
from msgspec.structs import replace

from emosense.appliance.batch.console import track_progress
from emosense.appliance.batch.reports.metrics import EvaluationSample, compute_metrics
from emosense.appliance.batch.table_formatting import Table, format_percent
from emosense.appliance.experiments.datasets import BASIC_EXPRESSIONS, StudyDatasets
from emosense.appliance.experiments.protocol import FOLD_COUNT, format_variant, make_trainer, predict_examples
from emosense.appliance.experiments.resource_usage import RESOURCE_HEADINGS, measure_resource_usage
from emosense.appliance.pipeline.face_detector import FaceDetector
from emosense.media.image_reader import read_image
from emosense.models.classification.base import ExpressionModel
from emosense.models.classification.labels import NEUTRAL
from emosense.models.classification.optimization import assign_folds
from emosense.models.detection.geometry import Detection
from emosense.models.training.examples import Example, sample_frames

# (options, the result that the publication reports for that variant)
VARIANTS = [
    ({}, "n/a"),
    ({"regions": "template"}, "n/a"),
    ({"classifier": "mlp"}, "81.8 %, with ratios"),
    ({"relation": "ratio"}, "80.5 %"),
    ({"relation": "ratio", "regions": "template"}, "75.3 %"),
]
# (detector.method, detector.landmarks)
DETECTORS = [
    ("ratio-template", "cascade"),
    ("ratio-template", "network"),
    ("haar", "cascade"),
    ("default", "network"),
]
MAX_EYE_ERROR_RATIO = 0.25  # of the interocular distance


def make_motion_table(datasets: StudyDatasets, seed: int) -> Iterator[list[str]]:
    """Yield each row as it is computed, which takes over a minute on the whole of CK+."""
    fold_by_person = _assign_people_to_folds(datasets.frame_pairs + datasets.sequences, seed)
    # The people of the neutral clips are assigned separately, so that every fold has some.
    fold_by_person |= _assign_people_to_folds(datasets.neutral_clips, seed)
    headings = ["Pairs", "Series", "No threshold", "ROC below 5 %", "False accepts", *RESOURCE_HEADINGS]
    yield ["Method", *headings, "Published"]
    for options, published in VARIANTS:
        cells = _cross_validate_motion(datasets, fold_by_person, make_trainer("motion", options, seed))
        yield [format_variant("motion", options), *cells, published]


def _cross_validate_motion(
    datasets: StudyDatasets,
    fold_by_person: dict[str | None, int],
    fit: Callable[[list[Example]], ExpressionModel],
) -> list[str]:
    """Return the result cells of one variant. The resource usage is that of the last fold's model."""
    subsets = datasets.frame_pairs, datasets.sequences, datasets.neutral_clips
    pair_samples: list[EvaluationSample] = []
    sequence_samples: list[EvaluationSample] = []
    neutral_samples: list[EvaluationSample] = []
    for fold in track_progress(range(FOLD_COUNT), FOLD_COUNT, f"Fitting {FOLD_COUNT} folds of motion"):
        model = fit([clip for subset in subsets for clip in subset if fold_by_person[clip.person] != fold])
        pairs, sequences, neutral_clips = (
            [clip for clip in subset if fold_by_person[clip.person] == fold] for subset in subsets
        )
        pair_samples += predict_examples(model, pairs)
        sequence_samples += predict_examples(model, sequences)
        neutral_samples += (sample for clip in neutral_clips for sample in _predict_each_frame(model, clip))
    posed_samples = pair_samples + sequence_samples
    forced_choice_samples = [
        EvaluationSample(true_label, {label: (scores or {})[label] for label in BASIC_EXPRESSIONS})
        for true_label, scores, _ in posed_samples
    ]
    accuracies = (
        compute_metrics(samples).accuracy
        for samples in (pair_samples, sequence_samples, forced_choice_samples)
    )
    per_class = compute_metrics(posed_samples + neutral_samples).per_class
    partial_roc_area = np.mean([per_class[label].roc_area_below_5 or 0 for label in BASIC_EXPRESSIONS])
    false_positive_count = sum(sample.predicted_label != NEUTRAL for sample in neutral_samples)
    return [
        *map(format_percent, accuracies),
        f"{partial_roc_area:.2f}",
        f"{false_positive_count} of {len(neutral_samples)}",
        *measure_resource_usage(model, datasets),
    ]


def _assign_people_to_folds(examples: list[Example], seed: int) -> dict[str | None, int]:
    people = sorted({example.person or "" for example in examples})
    folds = assign_folds(np.zeros(len(people), int), None, np.random.default_rng(seed), FOLD_COUNT)
    return dict(zip(people, folds.tolist(), strict=True))


def _predict_each_frame(model: ExpressionModel, clip: Example) -> list[EvaluationSample]:
    """Return a sample for each sampled frame (four per second) except the first, which has no motion."""
    track_state: dict[str, Any] = {}
    scores_by_frame = [
        model.predict_scores(image, face, timestamp, track_state)
        for timestamp, image, face in sample_frames(clip.frames, model.requirements)
    ]
    return [EvaluationSample.from_scores(clip.label, model, scores) for scores in scores_by_frame[1:]]


def make_detector_table(datasets: StudyDatasets, seed: int) -> Table:
    """Return the detection and eye localization rates of each of DETECTORS. `seed` is unused."""
    images = [(read_image(path), coordinates) for path, coordinates in datasets.eye_annotations]
    headings = ["Faces found", "Eyes placed", "False faces", "ms a frame"]
    rows = [["`detector.method`", "`detector.landmarks`", *headings]]
    for method, landmarks in DETECTORS:
        detector = FaceDetector(replace(datasets.settings.detector, method=method, landmarks=landmarks))
        detected_count = localized_count = false_positive_count = 0
        start_time = process_time()
        for pixels, coordinates in images:
            eyes, faces = np.array(coordinates, float).reshape(2, 2), detector.detect_faces(pixels)[1]
            eye_distance = float(np.linalg.norm(eyes[0] - eyes[1]))
            matches = [face for face in faces if _is_match(face, eyes.tolist(), eye_distance)]
            detected_count += bool(matches)
            false_positive_count += len(faces) - bool(matches)
            localized_count += any(
                np.linalg.norm(face.landmarks[:2] - eyes, axis=1).max() <= MAX_EYE_ERROR_RATIO * eye_distance
                for face in matches
            )
        ms_per_frame = 1000 * (process_time() - start_time) / len(images)
        rates = (format_percent(count / len(images)) for count in (detected_count, localized_count))
        false_positives = f"{false_positive_count} in {len(images)}"
        rows.append([f"`{method}`", f"`{landmarks}`", *rates, false_positives, f"{ms_per_frame:.1f}"])
    return rows


def _is_match(face: Detection, eyes: list[list[float]], eye_distance: float) -> bool:
    """Return whether the top 65 % of the box contains `eyes`, and it is 1.5 to 4 `eye_distance` wide."""
    left, top, width, height = face.box
    contains_eyes = all(left <= x <= left + width and top <= y <= top + 0.65 * height for x, y in eyes)
    return contains_eyes and 1.5 * eye_distance <= width <= 4 * eye_distance
