"""Calibrations of synthetic users: each label's mean features, plus a per-user offset and noise."""

from pathlib import Path

import numpy as np
import pytest

from emosense.appliance.config.pipeline_settings import DetectorSettings
from emosense.appliance.pipeline.face_detector import FaceDetector
from emosense.common.errors import EmosenseError, UsageError
from emosense.firmware.kernels import ImagePyramid
from emosense.models.classification.model_file import read_model_file, write_model_file
from emosense.models.classification.prediction import FaceAttributes, Prediction
from emosense.models.detection.geometry import Detection
from emosense.models.loader import build_model, load_model
from emosense.models.personalization.acceptance import AccuracyDelta, CrossValidationResult, build_report
from emosense.models.personalization.adapter_training import MAX_SAMPLES_PER_LABEL, compute_label_means
from emosense.models.personalization.calibration import personalize_model
from emosense.models.personalization.label_validation import LabelValidator
from emosense.models.personalization.personalized_model import get_calibration_features
from emosense.models.personalization.sample_selection import SampleSelector
from emosense.models.personalization.samples import CalibrationSample
from tests.support.files import make_portrait

FORMAT_1_PATH = Path(__file__).parents[1] / "teaching/taught-1.npz"
DEFAULT_LABELS = ("neutral", "happy", "surprise", "sad", "anger")


@pytest.fixture(scope="module")
def model():
    return load_model("default")


class SyntheticUser:
    """A user whose neutral face the base model classifies as `sad`."""

    def __init__(self, model, seed=0):
        self._model = model
        self._rng, self._scatter = np.random.default_rng(seed), model.head.refit_data.scatter
        means = dict(zip(model.labels, compute_label_means(model.head.refit_data), strict=True))
        offset = self._sample_noise(1)[0] * 0.4
        self._means = {label: mean + offset for label, mean in means.items()}
        sad_direction, sad_index = means["sad"] - means["neutral"], model.labels.index("sad")
        while (logits := model.head.compute_logits(self._means["neutral"][None])[0])[sad_index] < logits[
            0
        ] + 0.5:
            self._means["neutral"] = self._means["neutral"] + 0.05 * sad_direction
        self._means["sad"] = self._means["neutral"] + 1.5 * sad_direction
        self._means["wink"] = self._means["neutral"] + self._sample_noise(1)[0]

    def _sample_noise(self, sample_count):
        mean = np.zeros(len(self._scatter))
        return self._rng.multivariate_normal(mean, self._scatter, sample_count, check_valid="ignore")

    def sample_features(self, expression, sample_count=20):
        return (
            (self._means[expression] + 0.1 * self._sample_noise(sample_count)).clip(-128, 127).astype(np.int8)
        )

    def make_recordings(self, *labels, sample_count=12, **expression_by_label):
        """Return correct recordings for `labels`, and recordings of any expression for the keyword labels."""
        return {
            label: make_samples(self._model, self.sample_features(expression, sample_count))
            for label, expression in ({label: label for label in labels} | expression_by_label).items()
        }


def make_samples(model, features):
    return [CalibrationSample(row[None], Prediction(model.head.predict_scores(row))) for row in features]


def predict_label_set(personalized, features):
    return {personalized.labels[index] for index in personalized.compute_margins(features).argmax(1)}


def assert_classifies_user(personalized, user, labels):
    for label in labels:
        assert predict_label_set(personalized, user.sample_features(label)) == {label}


def test_mean_of_each_label_with_exemplars_is_classified_as_that_label(model):
    refit_data = model.head.refit_data
    means, label_indices = compute_label_means(refit_data), np.unique(refit_data.labels)
    assert np.isfinite(means).all()
    assert model.head.compute_logits(means[label_indices]).argmax(1).tolist() == label_indices.tolist()


@pytest.mark.parametrize("seed", range(3))
def test_calibration_fits_user_and_preserves_reference_accuracy(model, seed):
    user, refit_data = SyntheticUser(model, seed), model.head.refit_data
    personalized, report, _ = personalize_model(model, user.make_recordings(*DEFAULT_LABELS))
    assert report.accepted and report.before <= report.after == 1 and report.judged == 60
    assert_classifies_user(personalized, user, DEFAULT_LABELS)
    reference_set, y_true = refit_data.exemplars[refit_data.held_out], refit_data.labels[refit_data.held_out]
    assert report.strangers_before == np.mean(model.head.compute_logits(reference_set).argmax(1) == y_true)
    assert report.strangers_after == np.mean(personalized.compute_margins(reference_set).argmax(1) == y_true)
    assert report.strangers_after > report.strangers_before - 0.03


@pytest.mark.parametrize("seed", range(3))
def test_calibration_on_motionless_face_is_robust_to_one_pixel_shift(model, seed):
    rng = np.random.default_rng(seed)

    def make_shifted_samples(name, sample_count, max_shift_pixels):
        image, (face,) = FaceDetector(DetectorSettings()).detect_faces(make_portrait(name))
        centres = face.rotated_box[:2] + rng.uniform(-max_shift_pixels, max_shift_pixels, (sample_count, 2))
        return [CalibrationSample.from_video_frame(model, image, face.move_to(x, y)) for x, y in centres]

    recordings = {name: make_shifted_samples(name, 16, 0.25) for name in ("neutral", "gasp")}
    personalized, report, _ = personalize_model(model, recordings, confirmed=True)
    margins = personalized.compute_margins(
        np.vstack([sample.views for sample in make_shifted_samples("neutral", 40, 1)])
    )
    neutral_margins = margins[:, 0] - margins[:, 1:].max(1)
    assert report.accepted and neutral_margins.min() > 1 and np.ptp(neutral_margins) < 8


def test_neutral_only_calibration_preserves_other_labels(model):
    user = SyntheticUser(model)
    personalized, report, _ = personalize_model(model, user.make_recordings("neutral"))
    assert report.accepted and report.before < report.after == 1
    assert_classifies_user(personalized, user, ("neutral", "happy", "surprise"))


def test_calibrations_accumulate_and_sample_count_is_bounded(model, tmp_path):
    user = SyntheticUser(model)
    first, report, _ = personalize_model(model, user.make_recordings("neutral", "wink", sample_count=200))
    assert report.accepted and report.labels["wink"].before == 0
    write_model_file(first.file, tmp_path / "first.npz")
    second, report, _ = personalize_model(
        load_model(tmp_path / "first.npz"), user.make_recordings("neutral", "happy")
    )
    assert report.accepted and report.labels["neutral"].before == 1
    assert second.labels == (*model.labels, "wink")
    assert_classifies_user(second, user, ("neutral", "wink", "happy"))
    assert max(map(len, get_calibration_features(second.file).values())) == MAX_SAMPLES_PER_LABEL
    assert (
        np.mean(second.compute_margins(model.head.refit_data.exemplars).argmax(1) == len(model.labels)) < 0.02
    )


def test_personalized_model_has_its_own_base_model_instance(model):
    """Networks are not thread-safe, and calibration runs concurrently with the frame loop."""
    personalized = personalize_model(model, SyntheticUser(model).make_recordings("neutral")).model
    assert personalized.base_model is not model


def test_reported_accuracy_is_cross_validated(model, monkeypatch):
    monkeypatch.setattr(SampleSelector, "select_samples", lambda _self, recordings: recordings)
    user = SyntheticUser(model)
    samples = make_samples(model, [*user.sample_features("happy", 40), *user.sample_features("surprise", 20)])
    personalized, report, _ = personalize_model(model, {"happy": samples})
    assert predict_label_set(personalized, np.vstack([sample.views for sample in samples])) == {"happy"}
    assert report.after == pytest.approx(40 / 60, abs=0.06)


@pytest.mark.parametrize("seed", range(6))
def test_samples_of_another_expression_are_not_fitted(model, seed):
    """For any label, a random run of up to a third of its recording shows another expression."""
    rng, user = np.random.default_rng(seed), SyntheticUser(model, seed)
    label, intruder = [("happy", "neutral"), ("neutral", "happy"), ("wink", "neutral"), ("sad", "happy")][
        seed % 4
    ]
    recordings = user.make_recordings(*{"neutral": None, label: None}, sample_count=30)
    start, length = rng.integers(20), rng.integers(3, 11)
    recordings[label][start : start + length] = make_samples(model, user.sample_features(intruder, length))
    personalized, report, examples = personalize_model(model, recordings)
    assert report.accepted and len(examples[label]) <= 30 - length
    assert_classifies_user(personalized, user, (label, intruder))


@pytest.mark.parametrize(("label", "expression"), [("fear", "surprise"), ("wink", "neutral")])
def test_label_that_cannot_be_fitted_is_omitted_and_named(model, label, expression):
    user = SyntheticUser(model)
    recordings = user.make_recordings(*DEFAULT_LABELS, "disgust")
    recordings[label] = recordings[expression]
    personalized, report, examples = personalize_model(model, recordings, confirmed=True)
    assert report.accepted and list(report.left_out) == [label] and f"Left out {label}" in report.summary
    assert list(examples) == [*DEFAULT_LABELS, "disgust"] and personalized.labels == model.labels
    assert_classifies_user(personalized, user, examples)


def test_snarl_that_raises_the_smile_cue_is_not_happy(model):
    def make_recording(expression, smile):
        attributes = FaceAttributes._make([None] * len(FaceAttributes._fields))._replace(cues=[smile])
        return [
            sample._replace(prediction=sample.prediction._replace(attributes=attributes))
            for sample in make_samples(model, user.sample_features(expression))
        ]

    user, validator = SyntheticUser(model), LabelValidator(model)
    for expression, expected in {"happy": {}, "disgust": {"happy": "looks like disgust"}}.items():
        recordings = {"neutral": make_recording("neutral", 0), "happy": make_recording(expression, 0.5)}
        assert validator.validate_recordings(recordings) == expected


@pytest.mark.parametrize(
    ("expression_by_label", "expected_reason"),
    [
        ({"happy": "sad", "sad": "happy"}, "happy looks"),
        (
            {"neutral": "happy", "happy": "surprise", "surprise": "anger", "anger": "neutral"},
            "neutral shows a smile",
        ),
        ({"neutral": "neutral", "wink": "neutral"}, "looks too like"),
    ],
)
def test_mislabelled_calibration_is_rejected(model, expression_by_label, expected_reason):
    report = personalize_model(model, SyntheticUser(model).make_recordings(**expression_by_label)).report
    assert not report.accepted and expected_reason in report.reason and expected_reason in report.summary


def test_calibration_rejected_when_reference_accuracy_drops(model):
    refit_data = model.head.refit_data
    happy_features = refit_data.exemplars[refit_data.labels == model.labels.index("happy")]
    report = personalize_model(model, {"anger": make_samples(model, happy_features)}).report
    assert not report.accepted and report.strangers_after < report.strangers_before - 0.03


@pytest.mark.parametrize(
    ("correct_before", "correct_after", "expected_reason"),
    [(5, 1, "worse"), (5, 4, "worse"), (0, 0, "too little")],
)
def test_calibration_rejected_when_one_label_fails_despite_higher_mean(
    correct_before, correct_after, expected_reason
):
    def make_margins(sad_correct_count, neutral_prediction):
        return np.eye(2)[[0] * sad_correct_count + [1] * (5 - sad_correct_count) + [neutral_prediction] * 50]

    cross_validation = CrossValidationResult(
        y_true=np.array([0] * 5 + [1] * 50),
        previous_margins=make_margins(correct_before, 0),
        held_out_margins=make_margins(correct_after, 1),
        training_margins=make_margins(5, 1),
    )
    report = build_report(
        ("sad", "neutral"),
        2,
        cross_validation,
        AccuracyDelta(1, 1),
        {},
        confirmed=True,
        is_neutral_missing=False,
    )
    assert report.after > report.before and expected_reason in report.reason and not report.confirmable


def test_reserved_label_is_rejected(model):
    with pytest.raises(EmosenseError, match="state"):
        personalize_model(model, SyntheticUser(model).make_recordings(unsure="happy"))


def test_model_without_refit_data_is_rejected():
    with pytest.raises(UsageError, match="default"):
        personalize_model(load_model("fisherface"), {})


def test_format_1_file_loads_and_classifies():
    """The file classifies grey gradients. `neutral` and `happy` are base labels, and `wink` is calibrated."""
    model, (vertical, horizontal) = load_model(FORMAT_1_PATH), np.mgrid[:48, :48].astype(np.uint8) * 5
    for label, gradient in {"neutral": horizontal, "happy": vertical, "wink": 235 - horizontal}.items():
        scores = model.predict_scores(ImagePyramid(gradient), Detection.from_box((0, 0, 48, 48)), 0.0, {})
        assert model.labels[np.argmax(scores)] == label


@pytest.mark.parametrize(
    "array_name",
    [
        "lesson.features",
        "lesson.labels",
        "correction.metric",
        "correction.centres",
        "correction.sharpness",
        "correction.weights",
    ],
)
def test_truncated_calibration_array_is_rejected_on_load(array_name):
    file = read_model_file(FORMAT_1_PATH)
    with pytest.raises(EmosenseError, match="not a usable"):
        build_model(file._replace(arrays=file.arrays | {array_name: file.arrays[array_name][:-1]}))
