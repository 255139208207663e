import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from emosense.appliance.service.command_queue import CommandQueue, ServiceStoppedError


def test_commands_run_in_order_and_an_error_does_not_stop_later_ones(caplog):
    commands, results = CommandQueue(), []
    commands.post(results.append, 1)
    commands.post(lambda: 1 / 0)
    commands.post(results.append, 2)
    commands.run_pending()
    assert results == [1, 2] and "ZeroDivisionError" in caplog.text


def test_command_that_reposts_itself_cannot_starve_the_consumer():
    commands, runs = CommandQueue(), []

    def repost_command():
        runs.append(None)
        commands.post(repost_command)

    commands.post(repost_command)
    commands.run_pending()
    assert len(runs) == 1


def test_call_returns_the_result_or_raises_the_error_from_the_consumer_thread():
    commands = CommandQueue()
    assert commands.run_during(lambda: commands.call(threading.current_thread)) is threading.current_thread()
    with pytest.raises(ZeroDivisionError):
        commands.run_during(lambda: commands.call(lambda: 1 / 0))


def test_blocking_function_runs_on_the_consumer_if_no_thread_can_be_started(monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", Mock(side_effect=RuntimeError("can't start new thread")))
    assert CommandQueue().run_during(threading.current_thread) is threading.current_thread()


def test_close_releases_waiting_and_later_callers():
    commands = CommandQueue()
    with ThreadPoolExecutor(8) as executor:
        futures = [executor.submit(commands.flush) for _ in range(32)]
        commands.close()
    assert all(isinstance(future.exception(), ServiceStoppedError) for future in futures)
