"""`emosense config` rejects the rules that can never fire, and prints the others in a loadable form."""

import tomllib

import pytest
from click.testing import CliRunner

from emosense.appliance.cli.config import command
from emosense.common.errors import UsageError


@pytest.fixture
def run_config(tmp_path, state_directory):
    def invoke_command(text):
        (tmp_path / "emosense.toml").write_text(text)
        return CliRunner().invoke(command, [f"--config={tmp_path}/emosense.toml"], catch_exceptions=False)

    return invoke_command


@pytest.mark.parametrize(
    ("conditions", "expected_message"),
    [
        ('expression = "hapy"', "'hapy' is not one of the labels"),
        ('cue = "smile"\nunless = "mouth_opn"', "unless 'mouth_opn' is not one of the labels"),
        ('cue = "smile"\nabove = 0.5\nbelow = 0.4', "never be both above 0.5 and below 0.4"),
        ('cue = "smile"\nabove = 0.5\nunless = "smile"', "excludes every face"),
        ('gesture = "blink"', "gesture = .blink. is not allowed"),
        ('gesture = "nod"\nfaces = "all"', "does not apply to a gesture"),
        ('turn = "left"\nmin_angle = 30\nfacing = true', "is not `facing`"),
        ('expression = "any"\nzone = [1, 0, 0.5, 1]', "inside the frame"),
        ('rule = "other"\nexpression = "sad"', "may not set `expression`"),
        ('expression = "sad"\nbody = \'{"a": {confidence}}\'', "placeholder in quotes"),
    ],
)
def test_invalid_rule_is_rejected(run_config, conditions, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        run_config(f'[[actions]]\ncommand = ["true"]\n{conditions}\n')


def test_printed_rules_load_again(run_config):
    result = run_config(
        '[[actions]]\nname = "calm"\ncue = "smile"\nbelow = 0.1\nunless = ["sad", {turn = "left"}]\n'
        '[[actions]]\nrule = "calm"\ncommand = ["true"]\n'
    )
    actions_text = result.stdout[result.stdout.index("[[actions]]") :]
    assert not result.stderr and "below = 0.1" in actions_text
    assert tomllib.loads(run_config(actions_text).stdout) == tomllib.loads(result.stdout)
