"""Runs the real daemon in a subprocess. Only the camera and the GPIO pins are fakes."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import urllib.request
from pathlib import Path

from tests.support.polling import find_free_port, wait_until

SUPPORT_DIRECTORY = Path(__file__).parent
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class DaemonProcess:
    """By default its device id is `test`, its source is the demo, and it has no broker.

    `settings` are `--set` values by "section.key"; None removes a default. `text` is the settings file.
    """

    def __init__(
        self, directory, settings=(), *, broker=None, camera=None, pins=False, options=(), env=(), text=None
    ):
        self.state_directory = directory / "state"
        self.state_directory.mkdir(parents=True, exist_ok=True)
        self.config_path = directory / "emosense.toml"
        self.config_path.touch()
        if text is not None:
            self.config_path.write_text(text)
        self._pin_log_path = directory / "pins"
        self._runtime_directory = tempfile.mkdtemp()  # tmp_path can exceed the length limit of a socket path
        self.settings = {
            "device.id": "test",
            "camera.source": "demo",
            "mqtt.host": "",
            "web.port": find_free_port(),
        }
        self.env = os.environ | {
            "STATE_DIRECTORY": str(self.state_directory),
            "RUNTIME_DIRECTORY": self._runtime_directory,
        }
        if broker:
            self.settings |= {"mqtt.host": "127.0.0.1", "mqtt.port": broker.port}
        if camera:
            self.settings["camera.source"] = "picamera"
            self.env |= {
                "PYTHONPATH": os.pathsep.join(
                    map(str, [SUPPORT_DIRECTORY / "fakes", SUPPORT_DIRECTORY.parents[1]])
                ),
                "FAKE_CAMERA_DIRECTORY": str(camera.directory),
            }
        if pins:
            self.env |= {"GPIOZERO_PIN_FACTORY": "mock", "PIN_LOG_PATH": str(self._pin_log_path)}
        self.settings |= dict(settings)
        self.settings = {key: value for key, value in self.settings.items() if value is not None}
        self.env |= dict(env)
        self.options = list(options)
        self.url = f"http://127.0.0.1:{self.settings['web.port']}"
        self.process = None
        self.log = ""

    def start(self):
        """Start the process, without waiting for it to be ready."""
        self.log = ""
        self.process = subprocess.Popen(
            [*self.build_command("run"), *self.options],
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=self.env,
            text=True,
        )
        self._log_reader = threading.Thread(target=self._read_log, args=[self.process.stderr], daemon=True)
        self._log_reader.start()
        return self

    def build_command(self, subcommand):
        values = {
            key: value if isinstance(value, str | Path) else json.dumps(value)
            for key, value in self.settings.items()
        }
        options = [f"--config={self.config_path}", *(f"--set={key}={value}" for key, value in values.items())]
        return [sys.executable, "-P", str(SUPPORT_DIRECTORY / "fault_injection.py"), subcommand, *options]

    def run_cli(self, *arguments):
        """Run `emosense` with `arguments`, in an environment that points to this daemon."""
        command = [sys.executable, "-m", "emosense", *arguments]
        return subprocess.run(command, env=self.env, capture_output=True, text=True, check=False)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log
        self._log_reader.join(10)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        if self.process:
            self.kill()
        shutil.rmtree(self._runtime_directory)

    def get(self, route):
        with OPENER.open(self.url + route, timeout=60) as response:
            return response.read().decode()

    def post(self, route, body, method="POST"):
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self.url + route, json.dumps(body).encode(), headers, method=method)
        with OPENER.open(request, timeout=60) as response:
            return json.load(response)

    def change_settings(self, **sections):
        """PATCH /api/settings, as the web UI does."""
        self.get_state()
        return self.post("/api/settings", sections, "PATCH")

    def get_state(self):
        """Wait for the web server, and return /api/state."""

        def try_get_state():
            assert self.process.poll() is None, self.log
            try:
                return json.loads(self.get("/api/state"))
            except OSError:
                return None

        return self.wait_until(try_get_state)

    def wait_for_state(self, **fields):
        """Return /api/state once it has the values in `fields`."""
        return self.wait_until(lambda: fields.items() <= (state := self.get_state()).items() and state)

    def wait_for_fault(self, component):
        return self.wait_until(lambda: self.get_state()["faults"].get(component))

    def get_frame_count(self):
        self.get_state()
        lines = self.get("/metrics").splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith("emosense_frames_total"))

    def wait_for_frames(self, count):
        """Wait until `count` more frames have been processed."""
        target = self.get_frame_count() + count
        self.wait_until(lambda: self.get_frame_count() >= target)

    def wait_until(self, condition, timeout_seconds=60):
        return wait_until(condition, timeout_seconds, lambda: self.log)

    def inject_fault(self, command):
        """Send one of the commands that fault_injection.py lists."""
        print(command, file=self.process.stdin, flush=True)

    def read_pin_changes(self):
        """Return each (pin, level, monotonic time), oldest first."""
        lines = self._pin_log_path.read_text().splitlines() if self._pin_log_path.exists() else []
        return [tuple(json.loads(line)) for line in lines]

    def get_lit_pins(self):
        levels = {pin: level for pin, level, _ in self.read_pin_changes()}
        return {pin for pin, level in levels.items() if level}

    def _read_log(self, stream):
        with stream:
            for line in stream:
                self.log += line
