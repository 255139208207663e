"""Trains, saves and runs every method through the `ExpressionModel` interface."""

import subprocess
import sys
from functools import cache

import numpy as np
import pytest

from emosense.common.errors import EmosenseError, UsageError
from emosense.firmware.kernels import ImagePyramid
from emosense.models.classification.labels import LABELS
from emosense.models.classification.model_file import write_model_file
from emosense.models.classification.registry import METHODS, list_bundled_models
from emosense.models.detection.geometry import Detection
from emosense.models.loader import build_model, load_model
from emosense.models.training.examples import Example, predict_example
from emosense.models.training.trainer import parse_options, train_model
from tests.support.cartoon_faces import FACE, draw_face, make_clip_example, make_image_examples

IMAGE_METHODS = [name for name in METHODS if name != "motion"]
VARIANTS = [
    "fisherface",
    "fisherface classifier=nearest size=13",
    "fisher-hierarchy",
    "fisher-hierarchy classifier=nearest",
    *(
        f"ica features={features} classifier={classifier}"
        for features in ("ica", "pca", "grey")
        for classifier in ("rbf", "mlp", "nearest")
    ),
    "edge-grid",
    "edge-grid classifier=regression",
    "bow",
    "vlad",
    "vlad sift=keypoints size=96 words=12",
]


@cache
def train_variant(variant):
    """Return the model file for `variant`: a method name, then space-separated KEY=VALUE options."""
    method, *options = variant.split()
    if method == "motion":
        examples = [
            make_clip_example(label, person, 2) for label in ("happy", "anger") for person in range(4)
        ]
    else:
        examples = make_image_examples(range(8))
    return train_model(method, examples, dict(option.split("=") for option in options))


def compute_accuracy(model, examples):
    return np.mean(
        [model.labels[np.argmax(predict_example(model, example))] == example.label for example in examples]
    )


@pytest.mark.parametrize("variant", VARIANTS)
def test_saved_model_classifies_held_out_people(variant, tmp_path):
    write_model_file(train_variant(variant), tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert model.labels == ("neutral", "happy", "surprise", "anger")
    assert compute_accuracy(model, make_image_examples(range(20, 26))) >= 0.75


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", IMAGE_METHODS)
def test_training_on_two_images_fits_them_and_is_deterministic(method):
    examples = [
        example._replace(label=example.label.upper())
        for example in make_image_examples([0], ["surprise", "anger"])
    ]
    first, second = (train_model(method, examples, seed=3) for _ in range(2))
    np.testing.assert_equal(first.arrays, second.arrays)
    assert first.labels == ("ANGER", "SURPRISE")
    assert compute_accuracy(build_model(first), examples) == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", IMAGE_METHODS)
def test_training_on_blank_images_gives_uniform_scores(method):
    blank = ImagePyramid(np.zeros((96, 96), np.uint8))
    examples = [Example(blank, FACE, label) for label in "ab" * 4]
    model = build_model(train_model(method, examples))
    assert predict_example(model, examples[0]) == pytest.approx([0.5, 0.5], abs=0.3)


@pytest.mark.parametrize("name", IMAGE_METHODS)
def test_bundled_model_returns_valid_scores_for_degenerate_input(name):
    model = load_model(name)
    assert model.labels == LABELS
    noise = np.random.default_rng(0).integers(256, size=(50, 70), dtype=np.uint8)
    for pixels in (noise, np.zeros((1, 1), np.uint8), np.full((300, 9), 255, np.uint8)):
        for box in ((0, 0, 1, 1), (-40, -40, 60, 60), (0, 0, 5000, 5000)):
            scores = model.predict_scores(ImagePyramid(pixels), Detection.from_box(box), 0.0, {})
            assert min(scores) >= 0
            assert sum(scores) == pytest.approx(1)


def test_load_model_imports_no_training_module():
    script = f"""
import sys
from emosense.models.loader import load_model
for name in {list_bundled_models()}: load_model(name)
forbidden = ("sklearn", "scipy", "matplotlib", "emosense.models.training")
print([name for name in forbidden if name in sys.modules])"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def generate_corrupt_arrays(array, rng):
    yield from (array.ravel()[:0], array.ravel()[:1], array[None], array.T, array[..., None])
    yield array.astype(bool)
    yield from (np.full(array.shape, value) for value in (-1, 1 << 40, 1e300, 1e37, 0.0))
    yield rng.integers(-128, 128, array.shape).astype(array.dtype)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "variant", ["default", *VARIANTS[:3], *VARIANTS[4:7], VARIANTS[10], "edge-grid", "bow", "vlad", "motion"]
)
def test_corrupt_file_is_rejected_on_load_or_gives_valid_scores(variant):
    file, rng = train_variant(variant), np.random.default_rng(0)
    corrupt_files = [file._replace(labels=file.labels[:-1]), file._replace(labels=(*file.labels, "wink"))]
    for name, array in file.arrays.items():
        corrupt_files.append(
            file._replace(arrays={key: value for key, value in file.arrays.items() if key != name})
        )
        corrupt_files += [
            file._replace(arrays=file.arrays | {name: corrupt})
            for corrupt in generate_corrupt_arrays(array, rng)
        ]
    for key in (*file.meta, "taught"):
        values = (None, -1, 1, 10**9, 2.5, "x", [], [10**9] * 3, {})
        corrupt_files += [file._replace(meta=file.meta | {key: value}) for value in values]
    example, rejected_count = make_clip_example("happy", 9, 2), 0
    for corrupt_file in corrupt_files:
        try:
            model = build_model(corrupt_file)
        except EmosenseError:
            rejected_count += 1
        else:
            assert sum(predict_example(model, example)) == pytest.approx(1)
            assert all(isinstance(threshold, float) for threshold in model.thresholds)
    assert rejected_count > len(corrupt_files) / 4


def test_hierarchy_orders_separable_label_first():
    inseparable = [
        Example(ImagePyramid(draw_face("neutral", person)), FACE, "ab"[person % 2]) for person in range(24)
    ]
    file = train_model("fisher-hierarchy", inseparable + make_image_examples(range(12), ["surprise"]))
    assert file.meta["order"][0] == "surprise"


def test_split_votes_lower_top_score():
    unanimous = make_image_examples(range(8), ["neutral", "happy"])
    split = [example._replace(votes={"neutral": 4, "happy": 4} | {example.label: 6}) for example in unanimous]
    unanimous_score, split_score = (
        max(predict_example(build_model(train_model("fisherface", examples)), unanimous[0]))
        for examples in (unanimous, split)
    )
    assert unanimous_score > 0.9
    assert split_score == pytest.approx(0.6, abs=0.1)


def test_option_limits_examples_per_label():
    assert train_model("fisherface", make_image_examples(range(6)), {"most": "2"}).meta["examples"] == 8


def test_training_rejects_single_label():
    with pytest.raises(EmosenseError, match="two labels or more, and found happy"):
        train_model("vlad", make_image_examples(range(3), ["happy"]))


@pytest.mark.parametrize(
    ("method", "options", "expected_message"),
    [
        ("fisherface", {"sise": "9"}, r"fisherface: unknown option sise; did you mean size\?"),
        ("fisherface", {"size": "5"}, 'size = "5" is not allowed; use a whole number from 6 up to 128'),
        ("ica", {"classifier": "svm"}, 'one of "mlp", "nearest", "rbf"'),
        ("vlad", {"balance": "nan"}, "a number from 0 up to 1"),
        ("eigenface", {}, "choose from default, fisherface"),
    ],
)
def test_invalid_option_error_lists_allowed_values(method, options, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        parse_options(method, options)
