"""Stored and named rules in a real service: persistence, and the one evaluation that actions share."""

import shutil
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from emosense.appliance.config.rules import Condition, Rule
from emosense.common.errors import ForbiddenError, StorageError
from tests.support.config_factory import make_config_layers
from tests.support.result_factory import make_face_result, make_frame_result
from tests.support.service_harness import ServiceHarness

SAMPLES_DIRECTORY = Path(__file__).parents[1] / "samples"
SMILE_RULE = {"expression": "happy", "hold": 0, "cooldown": 0}
HAPPY_FRAME = make_frame_result(1, make_face_result(1, "happy"))


@pytest.fixture
def start_service(state_directory):
    state_directory.mkdir()
    with ExitStack() as stack:
        yield lambda **sections: stack.enter_context(closing(ServiceHarness(make_config_layers(**sections))))


def test_format_1_sample_loads_and_survives_a_save(start_service, state_directory):
    shutil.copy(SAMPLES_DIRECTORY / "rules-1.json", state_directory / "rules.json")
    start_service().service.rule_manager.delete_rule("nod")
    expected_rule = Rule(
        cue="mouth_open",
        above=0.08,
        unless=("speaking", Condition(cue="brow_raise", above=0.2)),
        facing=True,
        max_distance_m=1.5,
        zone=(0, 0, 0.5, 1),
        hold=0.3,
        cooldown=0,
    )
    rules = start_service().snapshot.rules
    assert {name: status.conditions for name, status in rules.items()} == {"mouth": expected_rule}


def test_corrupt_file_is_quarantined_and_reported(start_service, state_directory):
    (state_directory / "rules.json").write_text('{"format": 1, "rules": {"a/#": {"expression": "sad"}}}')
    snapshot = start_service().snapshot
    assert not snapshot.rules and "rules.json.damaged-1" in snapshot.state.faults["storage"]


def test_failed_save_changes_nothing(start_service, state_directory):
    harness = start_service()
    (state_directory / "rules.json").mkdir()
    with pytest.raises(StorageError):
        harness.service.rule_manager.put_rule("smile", SMILE_RULE)
    assert not harness.snapshot.rules


@pytest.mark.parametrize("interruption", ["pause", "fault", "change", "deletion"])
def test_action_shares_the_press_of_a_stored_rule_and_is_released(start_service, interruption):
    harness, events = start_service(actions=[{"rule": "smile", "command": ["true"]}]), []
    service = harness.service
    service.rule_manager.put_rule("smile", SMILE_RULE)
    harness.handle_frame(HAPPY_FRAME)
    service.rule_engine.subscribe_action(harness.snapshot.settings.actions[0], events.append)
    assert harness.snapshot.rules["smile"].is_on
    {
        "pause": lambda: service.pause_control.set_paused(True),
        "fault": lambda: harness.reset_detection_state("camera_down", "unplugged"),
        "change": lambda: service.rule_manager.put_rule("smile", SMILE_RULE | {"hold": 5}),
        "deletion": lambda: service.rule_manager.delete_rule("smile"),
    }[interruption]()
    assert not any(status.is_on for status in harness.snapshot.rules.values())
    assert [event.pressed for event in events] == [True, False]


def test_rule_of_a_settings_file_is_read_only(start_service):
    harness = start_service(actions=[SMILE_RULE | {"name": "smile"}])
    harness.handle_frame(HAPPY_FRAME)
    with pytest.raises(ForbiddenError, match="settings file"):
        harness.service.rule_manager.delete_rule("smile")
    assert harness.snapshot.rules["smile"].is_on
