import io
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.lib import format as npy

from emosense.common.errors import EmosenseError, UsageError
from emosense.models.classification.model_file import MAX_BYTES, ModelFile, read_model_file, write_model_file
from emosense.models.loader import load_model
from emosense.models.training.examples import predict_example
from tests.support.cartoon_faces import make_image_examples

FORMAT_1_PATH = Path(__file__).with_name("model-1.npz")
HEADER = b'{"format": 1, "method": "fisherface", "labels": ["a", "b"], "meta": {}}'


def write_archive(path, members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return path


def serialize_array(array):
    np.save(stream := io.BytesIO(), array, allow_pickle=True)
    return stream.getvalue()


def test_format_1_file_loads_and_classifies():
    model = load_model(FORMAT_1_PATH)
    labels = [
        model.labels[np.argmax(predict_example(model, example))] for example in make_image_examples([50])
    ]
    assert labels == list(model.labels)


def test_round_trip_preserves_contents_and_output_is_deterministic(tmp_path):
    arrays = {"a.b": np.arange(6, dtype=np.int8).reshape(2, 3).T, "c": np.array(0.5)}
    file = ModelFile("ica", ("wink", "笑顔"), {"size": [1, 2]}, arrays)
    for name in "ab":
        write_model_file(file, tmp_path / name)
    loaded = read_model_file(tmp_path / "a")
    assert loaded[:3] == file[:3]
    np.testing.assert_equal(loaded.arrays, arrays)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.parametrize(
    ("members", "expected_message"),
    [
        ({"x.npy": serialize_array(np.zeros(2))}, "not a model file"),
        ({"model.json": b'{"format": 2}'}, "format 2.*upgrade"),
        ({"model.json": HEADER.replace(b'"b"', b'"a"')}, "twice"),
        ({"model.json": HEADER.replace(b'"b"', b'"unsure"')}, "cannot be a label"),
        ({"model.json": HEADER.replace(b'"b"', b'"b\\n"')}, "printable"),
        ({"model.json": HEADER.replace(b"fisherface", b"magic")}, "unknown method 'magic'"),
        ({"model.json": HEADER.replace(b"{}", b'{"alignment": 0}')}, "alignment version is 0.*retrain"),
        ({"model.json": HEADER.replace(b"{}", b'{"a":' + b"[" * 10**5)}, "not a model file"),
        ({"model.json": HEADER}, "not a usable fisherface model"),
        ({"model.json": HEADER, "x.npy": serialize_array(np.array([{}]))}, "not a model file"),
        ({"model.json": HEADER, "x.npy": serialize_array(np.array([np.nan]))}, "finite numbers"),
        ({"model.json": HEADER} | {f"{index}.npy": b"" for index in range(2000)}, "limit of 1024"),
    ],
)
def test_invalid_file_error_has_path_and_cause(tmp_path, members, expected_message):
    with pytest.raises(EmosenseError, match=f"invalid.npz: .*{expected_message}"):
        load_model(write_archive(tmp_path / "invalid.npz", members))


def test_missing_model_error_lists_bundled_models():
    with pytest.raises(UsageError, match=r"neither a file nor one of default, fisherface"):
        load_model("fischerface")
    with pytest.raises(UsageError, match="--method motion"):
        load_model("motion")


def test_oversized_file_is_rejected_without_allocation(tmp_path):
    npy_header = io.BytesIO()
    npy.write_array_header_1_0(npy_header, {"descr": "<f8", "fortran_order": False, "shape": (1 << 34,)})
    write_archive(tmp_path / "large-shape.npz", {"model.json": HEADER, "x.npy": npy_header.getvalue()})
    with (tmp_path / "large-file.npz").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    large_member_path = write_archive(tmp_path / "large-member.npz", {"model.json": HEADER, "x.npy": b"0"})
    contents = bytearray(large_member_path.read_bytes())
    size_offset = contents.rindex(b"PK\1\2") + 24  # the uncompressed size in the central directory
    contents[size_offset : size_offset + 4] = (1 << 31).to_bytes(4, "little")
    large_member_path.write_bytes(contents)
    expected_messages = {
        "large-shape.npz": "corrupt",
        "large-file.npz": "256 MiB",
        "large-member.npz": "256 MiB",
    }
    tracemalloc.start()
    try:
        for name, expected_message in expected_messages.items():
            with pytest.raises(EmosenseError, match=expected_message):
                read_model_file(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def mutate_bytes(contents, rng):
    contents = bytearray(contents)
    for offset in rng.integers(len(contents), size=rng.integers(1, 4)):
        contents[offset : offset + rng.choice([0, 1, 1, 1, 8])] = rng.bytes(rng.choice([0, 1, 1, 1, 2]))
    return bytes(contents)


@pytest.mark.filterwarnings("error")
def test_fuzzed_file_loads_or_raises_emosense_error(tmp_path):
    rng, path, rejected_count = np.random.default_rng(0), tmp_path / "fuzzed.npz", 0
    (example,) = make_image_examples([0], ["happy"])
    with zipfile.ZipFile(FORMAT_1_PATH) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for iteration in range(1200):
        if iteration % 2:
            path.write_bytes(mutate_bytes(FORMAT_1_PATH.read_bytes(), rng))
        else:  # mutate a member before archiving, so that its CRC is valid
            name = rng.choice(list(members))
            write_archive(path, members | {name: mutate_bytes(members[name], rng)}, zipfile.ZIP_STORED)
        try:
            assert sum(predict_example(load_model(path), example)) == pytest.approx(1)
        except EmosenseError:
            rejected_count += 1
    assert 600 < rejected_count < 1200
