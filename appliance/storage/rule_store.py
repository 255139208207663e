"""The rules that were made in the web UI or through /api/rules. They hold no command or webhook."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from emosense.appliance.config.rules import RULE_NAME_PATTERN, Rule
from emosense.appliance.storage.health import StorageHealth
from emosense.appliance.storage.json_file import load_json_or_report
from emosense.common import files
from emosense.common.errors import StorageError

FILE_NAME = "rules.json"
MAX_RULES = 50
CORRUPTION_REMEDY = "make the rules again on the page, and delete the quarantined file"


class RulesFile(msgspec.Struct):
    format: Literal[1]
    rules: dict[Annotated[str, msgspec.Meta(pattern=rf"^{RULE_NAME_PATTERN}\Z")], Rule]


class RuleStore:
    def __init__(self, state_directory: Path, health: StorageHealth) -> None:
        """Load the rules. If the file is unreadable or corrupt, report it and start with none."""
        self._path = state_directory / FILE_NAME
        saved = load_json_or_report(self._path, RulesFile, health)
        self._is_unreadable = saved is None and files.may_exist(self._path)
        self.rules: Mapping[str, Rule] = saved.rules if saved else {}
        health.check_corruption(self._path, "the rules made on the page are lost", CORRUPTION_REMEDY)

    def save(self, rules: Mapping[str, Rule]) -> None:
        """Replace the rules. If StorageError is raised, they are unchanged."""
        if self._is_unreadable:
            raise StorageError(f"{self._path} could not be read at start-up, so it is not overwritten")
        contents = msgspec.json.encode(RulesFile(1, dict(rules)))
        files.write_atomically(self._path, contents, files.PRIVATE_FILE_MODE)
        self.rules = rules
