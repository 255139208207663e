"""A broker password goes only to the endpoint that it was set for, and is never lost silently."""

import random
from collections import Counter
from contextlib import suppress

import pytest

from emosense.common.errors import ForbiddenError, UsageError
from emosense.common.validation import format_toml
from tests.support.settings_editor import open_editor

BROKER_A_TOML = 'mqtt.host = "a"\nmqtt.user = "hall"\n'
MOVE_TO_B = {"mqtt": {"host": "b", "port": 1884, "password": "for-b"}}
DEFAULTS = {"host": "localhost", "port": 1883, "tls": False}
CHOICES = {"host": ["a", "b"], "port": [1883, 1884], "tls": [False, True], "user": ["ann", "bob"]}


def get_login(editor):
    mqtt = editor.config.settings.mqtt
    return mqtt.host, mqtt.port, mqtt.password


def get_endpoint(values):
    return tuple((DEFAULTS | values)[name] for name in DEFAULTS)


@pytest.mark.parametrize("source", ["secrets.toml", "environment"])
def test_new_password_of_the_previous_broker_does_not_reach_the_next(tmp_path, monkeypatch, source):
    (tmp_path / "secrets.toml").write_text('mqtt.password = "old"')
    open_editor(tmp_path, BROKER_A_TOML).change_settings(MOVE_TO_B)
    if source == "environment":
        monkeypatch.setenv("EMOSENSE_MQTT__PASSWORD", "for-a")
    else:
        (tmp_path / "secrets.toml").write_text('mqtt.password = "for-a"')
    editor = open_editor(tmp_path)
    assert get_login(editor) == ("b", 1884, "for-b")
    editor.change_settings({"mqtt": {"host": None, "port": None}})
    assert get_login(editor) == ("a", 1883, "for-a")


def test_port_from_the_environment_does_not_get_the_page_password(tmp_path, monkeypatch, caplog):
    open_editor(tmp_path, BROKER_A_TOML).change_settings(MOVE_TO_B)
    monkeypatch.setenv("EMOSENSE_MQTT__PORT", "1883")
    assert get_login(open_editor(tmp_path)) == ("b", 1883, "")
    assert "was set for b:1884, so it is not sent to b:1883" in caplog.text
    monkeypatch.delenv("EMOSENSE_MQTT__PORT")
    assert get_login(open_editor(tmp_path)) == ("b", 1884, "for-b")


def test_writing_the_page_endpoint_into_the_file_keeps_the_password(tmp_path):
    open_editor(tmp_path, BROKER_A_TOML).change_settings({"mqtt": {"port": 1884, "password": "typed"}})
    assert get_login(open_editor(tmp_path, f"{BROKER_A_TOML}mqtt.port = 1884")) == ("a", 1884, "typed")


class Installation:
    """Applies random edits, and records which endpoint each unique password was set for."""

    def __init__(self, directory, rng, monkeypatch):
        self.directory, self.rng, self.monkeypatch = directory, rng, monkeypatch
        self.file, self.environment, self.loaded_file = {}, {}, {}
        self.page_password = None  # (password, endpoint)
        self.has_page_user = False
        self.editor = open_editor(directory, "")

    @property
    def endpoint(self):
        mqtt = self.editor.config.settings.mqtt
        return mqtt.host, mqtt.port, mqtt.tls

    def choose_edit(self):
        """Return a key of [mqtt] and its value, which is None to remove it."""
        name = self.rng.choice([*CHOICES, "password", "password"])
        return name, self.rng.choice([None, *CHOICES.get(name, [f"secret-{self.rng.random()}"] * 3)])

    def edit_on_page(self):
        changes = dict(self.choose_edit() for _ in range(self.rng.randint(1, 3)))
        with suppress(UsageError, ForbiddenError):
            self.editor.change_settings({"mqtt": changes})
            if "password" in changes:
                self.page_password = changes["password"] and (changes["password"], self.endpoint)
            self.has_page_user = bool(changes.get("user", self.has_page_user))

    def edit_and_restart(self, layer):
        """Return whether the daemon starts. If not, which must be for lack of a user, add one."""
        name, value = self.choose_edit()
        layer.pop(name, None)
        layer.update({} if value is None else {name: value})
        self.has_page_user &= self.file.get("user") == self.loaded_file.get("user")
        try:
            self.restart()
        except UsageError:
            static_values = self.file | self.environment
            assert "password" in static_values and "user" not in static_values and not self.has_page_user
            self.environment["user"] = "ann"
            self.restart()
            return False
        return True

    def restart(self):
        for name in [*CHOICES, "password"]:
            variable = f"EMOSENSE_MQTT__{name.upper()}"
            self.monkeypatch.delenv(variable, raising=False)
            if name in self.environment:
                self.monkeypatch.setenv(variable, format_toml(self.environment[name]))
        text = "".join(f"mqtt.{name} = {format_toml(value)}\n" for name, value in self.file.items())
        self.editor = open_editor(self.directory, text)
        if self.page_password and self.file.get("password") not in (None, self.loaded_file.get("password")):
            self.page_password = (
                None if self.page_password[1] == self.get_file_endpoint() else self.page_password
            )
        self.loaded_file = self.file.copy()

    def get_file_endpoint(self):
        file_host = {"host": self.file["host"]} if "host" in self.file else {}
        return get_endpoint(self.file | self.environment | file_host)

    def check_password(self):
        """Assert that the password in use is the last one set for its endpoint, and return the outcome."""
        stored = [
            (self.file.get("password"), self.get_file_endpoint()),
            self.page_password or (None, None),
            (self.environment.get("password"), get_endpoint(self.file | self.environment)),
        ]
        matching = [password for password, endpoint in stored if password and endpoint == self.endpoint]
        config = self.editor.config
        expected = matching[-1] if matching and config.settings.mqtt.user else ""
        assert config.settings.mqtt.password == expected
        is_withheld = not expected and any(password for password, _ in stored)
        assert bool(config.password_warning) == is_withheld
        assert "secret-" not in str(config.describe_settings())
        return "withheld" if is_withheld else "sent" if expected else "none"


def test_random_edits_never_leak_or_silently_drop_a_password(tmp_path, monkeypatch):
    outcomes = Counter()
    for seed in range(30):
        (directory := tmp_path / str(seed)).mkdir()
        with monkeypatch.context() as environment_patch:
            installation = Installation(directory, rng := random.Random(seed), environment_patch)
            for _ in range(20):
                layer = rng.choice(
                    [None, None, installation.file, installation.file, installation.environment]
                )
                if layer is None:
                    installation.edit_on_page()
                else:
                    outcomes["invalid"] += not installation.edit_and_restart(layer)
                outcomes[installation.check_password()] += 1
    assert min(outcomes[name] for name in ("withheld", "sent", "none", "invalid")) >= 5
