from contextlib import ExitStack, closing

import pytest

from tests.support.calibration_harness import CalibrationHarness
from tests.support.config_factory import make_config_layers
from tests.support.service_harness import ServiceHarness


@pytest.fixture
def start_service(state_directory):
    """A function that starts a `ServiceHarness` with settings by section, and runs its first flush.

    All share one state directory. None is shut down before the test ends, so a second call is like a restart
    after a crash.
    """
    with ExitStack() as stack:

        def start_harness(**tables):
            harness = stack.enter_context(closing(ServiceHarness(make_config_layers(**tables))))
            harness.flush_stores()
            return harness

        yield start_harness


@pytest.fixture
def start_calibration_harness(state_directory):
    """Like `start_service`, for a `CalibrationHarness`."""
    with ExitStack() as stack:
        yield lambda model="default": stack.enter_context(closing(CalibrationHarness(model)))
