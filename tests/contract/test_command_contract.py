"""The names that the commands accept, print and write."""

import json

import click
import numpy as np
import pytest

from emosense.appliance.benchmark import realtime, scenes
from emosense.appliance.cli.cli import main
from tests.support.files import (
    invoke_cli,
    make_blank_image,
    make_portrait,
    parse_json_lines,
    save_image,
    write_labelled_dataset,
    write_video,
)
from tests.support.snapshots import assert_matches_snapshot, describe_model_file, list_key_paths

IMAGE_METHODS = ["default", "fisherface", "fisher-hierarchy", "ica", "edge-grid", "bow", "vlad"]
FAST_OPTIONS = {"ica": ["-o", "components=4"]}


@pytest.fixture(autouse=True)
def isolate_from_running_daemon(tmp_path, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path / "state"))
    monkeypatch.setenv("RUNTIME_DIRECTORY", str(tmp_path / "run"))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_labelled_dataset(tmp_path_factory.mktemp("dataset"), 4)


def describe_parameter(parameter):
    """Return what a user can type for `parameter`. Its Python name, metavar and help text are not public."""
    is_argument = isinstance(parameter, click.Argument)
    terms = ["ARGUMENT" if is_argument else "/".join(parameter.opts + parameter.secondary_opts)]
    terms.append("flag" if getattr(parameter, "is_flag", False) else parameter.type.name)
    terms += getattr(parameter.type, "choices", [])
    if parameter.required:
        terms.append("(required)")
    if parameter.multiple or parameter.nargs == -1:
        terms.append("(repeatable)")
    if isinstance(parameter.default, int | float | str) and parameter.default is not False:
        terms.append(f"(default {parameter.default!r})")
    return " ".join(terms)


def describe_commands(command, name):
    descriptions = {name: sorted(map(describe_parameter, command.params))}
    if isinstance(command, click.Group):
        context = click.Context(command)
        for child in command.list_commands(context):
            descriptions |= describe_commands(command.get_command(context, child), f"{name} {child}")
    return descriptions


def test_commands_and_options():
    assert_matches_snapshot("cli_options", describe_commands(main, "emosense"))


def test_method_options():
    epilog = main.get_command(click.Context(main), "train").epilog
    assert_matches_snapshot("cli_method_options", [word for word in epilog.split() if "=" in word])


def test_settings_keys_and_defaults(tmp_path):
    config_path = tmp_path / "emosense.toml"
    config_path.write_text('[device]\nid = "test"\n[[actions]]\nexpression = "happy"\ncommand = ["true"]\n')
    settings = json.loads(invoke_cli("config", "--json", "--config", config_path).stdout)
    settings["origins"] = sorted(settings["origins"])
    assert_matches_snapshot("settings", settings)


def test_analyze_keys_and_columns(tmp_path):
    image = save_image(tmp_path / "happy.png", make_portrait("happy"))
    video = write_video(tmp_path / "happy.avi", [make_portrait("happy")] * 8 + [make_blank_image()] * 20)
    outputs = {}
    for name, arguments in {"image": [image], "video": [video], "events": [video, "--events"]}.items():
        outputs[f"{name} json"] = list_key_paths(parse_json_lines(invoke_cli("analyze", *arguments)))
        outputs[f"{name} csv"] = (
            invoke_cli("analyze", *arguments, "--csv", "-").stdout.splitlines()[0].split(",")
        )
    for name in ("episodes", "summary"):
        outputs[f"{name} csv"] = invoke_cli("analyze", video, f"--{name}", "-").stdout.split()[0].split(",")
    assert_matches_snapshot("analyze", outputs)


def test_evaluate_keys(dataset):
    (report,) = parse_json_lines(invoke_cli("evaluate", dataset, "--json", "--jobs", 1))
    assert_matches_snapshot("evaluate", list_key_paths(report))


def test_bench_keys(monkeypatch):
    monkeypatch.setattr(scenes, "FRAME_COUNT", 2)
    monkeypatch.setattr(realtime, "WARMUP_SECONDS", 0.1)
    (report,) = parse_json_lines(invoke_cli("bench", "--json", "--paced=0.3"))
    scene_names = sorted({row["scene"] for row in report["rows"] + report["paced"]})
    assert_matches_snapshot("bench", {"keys": list_key_paths(report), "scenes": scene_names})


def test_teach_report_and_model_file(dataset, tmp_path):
    model_path = tmp_path / "model.npz"
    (report,) = parse_json_lines(invoke_cli("teach", "--from", dataset, "--out", model_path, "--json"))
    assert_matches_snapshot("teach", list_key_paths(report))
    assert_matches_snapshot("model_file_personalized", describe_model_file(model_path))


@pytest.mark.parametrize("method", IMAGE_METHODS)
def test_trained_model_file(dataset, tmp_path, method):
    invoke_cli(
        "train",
        dataset,
        "--method",
        method,
        *FAST_OPTIONS.get(method, []),
        "--out",
        tmp_path / "model.npz",
        "--jobs",
        1,
    )
    assert_matches_snapshot(f"model_file_{method}", describe_model_file(tmp_path / "model.npz"))


def test_trained_motion_model_file(tmp_path):
    for label, shift_pixels in {"neutral": 0, "surprise": 1}.items():
        for clip_index in range(1, 4):
            for frame_index in range(5):
                frame = make_portrait("neutral", clip_index)
                frame[135:] = np.roll(frame[135:], frame_index * shift_pixels, axis=0)
                save_image(tmp_path / f"dataset/{label}/{clip_index}/{frame_index}.png", frame)
    invoke_cli(
        "train", tmp_path / "dataset", "--method", "motion", "--out", tmp_path / "model.npz", "--jobs", 1
    )
    assert_matches_snapshot("model_file_motion", describe_model_file(tmp_path / "model.npz"))
