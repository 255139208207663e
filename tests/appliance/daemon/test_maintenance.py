import gc
import threading
import weakref
from contextlib import closing

import pytest

from emosense.appliance.daemon import maintenance
from emosense.appliance.daemon.output_factories import build_maintenance
from emosense.common.errors import EmosenseError
from tests.support.service_harness import ServiceHarness


class ReferenceCycle:
    def __init__(self):
        self.self_reference = self


class SingleIterationStop(threading.Event):
    def wait(self, timeout=None):
        self.set()


@pytest.fixture
def harness(state_directory, monkeypatch):
    monkeypatch.setattr(maintenance, "COLLECTION_INTERVAL_SECONDS", 0)
    gc.disable()
    with closing(ServiceHarness()) as harness:
        yield harness
    gc.unfreeze()
    gc.enable()


def is_garbage_collected(harness, output):
    """Run one iteration of `output`, and return whether it freed a reference cycle."""
    harness.loop.commands.flush()
    garbage = weakref.ref(ReferenceCycle())
    output.run(SingleIterationStop())
    return garbage() is None


def test_only_a_fault_that_restarts_an_output_triggers_a_collection(harness):
    output, health = build_maintenance(harness.service), harness.service.health
    health.report_fault("clock", EmosenseError("not synchronized"))
    health.report_fault("power", EmosenseError("under-voltage"))
    assert not is_garbage_collected(harness, output)
    health.report_fault("broker", EmosenseError("unreachable"))
    health.report_ok("broker")
    assert is_garbage_collected(harness, output)
    assert not is_garbage_collected(harness, output)


def test_persistent_fault_triggers_collections_that_skip_frozen_objects(harness):
    output, initial_object_count = build_maintenance(harness.service), len(gc.get_objects())
    harness.service.health.report_fault("broker", EmosenseError("unreachable"))
    assert all(is_garbage_collected(harness, output) for _ in range(3))
    assert len(gc.get_objects()) < initial_object_count / 100
