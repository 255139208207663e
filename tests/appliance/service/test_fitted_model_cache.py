import numpy as np
import pytest

from emosense.appliance.storage import calibration_store
from emosense.appliance.storage.calibration_store import CACHE_FILENAME, CalibrationStore


@pytest.fixture
def cache_path(state_directory):
    """The cache of a store with two calibrations."""
    store = CalibrationStore("default", state_directory)
    exemplars = store.configured_model.head.refit_data.exemplars
    for index, label in enumerate(["wink", "yawn"]):
        store.add({label: exemplars[index : index + 1]}, store.configured_model, 0, 1)
    store.build_model()
    store.save()
    return state_directory / "taught/default" / CACHE_FILENAME


def test_cached_model_equals_fitted_model_and_needs_no_fit(cache_path, state_directory, monkeypatch):
    assert cache_path.stat().st_mode & 0o777 == 0o600
    with monkeypatch.context() as patch:
        patch.delattr(calibration_store, "apply_calibrations")
        cached_file = CalibrationStore("default", state_directory).build_model().file
    cache_path.write_bytes(b"truncated")
    store = CalibrationStore("default", state_directory)
    fitted_file = store.build_model().file
    np.testing.assert_equal(tuple(cached_file), tuple(fitted_file))
    store.save()
    assert not store.load_errors and cache_path.stat().st_size > 100_000


def test_cache_does_not_outlive_a_calibration(cache_path, state_directory):
    cache_path.with_name("000001.npz").unlink()
    store = CalibrationStore("default", state_directory)
    assert store.build_model().labels[8:] == ("yawn",)
    store.remove(2)
    store.save()
    assert not list(cache_path.parent.iterdir())


def test_corruption_in_a_repeated_array_is_detected(cache_path, state_directory):
    path = cache_path.with_name("000002.npz")
    contents = bytearray(path.read_bytes())
    contents[contents.index(b"network.npy") + 5000] ^= 1
    path.write_bytes(contents)
    assert list(CalibrationStore("default", state_directory).load_errors) == [path]
