"""The names of the Python API, and the stored names that only root can produce from outside."""

import inspect

import msgspec

import emosense
from emosense.api import Options
from emosense.appliance.config import boot_config
from tests.support.files import make_portrait
from tests.support.snapshots import assert_matches_snapshot


def list_parameters(function):
    return list(inspect.signature(function).parameters)


def list_public_attributes(instance):
    return [name for name in dir(instance) if not name.startswith("_")]


def test_python_api_names():
    error = emosense.UsageError("cause", "remedy")
    assert isinstance(error, emosense.EmosenseError)
    names = {
        "__all__": emosense.__all__,
        "Options": sorted(Options.__optional_keys__),
        "analyze": list_parameters(emosense.analyze),
        "rows": list_parameters(emosense.rows),
        "rows keys": list(next(emosense.rows(make_portrait("happy")))),
        "summarize": list_parameters(emosense.summarize),
        "Summary": list_public_attributes(emosense.summarize([])),
        "Analysis": list_public_attributes(emosense.analyze([])),
        "Tracker": list_public_attributes(emosense.Tracker()),
        "Tracker.update": list_parameters(emosense.Tracker.update),
        "Frame": emosense.Frame.__struct_fields__,
        "Face": emosense.Face.__struct_fields__,
        "Event": emosense.Event.__struct_fields__,
        "UsageError": {"str": str(error), "remedy": error.remedy, "exit_code": error.exit_code},
    }
    assert_matches_snapshot("python_api", names)


def test_provisioning_record():
    system_layers = [("emosense.toml", {"web": {"port": 81}})]
    record = boot_config.ProvisioningState("secret").apply_boot_config({"web": {"port": 82}}, system_layers)
    assert_matches_snapshot(
        "stored_provisioning",
        {"path": str(boot_config.PROVISIONING_STATE_PATH), "json": msgspec.to_builtins(record)},
    )
