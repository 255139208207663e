import shutil

from emosense.appliance.batch.pipeline_pool import PipelineLease
from emosense.appliance.config import Settings
from emosense.appliance.config.loader import build_settings
from emosense.models import WEIGHTS_DIRECTORY


def use_pipeline(settings, cropped=False):
    lease = PipelineLease(settings, cropped, False)
    assert list(lease.release_after(iter("ab"))) == ["a", "b"]
    return lease.pipeline


def test_pipeline_is_reused_only_while_idle_and_with_equal_arguments():
    pipeline = use_pipeline(Settings())
    lease = PipelineLease(Settings(), False, False)
    assert lease.pipeline is pipeline
    concurrent_pipeline = use_pipeline(Settings())
    assert concurrent_pipeline is not pipeline
    assert use_pipeline(Settings(), cropped=True) is not concurrent_pipeline


def test_replaced_model_file_is_loaded_again(tmp_path):
    settings = build_settings({"model.name": str(tmp_path / "model.npz")})
    for name in "default", "fisherface":
        shutil.copy(WEIGHTS_DIRECTORY / f"{name}.npz", tmp_path / "model.npz")
        assert use_pipeline(settings).model.name == name
