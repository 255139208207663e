import os
import shutil
from contextlib import ExitStack, closing

import pytest

# As the command line does. It must precede NumPy's import: on a busy machine, BLAS threads spin for minutes.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from tests.support.broker import Broker
from tests.support.daemon import DaemonProcess
from tests.support.fake_camera import FakeCamera, make_scene, write_clip


@pytest.fixture
def idle_broker(tmp_path):
    """A Mosquitto broker that has not been started."""
    with closing(Broker(tmp_path / "broker")) as broker:
        yield broker


@pytest.fixture
def broker(idle_broker):
    return idle_broker.start()


@pytest.fixture
def camera(tmp_path):
    return FakeCamera(tmp_path / "camera")


@pytest.fixture
def start_daemon(tmp_path):
    """A function that starts a `DaemonProcess` with its arguments. All share one state directory."""
    with ExitStack() as stack:

        def start_process(*settings, **options):
            daemon = DaemonProcess(tmp_path / "daemon", *settings, **options)
            return stack.enter_context(closing(daemon)).start()

        yield start_process


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """The path of a 320x240 video: a happy face for 2 s, then an empty scene for 3 s."""
    frame_size = {"width": 320, "height": 240}
    path = tmp_path_factory.mktemp("clip") / "smile.avi"
    return write_clip(path, (make_scene("happy", **frame_size), 2), (make_scene(**frame_size), 3))


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """A browser page that fails its test on a script error, a CSP violation or a non-loopback request."""
    page, errors = browser.new_page(), []
    page.set_default_timeout(60_000)
    page.on("pageerror", errors.append)
    page.on("console", lambda message: "Security Policy" in message.text and errors.append(message.text))
    page.on("request", lambda request: "127.0.0.1:" in request.url or errors.append(request.url))
    yield page
    page.close()
    assert not errors


@pytest.fixture
def state_directory(tmp_path, monkeypatch):
    """The state directory for a service in this process. It does not exist yet."""
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path / "state"))
    return tmp_path / "state"
