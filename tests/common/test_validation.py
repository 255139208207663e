import pytest
from msgspec import Struct

from emosense.common.errors import UsageError
from emosense.common.validation import validate_table


class Section(Struct):
    port: int = 0


class Root(Struct):
    mqtt: Section
    actions: tuple[Section, ...]


@pytest.mark.parametrize(
    ("table", "expected_key"),
    [
        ({"mqtt": {"port": "x"}}, "mqtt.port"),
        ({"mqtt": {"prot": 1}}, "mqtt.prot"),
        ({"mqtt": 1}, "mqtt"),
        ({"actions": 1}, "actions"),
        ({"actions": [{}, {"port": "x"}]}, "actions[2].port"),
        ({"rtsp://admin:hunter2@camera": 1}, "(hidden)"),
    ],
)
def test_validation_error_identifies_setting_key(table, expected_key):
    with pytest.raises(UsageError) as exc_info:
        validate_table(table, Root)
    assert exc_info.value.setting_keys == (expected_key,)
