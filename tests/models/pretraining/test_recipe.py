"""The recipe from end to end, on a few synthetic faces. It needs PyTorch: `make .venv/.recipe`."""

import csv
import sys

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from emosense.firmware.kernels import ImagePyramid, normalise_rows
from emosense.models.classification.labels import LABELS
from emosense.models.detection.geometry import Detection
from emosense.models.detection.input_specs import FRAME_INPUT_SHAPE
from emosense.models.detection.litert_network import Int8Model
from emosense.models.loader import load_model
from tests.support import synthetic_faces
from tests.support.files import save_image

torch = pytest.importorskip("torch")

from emosense.models.pretraining import (  # noqa: E402
    datasets,
    expression_teacher,
    networks,
    synthetic_samples,
    train_backbone,
    train_frame_network,
    train_head,
    train_networks,
    training_loop,
)
from emosense.models.pretraining.__main__ import main  # noqa: E402
from emosense.models.pretraining.export import export_network  # noqa: E402
from emosense.models.pretraining.sample_set import BLEND_SHAPES  # noqa: E402

# A fake of the Python that has MediaPipe: every crop gets the portrait's mesh, and faint blend shapes.
FAKE_MEDIAPIPE = """#!{python}
import sys, numpy as np
*_, input_path, output_path = sys.argv
count, rng = len(np.load(input_path)), np.random.default_rng(0)
np.savez(output_path, found=np.ones(count, bool), names={names}, angles=rng.normal(0, 5, (count, 3)),
         shapes=rng.random((count, {shape_count})) / 10, mesh=np.tile(np.array({mesh}), (count, 1, 1)))
"""


class FakeTeacherSession:
    """Returns a fixed linear function of a few input pixels."""

    def __init__(self, path):
        assert path.name == expression_teacher.TEACHER_FILE

    def run(self, _output_names, inputs):
        return [inputs["input"][:, 0, 56, 20:100:8] * 2]


@pytest.fixture
def data_directory(tmp_path, monkeypatch):
    votes = [["file", *LABELS, "unknown", "not_a_face", "copy_of_train"]]
    for index in range(48):
        label, name = LABELS[index % 8], f"{'valid' if index < 16 else 'train'}/{index}.png"
        is_expression = label in synthetic_faces.BASIC_EXPRESSIONS
        face = (
            synthetic_faces.make_expression_face(label, 2)
            if is_expression
            else synthetic_faces.make_neutral_face()
        )
        save_image(tmp_path / "ferplus" / name, cv2.resize(face, (48, 48), interpolation=cv2.INTER_AREA))
        votes.append([name, *(10 * (label == other) for other in LABELS), 0, 0, 0])
    with (tmp_path / "ferplus/votes.csv").open("w", newline="") as file:
        csv.writer(file).writerows(votes)
    for index in range(9):
        save_image(tmp_path / f"fairface/{index}.jpg", synthetic_faces.make_neutral_face(2 * index))
    rows = "".join(f"{index}.jpg,any,50-59\n" for index in range(9))
    (tmp_path / "fairface/labels.csv").write_text("file,race,age\n" + rows)
    save_image(tmp_path / "pets/1.jpg", np.zeros((99, 99), np.uint8))
    (tmp_path / "cache").mkdir()
    scene = cv2.resize(synthetic_faces.make_neutral_face(), (320, 240))  # a stretched face as a hard negative
    np.savez(tmp_path / "cache/backgrounds.npz", pixels=scene[None])
    names = sorted({name for prefixes in BLEND_SHAPES.values() for name in prefixes.split()})
    mesh = (synthetic_faces.MESH / 160).tolist()
    (tmp_path / "python").write_text(
        FAKE_MEDIAPIPE.format(python=sys.executable, names=names, shape_count=len(names), mesh=mesh)
    )
    (tmp_path / "python").chmod(0o755)
    monkeypatch.setattr(expression_teacher.onnxruntime, "InferenceSession", FakeTeacherSession)
    monkeypatch.setattr(datasets, "HELD_OUT_PER_GROUP", 1)
    monkeypatch.setattr(synthetic_samples, "CHUNK_SIZE", 1000)  # one chunk needs no process pool
    monkeypatch.setattr(train_head, "CALIBRATION_SAMPLE_COUNT", 64)
    monkeypatch.setattr("emosense.models.pretraining.__main__.CALIBRATION_SAMPLE_COUNT", 64)
    return tmp_path


def test_recipe_builds_a_working_model_reproducibly(data_directory):
    def run_command(command, *arguments):
        result = CliRunner().invoke(
            command, [str(data_directory), *map(str, arguments)], catch_exceptions=False
        )
        assert result.exit_code == 0, result.output

    cache = data_directory / "cache"
    run_command(
        main, "samples", "--cache", cache, "--out", cache, "--mediapipe-python", data_directory / "python"
    )
    for name in ("first", "second"):
        run_command(train_networks.main, cache, "--steps=1", "--batch-size=128")
        run_command(main, "head", "frame", "appearance", "--cache", cache, "--out", data_directory / name)
    for name in ("default.npz", "frame.tflite", "appearance.npy"):
        assert (data_directory / "first" / name).read_bytes() == (
            data_directory / "second" / name
        ).read_bytes()
    model = load_model(data_directory / "first/default.npz")
    assert {name.split(".")[0] for name in model.file.arrays} == {"network", "head", "attributes", "rest"}
    image = ImagePyramid(synthetic_faces.make_neutral_face())
    prediction = model.predict(image, Detection.from_box((30, 30, 100, 100)), 0, {})
    assert sum(prediction.scores) == pytest.approx(1) and -1 <= prediction.attributes.valence <= 1
    assert Int8Model((data_directory / "first/frame.tflite").read_bytes(), FRAME_INPUT_SHAPE).output_size == 7
    assert np.load(data_directory / "first/appearance.npy").shape == (48, 400)


def test_training_normalises_patches_as_the_kernel_does():
    patch = cv2.resize(synthetic_faces.make_neutral_face(), (48, 48))
    levels = networks.normalize_patches(torch.tensor(patch[None]).float(), 6) / networks.INPUT_SCALE
    np.testing.assert_allclose(levels.flatten(), normalise_rows(patch.reshape(1, -1), 6)[0], atol=1)


@pytest.mark.parametrize("architecture", [train_backbone.ARCHITECTURE, train_frame_network.ARCHITECTURE])
def test_exported_network_matches_the_float_network(architecture):
    torch.manual_seed(0)
    faces = [
        synthetic_faces.make_expression_face(label, person)
        for label in synthetic_faces.BASIC_EXPRESSIONS
        for person in range(3)
    ]
    levels = (
        np.array([cv2.resize(face, architecture.input_shape[::-1]) // 2 for face in faces]).astype(np.int8)
        - 64
    )
    network, inputs = (
        networks.build_network(architecture),
        torch.tensor(levels[:, None]) * networks.INPUT_SCALE,
    )
    with torch.no_grad():
        for _ in range(40):  # converges the batch normalisation statistics
            network(inputs)
        expected = network.eval()[:-1](inputs).numpy()
    model = Int8Model(export_network(network, inputs, None), architecture.input_shape)
    actual = (
        np.array([model.run(patch[None, ..., None]) for patch in levels], float) - model.zero_point
    ) * model.scale
    assert np.abs(actual - expected).mean() < 0.1 * expected.std()


def test_backbone_is_within_its_budget_of_multiplications():
    architecture = train_backbone.ARCHITECTURE
    activations, multiplication_count = torch.zeros(1, 1, *architecture.input_shape), 0
    for layer in networks.build_network(architecture).eval()[:-1]:
        activations = layer(activations)
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
            multiplication_count += activations.numel() * layer.weight[0].numel()
    assert multiplication_count <= 8_000_000


def test_interrupted_training_resumes_to_the_same_weights(tmp_path):
    def train_until(interrupted_step):
        torch.manual_seed(0)
        network, steps = networks.build_network(networks.Architecture((8, 8), 2, ((4, 2),), 4, 1)), []

        def compute_loss(step):
            if step == interrupted_step:
                raise InterruptedError
            steps.append(step)
            return network(torch.randn(4, 1, 8, 8)).square().mean()

        training_loop.train_network(network, compute_loss, 20, 0.01, str, tmp_path / "checkpoint")
        return network[-1].weight.tolist(), steps[0]

    expected, _ = train_until(None)
    with pytest.raises(InterruptedError):
        train_until(11)
    assert train_until(None) == (expected, 10)
