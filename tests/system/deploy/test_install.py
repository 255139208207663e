"""A wheel and a pip install from a git URL each run the demo without the checkout."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from shell import run_shell, wait_until

CHECKOUT = Path(__file__).parents[3]
# Shell commands that print the argument for `pip install`.
SOURCE_COMMANDS = {
    "wheel": f"git clone -q {CHECKOUT} clone; env/bin/pip wheel -q --no-deps ./clone; rm -rf clone; ls *.whl",
    "git": f"echo git+{CHECKOUT.as_uri()}",
}


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("source", SOURCE_COMMANDS)
def test_installed_package_runs_demo(source, tmp_path):
    run_shell(
        f"cd {tmp_path}; {sys.executable} -m venv env; env/bin/pip install -q $({SOURCE_COMMANDS[source]})",
        3000,
    )
    (tmp_path / "models.py").write_text("IS_LOCAL = True")
    assert run_shell(f"cat {tmp_path}/env/lib/*/site-packages/emosense-*/top_level.txt") == "emosense"
    script = (
        "import emosense, models, numpy; print(models.IS_LOCAL, *emosense.rows(numpy.zeros((99, 99), 'u1')))"
    )
    run_shell(f'cd {tmp_path}; env/bin/python -c "{script}"')
    package_directory = next(tmp_path.glob("env/lib/*/site-packages/emosense"))
    assert not (package_directory / "models/pretraining").exists()
    assert not (package_directory / "appliance/experiments/doc_tools").exists()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = ["camera.source=demo", "mqtt.host=", "leds.mode=off", f"web.port={port}"]
    command = [tmp_path / "env/bin/emosense", "run", *(f"--set={setting}" for setting in settings)]
    environment = {"PATH": os.defpath, "STATE_DIRECTORY": str(tmp_path / "state")}
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as daemon:
        try:
            wait_until(
                lambda: json.loads(run_shell(f"curl -fsS 127.0.0.1:{port}/api/state"))["emotion"] == "happy"
            )
            assert "<title>" in run_shell(f"curl -fsS 127.0.0.1:{port}/")
            assert str(CHECKOUT) not in Path(f"/proc/{daemon.pid}/maps").read_text()
        finally:
            daemon.terminate()
    assert daemon.returncode == 0
