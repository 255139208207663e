"""Creates, changes and deletes the stored rules."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from emosense.appliance.config.outputs import Action
from emosense.appliance.config.rules import RULE_NAME_DESCRIPTION, RULE_NAME_PATTERN, Rule
from emosense.appliance.service.command_queue import CommandQueue
from emosense.appliance.service.rules.engine import RuleEngine
from emosense.appliance.service.snapshot import SnapshotGetter
from emosense.appliance.service.worker import Worker
from emosense.appliance.storage.rule_store import MAX_RULES, RuleStore
from emosense.common.errors import ForbiddenError, UsageError
from emosense.common.validation import redact_input, validate_table

OUTPUT_KEYS = set(Action.__struct_fields__) - {*Rule.__struct_fields__, "name", "rule"}


class RuleManager:
    """Each method blocks until its change is saved and applied. If it raises, nothing has changed."""

    def __init__(
        self,
        store: RuleStore,
        engine: RuleEngine,
        get_snapshot: SnapshotGetter,
        commands: CommandQueue,
        worker: Worker,
    ) -> None:
        self._store, self._engine, self._get_snapshot = store, engine, get_snapshot
        self._commands, self._worker = commands, worker

    def put_rule(self, name: str, table: Mapping[str, Any]) -> None:
        """Create or replace the rule `name`. Raises UsageError, ForbiddenError or StorageError."""
        if output_keys := sorted(table.keys() & OUTPUT_KEYS):
            raise ForbiddenError(
                f"{', '.join(output_keys)} can be set only in a settings file: "
                "add [[actions]] there, with `rule` set to this rule's name"
            )
        if not re.fullmatch(RULE_NAME_PATTERN, name):
            raise UsageError(f"{redact_input(name)!r} is not allowed; use {RULE_NAME_DESCRIPTION}")
        self._require_editable(name)
        self._worker.call_and_publish(self._save_rule, name, self._parse_rule(table))

    def delete_rule(self, name: str) -> None:
        """Raises ForbiddenError or StorageError. An unknown `name` is not an error."""
        self._require_editable(name)
        self._worker.call_and_publish(self._save_rule, name, None)

    def _require_editable(self, name: str) -> None:
        if (status := self._get_snapshot().rules.get(name)) and not status.is_editable:
            raise ForbiddenError(f"the rule {name} is defined in a settings file, so change it there")

    def _parse_rule(self, table: Mapping[str, Any]) -> Rule:
        validate_table(table, Rule, noun="key")
        try:
            rule = msgspec.convert(table, Rule)
        except msgspec.ValidationError as error:
            raise UsageError(str(error)) from None
        model = self._get_snapshot().model
        has_attributes = model.requirements.provides_attributes
        if conflict := rule.find_model_conflict(model.labels, has_attributes=has_attributes):
            raise UsageError(conflict)
        return rule

    def _save_rule(self, name: str, rule: Rule | None) -> None:
        """Runs on the worker. None deletes the rule."""
        rules = dict(self._store.rules)
        if rule:
            rules[name] = rule
        else:
            rules.pop(name, None)
        if len(rules) > MAX_RULES:
            raise UsageError(f"the limit of {MAX_RULES} stored rules is reached; delete one first")
        self._store.save(rules)
        self._commands.post(self._engine.set_stored_rules, rules)
