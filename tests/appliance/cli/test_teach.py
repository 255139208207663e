import json
import subprocess
import sys
from contextlib import closing

import pytest

from emosense.firmware.capture.demo import compose_frame
from emosense.models.loader import load_model
from tests.support.calibration_harness import CalibrationHarness, make_expression_frames
from tests.support.files import invoke_cli, parse_json_lines, save_image, write_labelled_dataset
from tests.support.terminal import Terminal


@pytest.mark.parametrize("images_per_label", [1, 2])
def test_calibration_from_images(tmp_path, images_per_label):
    portraits_by_label = {"Neutral": "neutral", "happiness": "happy", "gasp": "gasp"}
    dataset, model_path = (
        write_labelled_dataset(tmp_path / "dataset", images_per_label, **portraits_by_label),
        tmp_path / "model.npz",
    )
    (report,) = parse_json_lines(invoke_cli("teach", "--from", dataset, "--out", model_path, "--json"))
    assert report["accepted"] and report["judged"] == 3 * images_per_label
    assert report["labels"]["gasp"] == {"before": 0, "after": 1}
    test_dataset = write_labelled_dataset(tmp_path / "test", 2, first_index=10, **portraits_by_label)
    assert (
        parse_json_lines(invoke_cli("evaluate", test_dataset, "--model", model_path, "--json"))[0]["accuracy"]
        > 0.8
    )


def test_calibration_needs_no_training_extra(tmp_path):
    dataset = write_labelled_dataset(tmp_path / "dataset", 1)
    block_imports = (
        "import sys; sys.modules.update(dict.fromkeys(['sklearn', 'scipy', 'matplotlib', 'torch']))"
    )
    command = [sys.executable, "-c", f"{block_imports}; import emosense.__main__", "teach"]
    process = subprocess.run(
        [*command, "--from", dataset, "--out", tmp_path / "model.npz"], capture_output=True, text=True
    )
    assert process.returncode == 0 and "Learnt" in process.stdout, process.stderr


def test_rejected_calibration_writes_no_file(tmp_path):
    dataset = write_labelled_dataset(tmp_path / "dataset", 2, neutral="neutral", wink="neutral")
    result = invoke_cli("teach", "--from", dataset, "--out", tmp_path / "model.npz", expected_status=1)
    assert "looks too like" in result.stderr and not (tmp_path / "model.npz").exists()


def test_label_that_cannot_be_fitted_is_omitted_from_the_model_file(tmp_path):
    portraits_by_label = {"neutral": "neutral", "happy": "happy", "gasp": "gasp", "wink": "neutral"}
    dataset = write_labelled_dataset(tmp_path / "dataset", 2, **portraits_by_label)
    assert "Left out wink" in invoke_cli("teach", "--from", dataset, "--out", tmp_path / "model.npz").stdout
    assert load_model(tmp_path / "model.npz").labels[8:] == ("gasp",)


def test_label_mismatch_requires_yes_option(tmp_path):
    dataset, model_path = (
        write_labelled_dataset(tmp_path / "dataset", 2, neutral="neutral", sad="happy"),
        tmp_path / "model.npz",
    )
    stderr = invoke_cli("teach", "--from", dataset, "--out", model_path, expected_status=1).stderr
    assert "sad shows a smile" in stderr and "--yes" in stderr and not model_path.exists()
    assert "Learnt" in invoke_cli("teach", "--from", dataset, "--out", model_path, "--yes").stdout


def test_analyze_and_evaluate_report_model_and_use_saved_calibrations(tmp_path, state_directory):
    dataset = tmp_path / "dataset"
    for label in ("neutral", "gasp"):
        save_image(dataset / label / "1.png", make_expression_frames(label)[0])
    assert "model: default\n" in invoke_cli("analyze", dataset).stderr
    assert "no lessons" in invoke_cli("analyze", dataset, "--lessons", expected_status=1).stderr
    with closing(CalibrationHarness()) as harness:
        harness.run_calibration("neutral", "gasp")
    assert "without the sensor's lessons" in invoke_cli("evaluate", dataset).stderr
    result = invoke_cli("analyze", dataset / "gasp", "--lessons")
    assert "default with 1 lesson" in result.stderr
    assert parse_json_lines(result)[0]["faces"][0]["emotion"] == "gasp"
    assert parse_json_lines(invoke_cli("evaluate", dataset, "--lessons", "--json"))[0]["accuracy"] == 1


@pytest.mark.parametrize("arguments", [("--from", "dataset"), ("--out", "model.npz"), ("--undo", "happy")])
def test_incompatible_options_are_rejected(arguments):
    assert arguments[0] in invoke_cli("teach", *arguments, expected_status=2).stderr


def test_camera_calibration_requires_daemon(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNTIME_DIRECTORY", str(tmp_path))
    assert "not running" in invoke_cli("teach", expected_status=1).stderr


def test_camera_calibration_prompts_applies_and_is_undone(start_daemon, camera):
    daemon = start_daemon(camera=camera)
    daemon.wait_for_state(status="ok")
    with closing(Terminal("teach", "gasp", "--seconds", "2", "--json", env=daemon.env)) as terminal:
        for instruction, expression in (("Let your face rest", "neutral"), ("Show gasp", "gasp")):
            terminal.wait_for_prompt(f"{instruction}, face the camera, and press any key")
            camera.show_image(compose_frame([(make_expression_frames(expression)[0], 100, 100)]))
            daemon.wait_for_frames(10)
            terminal.press_key(" ")
        report, stderr = terminal.process.communicate()
    assert terminal.process.returncode == 0, stderr
    assert json.loads(report)["labels"].keys() == {"neutral", "gasp"}
    daemon.wait_for_state(emotion="gasp")
    assert "neutral, gasp; right" in daemon.run_cli("teach", "--list").stdout
    assert "no lesson 2" in daemon.run_cli("teach", "--remove", "2").stderr
    with closing(Terminal("teach", "--undo", env=daemon.env)) as terminal:
        terminal.press_key("n\n")
        assert "Remove lesson 1 (neutral, gasp)?" in terminal.process.communicate()[1]
    assert "0 lessons left" in daemon.run_cli("teach", "--undo").stdout
    daemon.wait_until(lambda: daemon.get_state()["emotion"] != "gasp")


def test_ctrl_c_at_prompt_discards_session(start_daemon, camera):
    daemon = start_daemon(camera=camera)
    daemon.wait_for_state(status="ok")
    with closing(Terminal("teach", env=daemon.env)) as terminal:
        terminal.wait_for_prompt("press any key")
        terminal.press_key("\x03")
        _, stderr = terminal.process.communicate()
    assert terminal.process.returncode and "Abort" in stderr
    assert json.loads(daemon.get("/api/teach"))["owner"] is None
