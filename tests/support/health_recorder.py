"""A health reporter for tests that have no frame loop."""

from emosense.appliance.service.health import HealthRegistry, HealthReporter, get_faults


class HealthRecorder(HealthReporter):
    """Applies each report at once. `statuses` and `faults` are by component."""

    def __init__(self):
        super().__init__(HealthRegistry(self._record_statuses).apply_report)
        self.statuses = {}

    @property
    def faults(self):
        return get_faults(self.statuses)

    def _record_statuses(self, statuses, _fault_counts):
        self.statuses = statuses
