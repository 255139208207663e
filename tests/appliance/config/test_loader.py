import codecs
import json
import random
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import hypothesis
import msgspec
import pytest
from hypothesis import strategies as st

from emosense.appliance.config import Settings, hardware, loader
from emosense.appliance.config.loader import load_config
from emosense.appliance.config.smart_quotes import normalize_quotes
from emosense.appliance.config.unused_settings import find_unused_settings
from emosense.common.errors import UsageError
from emosense.common.validation import get_field_types, is_section
from tests.support.files import invoke_cli

REPOSITORY_ROOT = Path(__file__).parents[3]
CONFIG_TEXT = '[device]\nname = "Küche"\n[mqtt]\nport = 1884\n'
SETTING_KEYS = [
    f"{section}.{key}"
    for section, section_type in get_field_types(Settings).items()
    if is_section(section_type)
    for key in get_field_types(section_type)
]


@pytest.fixture
def config_path(tmp_path):
    path = tmp_path / "emosense.toml"
    path.write_text(CONFIG_TEXT)
    return path


@pytest.mark.parametrize(
    "contents",
    [
        codecs.BOM_UTF8 + CONFIG_TEXT.replace("\n", "\r\n").encode(),
        CONFIG_TEXT.encode("utf-16"),
        CONFIG_TEXT.replace('"Küche"', "\u201cKüche\u201d").encode(),
        CONFIG_TEXT.replace("1884", '"1884"').strip().encode(),
    ],
    ids=["notepad", "utf-16", "textedit", "quoted number"],
)
def test_encoding_and_quoting_variants_load_identically(config_path, contents):
    expected = load_config(config_path).settings
    config_path.write_bytes(contents)
    assert load_config(config_path).settings == expected
    assert (expected.device.name, expected.mqtt.port) == ("Küche", 1884)


@pytest.mark.parametrize(
    ("contents", "expected_message"),
    [
        (b"[mqtt]\nprot = 1", "unknown setting mqtt.prot; did you mean mqtt.port?"),
        (b"[mqqt]", "did you mean mqtt?"),
        (b"rotation = 90", "did you mean camera.rotation?"),
        (b"[mqtt]\nport = 70000", "mqtt.port = 70000 is not allowed; use a whole number from 1 up to 65535"),
        (b"[camera]\nrotation = 45", "camera.rotation = 45 is not allowed; use one of 0, 90, 180, 270"),
        (
            b'[camera]\nsource = "usb:x"',
            'camera.source = "usb:x" is not allowed; use auto, picamera, picamera:N, usb:N',
        ),
        (b'[mqtt]\nhost = "mqtt://pi:1883"', "no scheme or port"),
        (b'[device]\nid = "a/#"', 'device.id = "a/#" is not allowed'),
        (b"[mqtt]\nhost = broker", "line 2"),
        (b"[mqtt]\npassword = 123456", "mqtt.password = (hidden) is not allowed; use text in quotes"),
        (b"[actions]", "write [[actions]]"),
        (b"[[actions]]\nhold = 1", "either an `expression` or a `cue`"),
        (b'[[actions]]\nexpression = "sad"\ncommand = "mpc play"', 'actions[1].command = "mpc play" is not'),
        (b'[[actions]]\nexpression = "sad"', "requires either a command or a webhook"),
        (b"[button]\npin = 17", "GPIO 17 is named twice"),
        (b"{\\rtf1", "rich text"),
        (CONFIG_TEXT.encode("cp1252"), "line 2 is not UTF-8"),
        (b"#" * (2 << 20), "at most 1 MiB"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_error_message_names_cause(config_path, contents, expected_message):
    config_path.write_bytes(contents)
    with pytest.raises(UsageError, match=re.escape(expected_message)):
        load_config(config_path)


@pytest.mark.parametrize(
    ("overrides", "expected_keys"),
    [
        (["mqtt.port=70000"], ("mqtt.port",)),
        (["mqtt.password=secret"], ("mqtt.password", "mqtt.user")),
        (["detector.min_face=200", "detector.max_face=100"], ("detector.min_face", "detector.max_face")),
        (["button.pin=17"], ("leds.rgb", "leds.pins", "leds.status", "button.pin")),
    ],
)
def test_error_carries_setting_keys(config_path, overrides, expected_keys):
    with pytest.raises(UsageError) as caught:
        load_config(config_path, overrides)
    assert caught.value.setting_keys == expected_keys


@pytest.mark.parametrize("text", ["123", "true", "a=b", "it's", "x # y", '"a" b', "[1]", ""])
def test_string_override_needs_no_quotes(config_path, text):
    assert load_config(config_path, [f"device.name={text}"]).settings.device.name == text


def test_fuzzed_override_is_accepted_or_raises_usage_error(config_path):
    rng, rejected_count = random.Random(1), 0
    tokens = [*"[]{}\"'=,.-/ \n\0\udcffé", "1", "nan", "true", "1979-05-27", "[[]]", "9" * 5000, "{a=1}"]
    for key in [*SETTING_KEYS, "actions", "mqtt", ""] * 12:
        value = "".join(rng.choices(tokens, k=rng.randrange(4)))
        try:
            settings = load_config(config_path, [f"{key}={value}"]).settings
        except UsageError as error:
            rejected_count += 1
            assert "`$" not in str(error)  # the path syntax of msgspec's own messages
        else:
            assert isinstance(settings, Settings)
    assert rejected_count > 100


def test_later_layer_wins_and_is_reported_as_origin(config_path):
    secrets_path = config_path.with_name("secrets.toml")
    secrets_path.write_text('[mqtt]\nuser = "me"\npassword = "s3cret"\nport = 1')
    settings, origins, *_ = load_config(config_path, ["mqtt.port=2", 'mqtt.host="pi"'], "ica")
    mqtt = settings.mqtt
    assert (mqtt.port, mqtt.host, mqtt.password, settings.model.name) == (2, "pi", "s3cret", "ica")
    expected = {"device.name": str(config_path), "mqtt.password": str(secrets_path), "mqtt.port": "--set"}
    assert expected.items() <= origins.items()


def test_unreadable_secrets_file_does_not_prevent_loading(config_path, monkeypatch):
    config_path.with_name("secrets.toml").write_text("[web]")
    monkeypatch.setattr(loader.os, "access", lambda _path, mode: mode == loader.os.F_OK)
    config = load_config(config_path, ["web.host=0.0.0.0"])
    assert config.unreadable_files == [config_path.with_name("secrets.toml")]
    assert len(config.settings.web.password) == 32


def test_default_device_id_is_derived_from_serial_number(monkeypatch):
    monkeypatch.setattr(hardware.board, "read_serial_number", lambda: "10000000a1b2c3d4")
    assert Settings().device.id == "pi-a1b2c3d4"


def test_reference_config_lists_every_default(config_path):
    text = (REPOSITORY_ROOT / "deploy/emosense.toml").read_text()
    config_path.write_text(re.sub(r"(?m)^#(?=[a-z])", "", text))
    settings, origins, *_ = load_config(config_path)
    assert settings == Settings()
    assert set(SETTING_KEYS) - set(origins) == {"device.id"}


def test_config_command_prints_origins_and_redacts_secrets(config_path):
    overrides = [
        "mqtt.user=me",
        "mqtt.password=s3cret",
        'actions=[{expression="sad", webhook="http://pi/s3cret"}]',
    ]
    arguments = ["config", f"--config={config_path}", *(f"--set={override}" for override in overrides)]
    toml_output = invoke_cli(*arguments).stdout
    assert "s3cret" not in toml_output
    assert re.search(rf"port = 1884 +# {config_path}\n", toml_output)
    json_output = json.loads(invoke_cli(*arguments, "--json").stdout)
    assert json_output.pop("origins")["mqtt.user"] == "--set"
    assert json_output == tomllib.loads(toml_output)
    assert json_output.keys() == msgspec.to_builtins(Settings()).keys()


@pytest.mark.parametrize(
    ("command", "override"),
    [("config", "model.name=nosuch"), ("run", "mqtt.ca=nosuch.pem"), ("run", "web.port=nosuch")],
)
def test_invalid_setting_exits_with_status_2(config_path, command, override):
    result = subprocess.run(
        [sys.executable, "-m", "emosense", command, f"--config={config_path}", f"--set={override}"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert (result.returncode, result.stdout) == (2, "")
    assert "nosuch" in result.stderr


@pytest.mark.parametrize(
    ("line", "expected_password"),
    [
        ('password = "it\u2019s \u201cso\u201d\u00a0long"', "it\u2019s \u201cso\u201d\u00a0long"),
        ("password = 'a\u201d # b'  # Ann\u2019s \u201cown", "a\u201d # b"),
        ('password = """a\u201d, \u201cb"""', "a\u201d, \u201cb"),
        ("password = \u201cit\u2019s\u201d#1\u201d # new", "it\u2019s\u201d#1"),
        ('password\u00a0= "half\u201d', "half"),
    ],
)
def test_quote_normalization_preserves_string_contents(config_path, line, expected_password):
    text = f"[web]\nnames = [\u201ca\u201d, \u2018b\u2019]\r\n{line}\nuser = \u201cann\u201d\n"
    config_path.write_text(text, "utf-8")
    web = load_config(config_path).settings.web
    assert (web.password, web.names, web.user) == (expected_password, ("a", "b"), "ann")


@hypothesis.given(st.text(st.sampled_from("ab #,=]'\"\\\u201c\u201d\u2018\u2019\u00a0")))
@hypothesis.settings(
    derandomize=True, max_examples=300, deadline=None, suppress_health_check=[hypothesis.HealthCheck.too_slow]
)
def test_correctly_quoted_string_is_unaffected_by_smart_quotes_elsewhere(value):
    text = f"a = \u201cx\u201d\nb = {json.dumps(value, ensure_ascii=False)}\nc = \u2018y\u2019"
    assert tomllib.loads(normalize_quotes(text)) == {"a": "x", "b": value, "c": "y"}


@pytest.mark.parametrize(
    "overrides",
    [["detector.min_face=200", "detector.max_face=100"], ["camera.source=picamera", "detector.min_face=700"]],
)
def test_unsatisfiable_min_face_is_rejected(overrides):
    with pytest.raises(UsageError, match=r"detector\.min_face = .* no face could be found"):
        load_config(None, overrides)


def test_unused_settings_cause_only_warnings():
    assert find_unused_settings(load_config().settings) == []
    overrides = [
        "detector.cascade=missing.xml",
        "leds.pins={happy = 5}",
        "mqtt.host=",
        "mqtt.port=9",
        "camera.source=a.avi",
        "camera.fps=5",
    ]
    unused = find_unused_settings(load_config(None, overrides).settings)
    assert [key for key, _ in unused] == ["detector.cascade", "camera.fps", "leds.pins", "mqtt.port"]
    assert all(message.startswith(f"{key} ") for key, message in unused)
    result = invoke_cli("config", *(f"--set={override}" for override in overrides))
    assert result.stderr.count("has no effect") == 4


def test_environment_overrides_files_but_not_command_line(config_path, monkeypatch):
    variables = {
        "EMOSENSE_MQTT__PORT": "1885",
        "EMOSENSE_HOME_ASSISTANT__DISCOVERY": "false",
        "EMOSENSE_DEVICE__NAME": "007",
        "EMOSENSE_MQTT__HOST": "",
        "EMOSENSE_ACTIONS": '[{expression = "sad", command = ["true"]}]',
        "EMOSENSE_VECTORS": "128",  # not a setting
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    config = load_config(config_path, ["mqtt.port=1886"])
    settings = config.settings
    assert (settings.mqtt.port, settings.mqtt.host, settings.device.name) == (1886, "", "007")
    assert not settings.home_assistant.discovery and len(settings.actions) == 1
    assert config.origins["device.name"] == "EMOSENSE_DEVICE__NAME"
    monkeypatch.setenv("EMOSENSE_MQTT__HOTS", "hub")
    with pytest.raises(UsageError, match=r"EMOSENSE_MQTT__HOTS: .* did you mean mqtt.host"):
        load_config(config_path)
