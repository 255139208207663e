"""Kills the daemon at a hundred random times while the broker is down."""

import pytest

from tests.support.crash_injection import inject_crashes


@pytest.mark.timeout(3600)
def test_queued_events_survive_crashes(start_daemon, broker, tmp_path):
    expected_events, lost_events = inject_crashes(start_daemon, broker, tmp_path, crash_count=100)
    print(f"{len(expected_events)} events were queued for 2 s before a crash; {len(lost_events)} were lost")
    assert expected_events and not lost_events
