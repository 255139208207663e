"""Reports write failures and corrupt files as faults of the `storage` component."""

from collections.abc import Hashable
from pathlib import Path
from typing import Protocol

from emosense.common.errors import CorruptFileError
from emosense.common.files import list_quarantined_files

COMPONENT = "storage"


class HealthSink(Protocol):
    def report_ok(self, component: str, detail: str = "", source: Hashable = None) -> None: ...

    def report_fault(self, component: str, error: BaseException, source: Hashable = None) -> None: ...


class StorageHealth:
    """Shared by all stores. A fault is cleared only by a report with the same `source`."""

    def __init__(self, sink: HealthSink) -> None:
        self._sink = sink
        self._corrupt_paths: dict[Path, tuple[str, str]] = {}  # (consequence, remedy) by path

    def report_ok(self, source: Hashable) -> None:
        self._sink.report_ok(COMPONENT, source=source)

    def report_fault(self, source: Hashable, error: BaseException) -> None:
        self._sink.report_fault(COMPONENT, error, source)

    def check_corruption(self, path: Path, consequence: str, remedy: str) -> None:
        """Report a fault if a quarantined copy of `path` exists, and clear that fault otherwise.

        The last component of `path` may be a glob pattern. `consequence` says which data is lost.
        """
        source = "corruption", path
        latest_copies = {copy.with_suffix(""): copy for copy in list_quarantined_files(path)}
        if not latest_copies:
            self._corrupt_paths.pop(path, None)
            self.report_ok(source)
            return
        self._corrupt_paths[path] = consequence, remedy
        message = "; ".join(
            f"{original} is corrupt, so {consequence}; quarantined as {copy.name}"
            for original, copy in latest_copies.items()
        )
        self.report_fault(source, CorruptFileError(message, remedy))

    def recheck_corruption(self) -> None:
        """Clear the corruption faults whose quarantined files the user has deleted."""
        for path, (consequence, remedy) in list(self._corrupt_paths.items()):
            self.check_corruption(path, consequence, remedy)
