"""Measures user calibration on research datasets, and prints the tables of docs/benchmarks.md.

    python tests/system/calibration_accuracy.py DATA

DATA holds ckplus_sequences/ (LABEL/SEQUENCE/frames), ckplus/ and kdef/ (LABEL/crops), and ferplus/.
"""

import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from emosense.appliance.batch.console import FailureLog
from emosense.appliance.batch.datasets.loader import find_items
from emosense.appliance.config.pipeline_settings import DetectorSettings
from emosense.appliance.pipeline.face_detector import FaceDetector
from emosense.models.loader import load_model
from emosense.models.personalization.calibration import personalize_model
from emosense.models.personalization.samples import CalibrationSample

BASE_MODEL = load_model("default")
ONSET_FRACTION = 0.55  # from this fraction of a CK+ sequence on, its frames count as showing its expression


class LabelledFace(NamedTuple):
    person: str
    file_name: str
    label: str
    sample: CalibrationSample


def load_faces(directory, cropped=True, transform=lambda pixels: pixels):
    detector, faces = FaceDetector(DetectorSettings(), cropped), []
    for item in find_items(directory, FailureLog(), scoring=True):
        image, detections = detector.detect_faces(transform(item.read_pixels()))
        sample = CalibrationSample.from_image(BASE_MODEL, image, detections[0])
        faces.append(LabelledFace(item.person, item.source.name, item.label, sample))
    return faces


def augment_image(pixels):
    """Return `pixels` mirrored, rotated by 5 degrees and gamma-adjusted."""
    rotated = Image.fromarray(pixels[:, ::-1]).rotate(5, Image.Resampling.BILINEAR, fillcolor=128)
    return (255 * (np.asarray(rotated) / 255) ** 1.3).astype(np.uint8)


def group_faces(faces, key=lambda face: face.person):
    groups = defaultdict(list)
    for face in faces:
        groups[key(face)].append(face)
    return groups


def group_samples_by_label(faces):
    groups = group_faces(faces, lambda face: face.label)
    return {label: [face.sample for face in group] for label, group in groups.items()}


def split_sequences(sequence_faces):
    """Yield (calibration faces, test faces) for each person.

    The calibration has the last two frames of each sequence and two neutral frames. The test has the other
    frames past ONSET_FRACTION, and the other sequences' neutral frames.
    """
    for person_faces in group_faces(sequence_faces).values():
        calibration_faces, test_faces = [], []
        for index, sequence in enumerate(group_faces(person_faces, lambda face: face.file_name[:8]).values()):
            calibration_faces += sequence[-2:]
            test_faces += sequence[int(len(sequence) * ONSET_FRACTION) : -2]
            (calibration_faces if index < 2 else test_faces).append(sequence[0]._replace(label="neutral"))
        yield calibration_faces, test_faces


def split_neutral_only(faces, is_test_label):
    """Yield for each person two neutral faces, and the faces of other sequences that pass `is_test_label`."""
    for person_faces in group_faces(faces).values():
        calibration_faces = [face for face in person_faces if face.label == "neutral"][:2]
        used_names = {face.file_name for face in calibration_faces}
        test_faces = [
            face for face in person_faces if face.file_name not in used_names and is_test_label(face.label)
        ]
        if len(calibration_faces) == 2 and test_faces:
            yield calibration_faces, test_faces


def check_predictions(model, faces):
    """Return a boolean array: whether `model` predicts the label of each of `faces`."""
    features = np.stack([face.sample.views[0] for face in faces])
    margins = model.head.compute_logits(features) if model is BASE_MODEL else model.compute_margins(features)
    return np.array(model.labels)[margins.argmax(1)] == [face.label for face in faces]


def measure_accuracy_change(model, faces):
    """Return the accuracy of `model` minus that of BASE_MODEL, in percentage points."""
    return 100 * (check_predictions(model, faces).mean() - check_predictions(BASE_MODEL, faces).mean())


def print_accuracy_row(title, splits, dataset_faces, ferplus_faces):
    """Print the effect of each split's calibration on its test faces, on other people, and on FER+."""
    correct_before, correct_after, reference_changes, cpu_seconds, rejected_count = [], [], [], [], 0
    for calibration_faces, test_faces in splits:
        started_at = time.process_time()
        model, report, _ = personalize_model(BASE_MODEL, group_samples_by_label(calibration_faces))
        cpu_seconds.append(time.process_time() - started_at)
        rejected_count += not report.accepted
        model = model if report.accepted else BASE_MODEL
        correct_before.extend(check_predictions(BASE_MODEL, test_faces))
        correct_after.extend(check_predictions(model, test_faces))
        other_people = [face for face in dataset_faces if face.person != calibration_faces[0].person]
        reference_changes.append(
            [measure_accuracy_change(model, faces) for faces in (other_people, ferplus_faces)]
        )
    percent_before, percent_after = 100 * np.mean(correct_before), 100 * np.mean(correct_after)
    cells = [
        f"{len(cpu_seconds)} ({rejected_count})",
        f"{percent_before:.1f} % → {percent_after:.1f} % of {len(correct_after)}",
        *(f"{column.mean():+.1f} ({column.min():+.1f})" for column in np.transpose(reference_changes)),
        f"{max(cpu_seconds):.2f} s",
    ]
    print("|", " | ".join([title, *cells]), "|", flush=True)


def iter_full_calibrations(faces, augmented_faces):
    """Yield for each person a calibration with one sample per label, and a second neutral sample.

    The second sample is from another sequence if there is one, and is otherwise an augmented copy.
    """
    augmented_by_person = group_faces(augmented_faces)
    for person, person_faces in group_faces(faces).items():
        samples = group_samples_by_label(person_faces)
        samples.pop("contempt", None)
        if "neutral" in samples and len(samples) > 1:
            augmented_samples = group_samples_by_label(augmented_by_person[person])
            second_neutral = (samples["neutral"][1:][-1:] or augmented_samples["neutral"])[0]
            yield {label: label_samples[:1] for label, label_samples in samples.items()}, second_neutral


def iter_slight_smile_calibrations(sequence_faces):
    """Yield for each happy sequence a calibration of its first frames and those a third of the way in."""
    for sequence in group_faces([face for face in sequence_faces if face.label == "happy"]).values():
        start = len(sequence) // 3
        yield {
            "neutral": [face.sample for face in sequence[:2]],
            "happy": [face.sample for face in sequence[start : start + 2]],
        }


def make_mislabelled_calibrations(full_calibrations):
    """Return, by type of labelling error, one calibration per person with one such error."""
    rng, mislabelled = np.random.default_rng(0), defaultdict(list)
    for calibration, second_neutral in full_calibrations:
        first, second = map(str, rng.choice(list(calibration), 2, replace=False))
        swapped = calibration | {first: calibration[second], second: calibration[first]}
        mislabelled["Two labels swapped"].append(swapped)
        given_label, true_label = map(str, rng.choice(list(calibration), 2, replace=False))
        if true_label == "neutral":
            given_label, true_label = true_label, given_label
        remaining = {label: samples for label, samples in calibration.items() if label != true_label}
        mislabelled["One label shows another expression"].append(
            remaining | {given_label: calibration[true_label]}
        )
        expression = str(rng.choice([label for label in calibration if label != "neutral"]))
        mislabelled["One expression is not shown"].append(calibration | {expression: [second_neutral]})
        for label in calibration.keys() & {"disgust", "anger"}:
            as_happy = {"neutral": calibration["neutral"], "happy": calibration[label]}
            mislabelled["Disgust or anger as happy"].append(as_happy)
        if {"fear", "surprise"} <= calibration.keys():
            mislabelled["Fear repeats the surprise picture"].append(
                calibration | {"fear": calibration["surprise"]}
            )
    return mislabelled


def print_acceptance_rows(dataset_name, full_calibrations):
    print_acceptance_row(f"True: {dataset_name}", [calibration for calibration, _ in full_calibrations])
    for error_type, calibrations in make_mislabelled_calibrations(full_calibrations).items():
        print_acceptance_row(f"{error_type}: {dataset_name}", calibrations)


def print_acceptance_row(title, calibrations):
    reports = [personalize_model(BASE_MODEL, calibration).report for calibration in calibrations]
    whole_fraction = np.mean([report.accepted and not report.left_out for report in reports])
    partial_fraction = np.mean([report.accepted and bool(report.left_out) for report in reports])
    print(
        f"| {title} | {len(reports)} | {100 * whole_fraction:.1f} % | {100 * partial_fraction:.1f} % |",
        flush=True,
    )


def print_neutral_rows(sequence_faces):
    """Print how often a calibration of `happy` alone changes the label of that person's neutral face."""
    sequences = group_faces([face for face in sequence_faces if face.label == "happy"]).values()
    frame_selectors = {
        "Smiles throughout": lambda faces: faces[-4:] * 3,
        "Starts a fifth late": lambda faces: faces[:3] + faces[-4:] * 3,
        "Fades slowly to rest": lambda faces: faces[::-1],
    }
    for title, select_frames in frame_selectors.items():
        accepted_count = regression_count = 0
        for faces in sequences:
            model, report, _ = personalize_model(BASE_MODEL, group_samples_by_label(select_frames(faces)))
            neutral_faces = [faces[0]._replace(label="neutral")]
            accepted_count += report.accepted
            regression_count += report.accepted and measure_accuracy_change(model, neutral_faces) < 0
        print(f"| {title} | {len(sequences)} | {accepted_count} | {regression_count} |", flush=True)


def main(data_directory):
    ckplus, kdef, ferplus = (load_faces(data_directory / name) for name in ("ckplus", "kdef", "ferplus"))
    ckplus_sequences = load_faces(data_directory / "ckplus_sequences", cropped=False)
    kdef_augmented = load_faces(data_directory / "kdef", transform=augment_image)
    ckplus_augmented = load_faces(data_directory / "ckplus", transform=augment_image)
    print_acceptance_rows("KDEF", list(iter_full_calibrations(kdef, kdef_augmented)))
    print_acceptance_rows("CK+", list(iter_full_calibrations(ckplus, ckplus_augmented)))
    print_acceptance_row("True: CK+ smiles, a third formed", iter_slight_smile_calibrations(ckplus_sequences))
    print()
    print_neutral_rows(ckplus_sequences)
    print()
    splits = split_sequences(ckplus_sequences)
    print_accuracy_row("CK+, two frames a label; other frames", splits, ckplus, ferplus)
    augmented_by_person = group_faces(kdef_augmented)
    splits = [(faces, augmented_by_person[person]) for person, faces in group_faces(kdef).items()]
    print_accuracy_row("KDEF, one picture a label; altered copies", splits, kdef, ferplus)
    splits = split_neutral_only(ckplus, lambda label: label == "neutral")
    print_accuracy_row("CK+, resting only; other resting takes", splits, ckplus, ferplus)
    splits = split_neutral_only(ckplus, lambda label: label != "neutral")
    print_accuracy_row("CK+, resting only; the expressions", splits, ckplus, ferplus)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
