"""`map_parallel` with forked and with spawned workers.

The test process may have threads, so the tests of forking run a single-threaded script. Spawned workers take
over only once they are ready, so those tests use an input that is too long to finish without them.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from textwrap import dedent

import pytest
from PIL import Image

from emosense.appliance.batch import evaluation
from emosense.appliance.batch.console import FailureLog
from emosense.appliance.batch.datasets.items import DatasetItem
from emosense.appliance.batch.parallel import map_parallel
from emosense.appliance.config import Settings
from emosense.appliance.experiments.protocol import make_trainer
from emosense.common.errors import EmosenseError
from emosense.models.loader import load_model
from tests.support.cartoon_faces import make_clip_example
from tests.support.files import make_portrait, save_image
from tests.support.processes import get_process_tree

ITEM_COUNT = 20_000
PARENT_DELAY_SECONDS = 0.01  # per item: the parent alone would exceed the test timeout


def square_number(parent_pid, number):
    if os.getpid() == parent_pid:
        time.sleep(PARENT_DELAY_SECONDS)
    if number in (7, ITEM_COUNT - 7):
        raise EmosenseError(f"rejected {number}")
    return number * number, os.getpid()


def call_in_worker(parent_pid, function, _item):
    """Return `function()` in a worker, and None in the parent."""
    return time.sleep(PARENT_DELAY_SECONDS) if os.getpid() == parent_pid else function()


def get_pillow_limit():
    return Image.MAX_IMAGE_PIXELS


def map_in_workers(function):
    return map_parallel(partial(call_in_worker, os.getpid(), function), range(ITEM_COUNT), 2)


def run_script(directory, source, *arguments):
    """Run `source` as a file with warnings as errors and no BLAS threads. Return its stdout."""
    path = directory / "script.py"
    path.write_text(dedent(source))
    result = subprocess.run(
        [sys.executable, "-W", "error", path, *arguments],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.fixture
def background_thread(monkeypatch):
    """Makes the process multi-threaded, and makes `os.fork` fail the test."""
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("forked a multi-threaded process"))
    stop_event = threading.Event()
    thread = threading.Thread(target=stop_event.wait)
    thread.start()
    yield
    stop_event.set()
    thread.join()


def test_one_worker_means_the_calling_process():
    results = list(map_parallel(partial(square_number, None), range(500), 1))
    assert str(results.pop(7)) == "rejected 7"
    assert results == [(number * number, os.getpid()) for number in range(500) if number != 7]


def test_forked_workers_preserve_the_order_of_results_and_errors(tmp_path):
    script = """
        import os
        from emosense.appliance.batch.parallel import map_parallel
        from emosense.common.errors import EmosenseError

        def square_number(number):
            if number == 7:
                raise EmosenseError("seven")
            return number * number, os.getpid()

        results = list(map_parallel(square_number, range(500), 3))
        assert str(results.pop(7)) == "seven"
        assert [value for value, _ in results] == [n * n for n in range(500) if n != 7]
        pids = {pid for _, pid in results}
        assert len(pids) == 3 and os.getpid() not in pids
    """
    run_script(tmp_path, script)


def test_forked_workers_exit_when_the_generator_is_closed(tmp_path):
    script = """
        import multiprocessing
        from emosense.appliance.batch.parallel import map_parallel

        results = map_parallel(lambda _: bytes(100_000), range(500), 2)
        next(results)
        assert len(multiprocessing.active_children()) == 2
        results.close()
        assert not multiprocessing.active_children()
    """
    run_script(tmp_path, script)


def test_forked_worker_crash_raises_instead_of_hanging(tmp_path):
    script = """
        import os
        from emosense.appliance.batch.parallel import map_parallel
        from emosense.common.errors import EmosenseError

        try:
            list(map_parallel(lambda number: os._exit(1) if number == 50 else number, range(100), 2))
        except EmosenseError as error:
            print(error)
    """
    assert "--jobs 1" in run_script(tmp_path, script)


def test_spawned_workers_preserve_the_order_of_results_and_errors(background_thread):
    results = list(map_parallel(partial(square_number, os.getpid()), range(ITEM_COUNT), 3))
    failing_numbers = ITEM_COUNT - 7, 7
    assert all(str(results.pop(number)) == f"rejected {number}" for number in failing_numbers)
    assert [value for value, _ in results] == [n * n for n in range(ITEM_COUNT) if n not in failing_numbers]
    assert len({pid for _, pid in results} - {os.getpid()}) == 3


def test_spawned_workers_exit_when_the_generator_is_closed(background_thread):
    previous_pids = set(get_process_tree(os.getpid()))
    results = map_in_workers(partial(bytes, 100_000))
    next(filter(None, results))
    worker_pids = set(get_process_tree(os.getpid())) - previous_pids
    assert len(worker_pids) == 2
    results.close()
    assert not any(Path(f"/proc/{pid}").exists() for pid in worker_pids)


def test_spawned_worker_crash_raises_instead_of_hanging(background_thread):
    with pytest.raises(EmosenseError, match="--jobs 1"):
        list(map_in_workers(partial(os._exit, 1)))


def test_spawned_workers_use_the_pillow_limit_of_the_parent(background_thread, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1234)
    with closing(map_in_workers(get_pillow_limit)) as results:
        assert next(filter(None, results)) == 1234


@pytest.mark.parametrize(("name", "value"), [("frozen", True), ("executable", ""), ("executable", "uwsgi")])
def test_frozen_or_embedded_interpreter_starts_no_process(background_thread, monkeypatch, name, value):
    monkeypatch.setattr(sys, name, value, raising=False)
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("started a process"))
    assert set(map_parallel(lambda _: os.getpid(), range(100), 2)) == {os.getpid()}


def test_api_neither_forks_a_threaded_program_nor_needs_a_main_guard(tmp_path):
    script = f"""
        import itertools, sys, threading, time
        import emosense
        from emosense.appliance.batch.analysis import file_processor

        print("started", flush=True)
        assert __name__ == "__main__"
        forks, parent_reads, read_image = [], [], file_processor.read_image
        sys.addaudithook(lambda event, _: event == "os.fork" and forks.append(event))
        threading.Thread(target=threading.Event().wait, daemon=True).start()

        def read_image_slowly(path):
            parent_reads.append(path)
            time.sleep({PARENT_DELAY_SECONDS})
            return read_image(path)

        paths, settings = sys.argv[1:], {{"camera.mirror": True}}
        expected = [frame.faces for frame in emosense.analyze(paths, settings=settings)]
        assert all(expected)
        file_processor.read_image = read_image_slowly
        frames = emosense.analyze(paths * {ITEM_COUNT // 2}, settings=settings, jobs=2)
        for frame, faces in zip(frames, itertools.cycle(expected)):
            assert frame.faces == faces
            if frames.count > len(parent_reads) + 64:  # a batch from each worker
                break
        assert frames.count > len(parent_reads) and not forks
    """
    paths = [save_image(tmp_path / f"{name}.png", make_portrait(name)) for name in ("happy", "neutral")]
    assert run_script(tmp_path, script, *paths) == "started\n"


@pytest.mark.parametrize("method", ["default", "motion"])
def test_evaluation_is_unchanged_by_pickling(tmp_path, monkeypatch, method):
    labels = ("neutral", "happy")
    paths = tuple(save_image(tmp_path / f"{label}.png", make_portrait(label)) for label in labels)
    if method == "motion":
        clips = [make_clip_example(label, person) for label in labels for person in range(5)]
        model = make_trainer(method, {"regions": "template"}, 0)(clips)
    else:
        model = load_model(method)
    arguments = model, [DatasetItem(paths, "happy")], Settings(), False, 1, FailureLog()
    (expected,) = evaluation.evaluate_items(*arguments)
    monkeypatch.setattr(
        evaluation,
        "map_parallel",
        lambda function, items, _: map(pickle.loads(pickle.dumps(function)), items),
    )
    assert expected.scores and evaluation.evaluate_items(*arguments) == [expected]
