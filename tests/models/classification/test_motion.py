import numpy as np
import pytest

from emosense.common.errors import EmosenseError
from emosense.firmware.kernels import ImagePyramid
from emosense.models.classification.methods.motion import FIELD_CELLS, WINDOW_FRAMES
from emosense.models.loader import build_model
from emosense.models.training.examples import predict_example
from emosense.models.training.region_annealing import anneal_regions
from emosense.models.training.trainer import train_model
from tests.support.cartoon_faces import FACE, draw_face, make_clip_example, make_image_examples

LABELS = ("happy", "surprise", "anger")


@pytest.fixture(scope="module")
def clips():
    return [make_clip_example(label, person, 2 + person % 2 * 3) for label in LABELS for person in range(8)]


@pytest.fixture(scope="module")
def model(clips):
    neutral_clips = [make_clip_example("neutral", person) for person in range(8, 12)]
    return build_model(train_model("motion", clips + neutral_clips))


def classify_example(model, example):
    return model.labels[np.argmax(predict_example(model, example))]


def classify_frames(model, frames, fps=15):
    track_state = {}
    return [
        model.labels[np.argmax(model.predict_scores(ImagePyramid(pixels), FACE, index / fps, track_state))]
        for index, pixels in enumerate(frames)
    ]


@pytest.mark.parametrize("frame_count", [2, 5, 30])
def test_classifies_held_out_person_at_any_frame_count(model, frame_count):
    expected = ("neutral", *LABELS)
    assert (
        tuple(classify_example(model, make_clip_example(label, 30, frame_count)) for label in expected)
        == expected
    )
    assert model.file.arrays["classifier.centre"].shape == (288,)


@pytest.mark.parametrize("options", [{"classifier": "mlp"}, {"relation": "ratio"}])
def test_variants_train_without_neutral_clips(clips, options):
    model = build_model(train_model("motion", clips, options | {"regions": "template"}))
    assert tuple(classify_example(model, make_clip_example(label, 30)) for label in LABELS) == LABELS
    assert classify_example(model, make_image_examples([30])[1]) == "neutral"


def test_expression_is_reported_only_during_onset(model):
    intensities = np.interp(np.arange(90) / 15, [1, 1.5, 4, 4.5], [0, 1, 1, 0])
    labels = classify_frames(model, [draw_face("happy", 31, intensity) for intensity in intensities])
    assert set(labels[:15]) == set(labels[45:]) == {"neutral"}
    assert labels[15:45].count("happy") >= 8


def test_rigid_head_motion_is_neutral(model):
    image = ImagePyramid(draw_face("neutral", 32))
    frames = [
        image.crop_box((48 + 4 * np.sin(t), 48 + 3 * np.sin(2 * t), 96, np.sin(t) / 12), 96)
        for t in range(20)
    ]
    assert set(classify_frames(model, frames, fps=4)) == {"neutral"}


def test_clip_shorter_than_sample_period_is_classified(model):
    example = make_clip_example("surprise", 30)
    frames = [frame._replace(timestamp=frame.timestamp / 10) for frame in example.frames]
    assert classify_example(model, example._replace(frames=frames)) == "surprise"


def test_long_frame_gap_resets_history_and_history_is_bounded(model):
    assert (
        classify_frames(model, [draw_face("neutral", 30), draw_face("happy", 30)], fps=0.2) == ["neutral"] * 2
    )
    track_state = {}
    for timestamp in range(20):
        model.predict_scores(ImagePyramid(draw_face("neutral", 30)), FACE, timestamp, track_state)
    assert len(track_state["history"].fields) <= WINDOW_FRAMES + 2


def test_annealing_finds_discriminative_region():
    rng, y_true = np.random.default_rng(0), np.arange(200) % 2
    fields = rng.normal(0, 1, (200, FIELD_CELLS, FIELD_CELLS)).astype(np.complex64)
    fields[:, 12:17, 0:5] += y_true[:, None, None]
    regions, pairs = anneal_regions(fields, np.eye(2)[y_true], False, rng)
    assert np.abs(regions[np.unique(pairs), :2] - (0, 12)).max(1).min() <= 1


def test_training_error_names_labels_without_clips():
    with pytest.raises(EmosenseError, match=r"needs clips.*none of happy, anger"):
        train_model("motion", make_image_examples([0], ["happy", "anger"]))
