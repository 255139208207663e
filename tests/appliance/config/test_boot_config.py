from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emosense.appliance.config import boot_config, loader
from emosense.appliance.config.runtime_overrides import update_overrides

BOOT_ORIGIN, SYSTEM_ORIGIN = str(boot_config.BOOT_CONFIG_PATH), "/etc/emosense/emosense.toml"


def resolve_settings(state, system_table=None, runtime_overrides=None):
    file_layers = state.merge_layers([(SYSTEM_ORIGIN, system_table or {})])
    layers = loader.ConfigLayers(file_layers, provisioning_state=state)
    return layers.resolve(update_overrides({}, runtime_overrides or {}, layers))[:2]


def make_provisioned_state(boot_table):
    return boot_config.ProvisioningState("generated").apply_boot_config(boot_table, [(SYSTEM_ORIGIN, {})])


def test_appliance_defaults_listen_on_all_interfaces_with_generated_password():
    result, origins = resolve_settings(make_provisioned_state({}))
    web, mqtt = result.web, result.mqtt
    assert (web.host, web.port, web.password) == ("0.0.0.0", 80, "generated")
    assert (mqtt.host, mqtt.user, mqtt.password) == ("localhost", "emosense", "generated")
    assert origins["web.password"] == "this card"


@pytest.mark.parametrize(
    ("boot_table", "expected_web_password", "expected_mqtt_password"),
    [
        ({"web": {"password": "mine"}}, "mine", "mine"),
        ({"mqtt": {"password": "mine"}}, "mine", "mine"),
        ({"web": {"password": "a"}, "mqtt": {"password": "b"}}, "a", "b"),
        ({"web": {"password": ""}}, "generated", "generated"),
        ({"mqtt": {"host": "hub.local"}}, "generated", ""),
        ({"mqtt": {"host": "hub.local", "user": "u", "password": "theirs"}}, "generated", "theirs"),
        ({"mqtt": {"host": f"{boot_config.get_hostname()}.local"}}, "generated", "generated"),
    ],
)
def test_user_password_has_priority_and_generated_password_is_local_only(
    boot_table, expected_web_password, expected_mqtt_password
):
    result, _ = resolve_settings(make_provisioned_state(boot_table))
    assert (result.web.password, result.mqtt.password) == (expected_web_password, expected_mqtt_password)


@settings(derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([BOOT_ORIGIN, SYSTEM_ORIGIN]),
            st.sampled_from(["id", "name"]),
            st.sampled_from("abc"),
        )
    )
)
def test_last_edit_of_each_key_wins_across_both_files(edits):
    sections, expected, state = {BOOT_ORIGIN: {}, SYSTEM_ORIGIN: {}}, {}, make_provisioned_state({})
    for origin, key, value in edits:
        if sections[origin].get(key) != value:
            expected[key] = (value, origin)
        sections[origin] = sections[origin] | {key: value}
        system_table = {"device": sections[SYSTEM_ORIGIN]}
        state = state.apply_boot_config({"device": sections[BOOT_ORIGIN]}, [(SYSTEM_ORIGIN, system_table)])
        result, origins = resolve_settings(state, system_table)
        assert {key: (getattr(result.device, key), origins[f"device.{key}"]) for key in expected} == expected


def test_loader_reads_version_1_state_unless_config_path_is_given(monkeypatch, tmp_path):
    monkeypatch.setattr(boot_config, "PROVISIONING_STATE_PATH", Path(__file__).with_name("record-1.json"))
    monkeypatch.setattr(loader, "SYSTEM_CONFIG_PATH", tmp_path / "emosense.toml")
    loader.SYSTEM_CONFIG_PATH.write_text('[device]\nid = "older"\n')
    config = loader.load_config()
    assert (config.settings.device.id, config.origins["device.id"]) == ("kitchen", BOOT_ORIGIN)
    assert loader.load_config(overrides=["device.id=typed"]).settings.device.id == "typed"
    assert loader.load_config(loader.SYSTEM_CONFIG_PATH).settings.device.id == "older"


def test_runtime_override_of_broker_does_not_leak_or_change_web_password():
    state = make_provisioned_state({"mqtt": {"password": "mine"}})
    result, _ = resolve_settings(state, runtime_overrides={"mqtt.host": "hub"})
    assert (result.mqtt.password, result.web.password) == ("", "mine")
    result, _ = resolve_settings(make_provisioned_state({}), runtime_overrides={"mqtt.password": "new"})
    assert result.web.password == "generated"


def test_generated_password_is_not_sent_to_broker_from_environment():
    environment_layer = loader.ConfigLayer("EMOSENSE_MQTT__HOST", {"mqtt": {"host": "hub"}})
    layers = loader.ConfigLayers([], [environment_layer], make_provisioned_state({}))
    assert layers.resolve()[0].mqtt.password == ""
