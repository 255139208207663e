"""The checks of `emosense doctor`. Each returns a CheckResult, with a fix for any warning or failure."""

from typing import Literal, NamedTuple, Self

from emosense.appliance.service.health import ComponentStatus

CHECK_NAMES = {"leds": "gpio", "web": "page"}  # by component, where the two names differ


class CheckResult(NamedTuple):
    """The field names are the JSON keys of `doctor --json`."""

    check: str
    result: Literal["ok", "skip", "warn", "fail"]
    detail: str
    fix: str | None = None

    @classmethod
    def from_status(cls, component: str, status: ComponentStatus) -> Self:
        check_name = CHECK_NAMES.get(component, component)
        if status.ok is None:
            return cls(check_name, "skip", status.detail or "turned off")
        if status.ok:
            return cls(check_name, "ok", status.detail or "works")
        return cls(check_name, "fail", status.detail, status.remedy)
