"""What the snapshot holds for a named rule."""

from msgspec import Struct

from emosense.appliance.config.rules import Rule


class RuleStatus(Struct, frozen=True):
    conditions: Rule  # never an Action, so it holds no command or webhook
    is_editable: bool  # False if a settings file defines it
    problem: str | None = None  # why it cannot work with the current model
    is_on: bool = False
    press_count: int = 0  # since start-up; it lets a reader detect a press between two snapshots
