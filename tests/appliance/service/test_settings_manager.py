"""Runtime overrides, and their precedence over the settings file."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emosense.common.errors import ForbiddenError, StorageError, UsageError
from tests.support.files import invoke_cli
from tests.support.result_factory import make_frame_result
from tests.support.settings_editor import load_with_required_overrides, open_editor

SAMPLES_DIRECTORY = Path(__file__).with_name("samples")
LOGIN_TOML = '[mqtt]\nuser = "hall"\npassword = "hunter2"\n'


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(["file", "override"]), st.sampled_from("abc")), max_size=6))
def test_last_edit_wins(edits):
    with TemporaryDirectory() as directory_name:
        directory, file_value, expected = Path(directory_name), "", ""
        editor = open_editor(directory, "")
        for layer, value in edits:
            if layer == "override":
                editor.change_settings({"device": {"name": (expected := value)}})
            elif value != file_value:
                expected = file_value = value
            editor = open_editor(directory, f'device.name = "{file_value}"' if file_value else "")
            assert editor.config.settings.device.name == expected


def test_override_wins_over_an_earlier_file_edit_that_was_not_loaded_yet(tmp_path):
    editor = open_editor(tmp_path, "")
    (tmp_path / "emosense.toml").write_text("camera.rotation = 90")
    editor.change_settings({"camera": {"rotation": 180}})
    assert open_editor(tmp_path).config.settings.camera.rotation == 180


def test_conflicting_file_edit_drops_only_the_conflicting_overrides(tmp_path, caplog):
    changes = {
        "detector": {"min_face": 200},
        "device": {"name": "Hall"},
        "leds": {"status": 5, "common_anode": True},
    }
    open_editor(tmp_path, "").change_settings(changes)
    reloaded = open_editor(tmp_path, "detector.max_face = 100\nbutton.pin = 5").config.settings
    assert (reloaded.detector.min_face, reloaded.leds.status) == (40, 23)
    assert (reloaded.device.name, reloaded.leds.common_anode) == ("Hall", True)
    assert "detector.min_face from the page is dropped" in caplog.text


@pytest.mark.parametrize(
    ("change", "toml_text", "expected_line"),
    [
        ({"mqtt": {"user": "hall"}}, 'mqtt.password = "hunter2"', 'password = "(hidden)"'),
        ({"leds": {"pins": {"happy": 5}}}, 'leds.mode = "each"', 'mode = "each"'),
    ],
)
def test_setting_split_between_the_page_and_a_file_starts(state_directory, change, toml_text, expected_line):
    state_directory.mkdir()
    open_editor(state_directory, "").change_settings(change | {"tracking": {"hold": 9}})
    (state_directory / "secrets.toml").write_text(toml_text)
    assert open_editor(state_directory).config.settings.tracking.hold == 9
    assert expected_line in invoke_cli("config", f"--config={state_directory / 'emosense.toml'}").stdout
    # A batch command gets only the overrides that the files require.
    assert load_with_required_overrides(state_directory).settings.tracking.hold == 0.5


def test_null_returns_a_setting_to_the_file_value(tmp_path):
    editor = open_editor(tmp_path, f"camera.rotation = 90\n{LOGIN_TOML}")
    editor.change_settings({"camera": {"rotation": 180}, "mqtt": {"password": ""}})
    form = editor.config.describe_settings()["form"]
    assert (form["camera.rotation"]["reset_value"], form["mqtt.password"]["reset_value"]) == (90, "(hidden)")
    editor.change_settings({"camera": {"rotation": None}, "mqtt": {"password": None}})
    for config in (editor.config, open_editor(tmp_path).config):
        assert (config.settings.camera.rotation, config.settings.mqtt.password) == (90, "hunter2")
        assert config.reset_values == {}


@pytest.mark.parametrize(
    ("change", "expected_source"),
    [
        ({"source": "http://cam:81/..."}, "http://admin:hunter2@cam:81/live?a=1"),
        ({"source": "http://cam:80/other"}, "http://admin:hunter2@cam:80/other"),
        ({"source": "http://other/live"}, "http://other/live"),
        ({"source": "http://other/live", "user": "ann"}, "http://ann@other/live"),
        ({"password": "a@b/c:%41"}, "http://admin:a%40b%2Fc:%2541@cam:80/live?a=1"),
        ({"user": "", "password": ""}, "http://cam:80/live?a=1"),
    ],
)
def test_camera_login_and_path_are_kept_only_for_the_same_host(tmp_path, change, expected_source):
    editor = open_editor(tmp_path, 'camera.source = "http://admin:hunter2@cam:80/live?a=1"')
    editor.change_settings({"camera": change})
    assert open_editor(tmp_path).config.settings.camera.source == expected_source


def test_labels_and_min_face_are_checked_against_the_running_sensor(start_service):
    harness = start_service(leds={"colours": {"yawn": "red"}})
    change_settings = harness.service.settings_manager.change_settings
    with pytest.raises(UsageError, match=r"hapy is not a label; use one of .*happy"):
        change_settings({"leds": {"colours": {"hapy": "yellow"}}})
    change_settings({"leds": {"colours": {"happy": "yellow", "yawn": "blue"}}})
    harness.handle_frame(frame := make_frame_result(0))
    with pytest.raises(UsageError, match=f"a frame of {frame.image.width}x{frame.image.height}"):
        change_settings({"detector": {"min_face": max(frame.image.height + 1, 20)}})


def test_earlier_release_password_and_camera_url_keep_their_meaning(tmp_path):
    shutil.copy(SAMPLES_DIRECTORY / "settings-1-credentials.json", tmp_path / "settings.json")
    loaded = open_editor(tmp_path, "").config.settings
    assert (loaded.mqtt.host, loaded.mqtt.password) == ("hub", "hunter2")
    assert loaded.camera.source == "rtsp://admin:p%40ss%2Fword@cam/live"
    assert open_editor(tmp_path, 'mqtt.host = "other"').config.settings.mqtt.password == ""


@pytest.mark.parametrize("endpoint", [{"host": "elsewhere"}, {"port": 1884}, {"port": "1884"}, {"tls": True}])
def test_changing_the_broker_endpoint_withholds_the_stored_password(tmp_path, endpoint):
    editor = open_editor(tmp_path, LOGIN_TOML)
    editor.change_settings({"mqtt": editor.config.describe_settings()["mqtt"] | {"prefix": "house"}})
    assert editor.config.settings.mqtt.password == "hunter2"
    editor.change_settings({"mqtt": editor.config.describe_settings()["mqtt"] | endpoint})
    assert editor.config.settings.mqtt.password == open_editor(tmp_path).config.settings.mqtt.password == ""
    editor.change_settings({"mqtt": {"password": "typed again"}})
    assert open_editor(tmp_path).config.settings.mqtt.password == "typed again"
    assert "typed again" not in str(editor.config.describe_settings())
    assert (tmp_path / "settings.json").stat().st_mode & 0o077 == 0
    (tmp_path / "settings.json").unlink()
    with pytest.raises(ForbiddenError, match="the password from --set"):
        open_editor(tmp_path, LOGIN_TOML, "mqtt.password=fixed").change_settings({"mqtt": endpoint})


def test_redacted_camera_url_round_trips_without_losing_credentials(tmp_path):
    editor = open_editor(tmp_path, 'camera.source = "rtsp://admin:hunter2@cam/live"')
    description = editor.config.describe_settings()
    assert "hunter2" not in str(description)
    editor.change_settings({"camera": description["camera"] | {"mirror": True}})
    assert "hunter2@cam/live" in editor.config.settings.camera.source


@pytest.mark.parametrize(
    ("change", "error_type", "expected_message"),
    [
        ({"camera": {"rotation": 45}}, UsageError, "0, 90, 180, 270"),
        ({"camera": {"rotaton": 90}}, UsageError, "did you mean camera.rotation"),
        ({"camera": 1}, UsageError, "is a section"),
        ({"mqtt": {"password": 1234}}, UsageError, r"mqtt.password: \(hidden\) is not allowed; use text$"),
        ({"mqtt": {"password": "lonely"}}, UsageError, "requires mqtt.user"),
        ({"camera": {"size": "big"}}, UsageError, "such as 640x480$"),
        ({"camera": {"password": "lonely"}}, UsageError, "requires a URL"),
        ({"camera": {"source": "http://cam/..."}}, UsageError, "enter the whole URL"),
        ({"camera": {"source": "http://me:pw@cam/a@b"}}, UsageError, "ambiguous"),
        (
            {"leds": {"rgb": [5, 6]}},
            UsageError,
            "leds.rgb: 5, 6 is not allowed; use 3 values separated by commas",
        ),
        ({"leds": {"pins": {"happy": 5, "sad": "5"}}}, UsageError, "GPIO 5 is named twice in leds.pins"),
        ({"detector": {"min_face": 481}}, UsageError, "does not fit in a frame of 640x480"),
        ({"leds": {"status": 17}}, UsageError, "named twice"),
        ({"camera": {"fps": 5}}, ForbiddenError, "fixed by --set"),
        ({"camera": {"source": "/etc/passwd.avi"}}, ForbiddenError, "a file"),
        ({"web": {"preview": True}}, ForbiddenError, "settings file"),
        ({"actions": [{"expression": "sad", "command": ["true"]}]}, ForbiddenError, "settings file"),
        ({"model": {"name": "/tmp/m.npz"}}, ForbiddenError, "settings file"),
        ({"mqtt": {"ca": "/etc/shadow"}}, ForbiddenError, "settings file"),
        ({"detector": {"cascade": "x.xml"}}, ForbiddenError, "settings file"),
    ],
)
def test_rejected_change_has_no_effect(tmp_path, change, error_type, expected_message):
    editor = open_editor(tmp_path, "", "camera.fps=10")
    original = editor.config
    with pytest.raises(error_type, match=expected_message):
        editor.change_settings({"device": {"name": "new"}} | change)
    assert editor.config == original and not (tmp_path / "settings.json").exists()


def test_change_that_cannot_be_saved_is_not_applied(start_service, state_directory):
    harness = start_service()
    (state_directory / "settings.json").mkdir(parents=True)
    with pytest.raises(StorageError):
        harness.service.settings_manager.change_settings({"device": {"name": "new"}})
    assert harness.snapshot.settings.device.name == ""


def test_stored_overrides_and_zones_load_and_zones_follow_the_rotation(start_service, state_directory):
    state_directory.mkdir()
    shutil.copy(SAMPLES_DIRECTORY / "settings-1.json", state_directory / "settings.json")
    shutil.copy(SAMPLES_DIRECTORY / "zones-2.json", state_directory / "zones.json")
    assert "# the page" in invoke_cli("config").stdout
    harness = start_service(detector={"ignore": [[0, 0, 0.1, 0.2]]})
    assert harness.snapshot.zones == ((0, 0, 0.25, 0.5),)
    assert harness.snapshot.fixed_zones == ((0.9, 0.8, 0.1, 0.2),)
    harness.service.settings_manager.change_settings({"camera": {"rotation": 0}})
    assert harness.snapshot.zones == start_service().snapshot.zones == ((0.75, 0.5, 0.25, 0.5),)


def test_corrupt_overrides_file_is_a_fault_until_the_next_change(start_service, state_directory):
    state_directory.mkdir()
    (state_directory / "settings.json").write_text("{")
    start_service()
    harness = start_service()
    assert "settings.json.damaged-1" in harness.snapshot.state.faults["storage"]
    harness.service.settings_manager.change_settings({"device": {"name": "Hall"}})
    assert not harness.service.get_snapshot().state.faults
