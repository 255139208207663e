"""The health of each component. A status is logged once, however often it is reported."""

import logging
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple, Self

from emosense.common.errors import EmosenseError

log = logging.getLogger(__name__)


class ComponentStatus(NamedTuple):
    """The field names are JSON keys of /api/state."""

    ok: bool | None  # None: disabled, not installed, or unknown
    detail: str = ""
    remedy: str | None = None  # set for a fault

    @classmethod
    def from_error(cls, error: BaseException) -> Self:
        if isinstance(error, EmosenseError):
            return cls(False, str(error), error.remedy)
        return cls(False, f"failed unexpectedly: {error!r}", EmosenseError.remedy)


class HealthReport(NamedTuple):
    component: str
    source: Hashable
    status: ComponentStatus
    unexpected_error: BaseException | None = None  # its traceback is logged


class HealthReporter:
    """Passes each report to `submit_report`.

    Where a component has several independent causes of failure, each reports with its own `source`, and
    clears only its own fault.
    """

    def __init__(self, submit_report: Callable[[HealthReport], None]) -> None:
        self._submit_report = submit_report

    def report_ok(self, component: str, detail: str = "", source: Hashable = None) -> None:
        self._submit_report(HealthReport(component, source, ComponentStatus(True, detail)))

    def report_disabled(self, component: str, detail: str = "") -> None:
        self._submit_report(HealthReport(component, None, ComponentStatus(None, detail)))

    def report_fault(self, component: str, error: BaseException, source: Hashable = None) -> None:
        unexpected_error = None if isinstance(error, EmosenseError) else error
        status = ComponentStatus.from_error(error)
        self._submit_report(HealthReport(component, source, status, unexpected_error))


class HealthRegistry:
    """Combines reports into one status for each component. Frame loop only."""

    def __init__(self, on_change: Callable[[Mapping[str, ComponentStatus], Counter[str]], None]) -> None:
        """`on_change` receives the statuses and the fault counts, both by component."""
        self._on_change = on_change
        self._statuses_by_source: dict[str, dict[Hashable, ComponentStatus]] = {}  # by component
        # Replaced rather than mutated, because snapshots share them.
        self._statuses: dict[str, ComponentStatus] = {}
        self._fault_counts: Counter[str] = Counter()

    def apply_report(self, report: HealthReport) -> None:
        component, source, status, unexpected_error = report
        # A file name or a command's output may contain surrogates, which JSON cannot encode.
        status = status._replace(detail=status.detail.encode(errors="replace").decode())
        by_source = self._statuses_by_source.setdefault(component, {})
        if by_source.get(source) == status:
            return
        by_source[source] = combined = status
        if faults := [each for each in by_source.values() if each.ok is False]:
            combined = faults[0]._replace(detail="; ".join(dict.fromkeys(fault.detail for fault in faults)))
        self._statuses = self._statuses | {component: combined}
        if status.ok is False:
            self._fault_counts = self._fault_counts + Counter([component])
            log.warning("%s: %s. Fix: %s", component, status.detail, status.remedy, exc_info=unexpected_error)
        elif status.detail:
            log.info("%s: %s", component, status.detail)
        self._on_change(self._statuses, self._fault_counts)


def get_faults(statuses: Mapping[str, ComponentStatus]) -> dict[str, str]:
    """Return the cause of each current fault, by component."""
    return {component: status.detail for component, status in statuses.items() if status.ok is False}
