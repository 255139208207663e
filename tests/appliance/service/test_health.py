from emosense.common.errors import CorruptFileError, StorageError
from tests.support.health_recorder import HealthRecorder


def test_each_source_clears_only_its_own_fault(caplog):
    health = HealthRecorder()
    health.report_fault("storage", CorruptFileError("zones are corrupt"), source="zones")
    health.report_fault("storage", StorageError("the disk is full"), source="outbox")
    assert health.faults == {"storage": "zones are corrupt; the disk is full"}
    health.report_ok("storage", source="outbox")
    assert health.statuses["storage"] == (False, "zones are corrupt", CorruptFileError.remedy)
    health.report_ok("storage", source="zones")
    assert health.faults == {}
    assert StorageError.remedy in caplog.text
