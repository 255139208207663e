"""The container, built and run by podman as the Compose files in deploy/container describe it."""

import json
import os
import re
import shlex
import subprocess
import urllib.request
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
import yaml

from tests.support.daemon import OPENER
from tests.support.polling import find_free_port, wait_until
from tests.support.rtsp import RtspServer

ROOT = Path(__file__).parents[3]
SERVICES = yaml.safe_load((ROOT / "deploy/container/compose.yaml").read_text())["services"]
PODMAN = shlex.split(os.environ.get("PODMAN", "podman"))
ULIMIT_OPTIONS = ["--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024"]


def run_podman(*arguments, check=True):
    """Return stdout after asserting success, or the exit status if `check` is false."""
    result = subprocess.run([*PODMAN, *map(str, arguments)], capture_output=True, text=True)
    assert not (check and result.returncode), result.stdout + result.stderr
    return result.stdout.strip() if check else result.returncode


def fetch_state(port):
    headers = {"Authorization": "Basic ZW1vc2Vuc2U6Y2hvc2Vu"}  # emosense:chosen
    request = urllib.request.Request(f"http://127.0.0.1:{port}/api/state", headers=headers)
    return json.load(OPENER.open(request))


@pytest.fixture
def container_name():
    yield (container_name := f"emosense-test-{os.urandom(4).hex()}")
    subprocess.run([*PODMAN, "logs", container_name])
    run_podman("rm", "--force", container_name, check=False)
    run_podman("volume", "rm", "--force", container_name, check=False)


@pytest.mark.timeout(600)
def test_container_publishes_events_from_stream_and_persists_state(
    start_rtsp_server, idle_broker, container_name
):
    server, service, port = start_rtsp_server(), SERVICES["emosense"], find_free_port()
    subscriber = idle_broker.start(users={"emosense": "chosen"}).subscribe(login=("emosense", "chosen"))
    substitutions = {"${CAMERA": server.get_url(), "${PASSWORD": "chosen", "${TZ": "UTC"}
    variables = {
        key: next((text for prefix, text in substitutions.items() if value.startswith(prefix)), value)
        for key, value in service["environment"].items()
    }
    variables |= {"EMOSENSE_WEB__HOST": "127.0.0.1", "EMOSENSE_WEB__PORT": port}
    variables |= {"EMOSENSE_MQTT__HOST": "127.0.0.1", "EMOSENSE_MQTT__PORT": idle_broker.port}
    options = [
        f"--name={container_name}",
        f"--volume={container_name}:/var/lib/emosense",
        "--network=host",
        *ULIMIT_OPTIONS,
    ]
    options += [f"--env={key}={value}" for key, value in variables.items()]
    options += ["--read-only", f"--tmpfs={service['tmpfs'][0]}", f"--cap-drop={service['cap_drop'][0]}"]
    options += [f"--security-opt={service['security_opt'][0]}"]

    def start_container():
        run_podman("run", "--detach", "--pull=never", *options, service["image"])

    def is_healthy():
        return run_podman("healthcheck", "run", container_name, check=False) == 0

    start_container()
    print(subscriber.wait_for_payload("emosense/emosense/event", emotion="happy"))
    assert run_podman("exec", container_name, "id", "-u") == "10001"
    wait_until(is_healthy)
    server.close()
    wait_until(lambda: not is_healthy())
    run_podman("exec", container_name, "emosense", "pause")
    run_podman("stop", container_name)
    assert run_podman("inspect", "--format={{.State.ExitCode}}", container_name) == "0"
    run_podman("rm", container_name)
    wait_until(lambda: subscriber.get_last_payload("/availability") == "offline")

    start_container()
    wait_until(is_healthy)
    state = fetch_state(port)
    assert (state["status"], state["device"]) == ("paused", "emosense")


def load_camera_services(variables):
    """Return the services of compose.cameras.yaml, with `variables` interpolated as Compose does it."""

    def interpolate_variable(match):
        name, operator, default = match.groups()
        if name is None:
            return "$"
        return variables[name] if operator == "?" else variables.get(name, default)

    text = (ROOT / "deploy/container/compose.cameras.yaml").read_text()
    return yaml.safe_load(re.sub(r"\$\$|\$\{(\w+):([-?])([^}]*)}", interpolate_variable, text))["services"]


@pytest.mark.timeout(900)
def test_four_cameras_are_four_devices_and_fail_independently(
    broker, expression_clip, container_name, tmp_path
):
    subscriber, names = broker.subscribe(), ["door", "kitchen", "office", "shop"]
    with ExitStack() as stack:
        servers = {
            name: stack.enter_context(closing(RtspServer(tmp_path / name, expression_clip))).start()
            for name in names
        }
        urls = {name.upper(): server.get_url() for name, server in servers.items()}
        services = load_camera_services(urls | {"BROKER": "127.0.0.1", "PASSWORD": "chosen"})
        assert list(services) == names
        for name, service in services.items():
            variables = service["environment"] | {"EMOSENSE_MQTT__PORT": broker.port}
            variables |= {"EMOSENSE_WEB__HOST": "127.0.0.1"}
            stack.callback(run_podman, "rm", "--force", f"{container_name}-{name}", check=False)
            run_podman(
                *("run", "--detach", "--pull=never", f"--name={container_name}-{name}", *ULIMIT_OPTIONS),
                *(f"--env={key}={value}" for key, value in variables.items()),
                f"--volume={service['volumes'][0].replace('state', container_name)}",
                f"--network={service['network_mode']}",
                *("--read-only", f"--tmpfs={service['tmpfs'][0]}", f"--cap-drop={service['cap_drop'][0]}"),
                f"--security-opt={service['security_opt'][0]}",
                f"--entrypoint={json.dumps(service['entrypoint'])}",
                f"--health-cmd={service['healthcheck']['test'][1]}",
                "localhost/emosense",
            )

        def wait_for_new_smiles(camera_names):
            def count_smiles(name):
                events = subscriber.get_payloads(f"emosense/{name}/event")
                return sum(event["device"] == name and event["emotion"] == "happy" for event in events)

            counts = {name: count_smiles(name) for name in camera_names}
            wait_until(lambda: all(count_smiles(name) > count for name, count in counts.items()), 240)

        def list_healthy_cameras():
            return [
                name
                for name in names
                if run_podman("healthcheck", "run", f"{container_name}-{name}", check=False) == 0
            ]

        wait_for_new_smiles(names)
        listing = run_podman("exec", f"{container_name}-door", "emosense-camera")
        print(listing)
        ports = dict(map(str.split, listing.splitlines()))
        assert {name: fetch_state(port)["device"] for name, port in ports.items()} == {n: n for n in names}
        assert list_healthy_cameras() == names

        servers["door"].close()
        wait_until(lambda: fetch_state(ports["door"])["status"] == "camera_down")
        run_podman("kill", f"{container_name}-shop")
        wait_until(lambda: subscriber.get_last_payload("emosense/shop/availability") == "offline")
        wait_for_new_smiles(["kitchen", "office"])
        assert list_healthy_cameras() == ["kitchen", "office"]
        for name in "kitchen", "office":
            assert "offline" not in subscriber.get_payloads(f"emosense/{name}/availability")

        servers["door"].start()
        run_podman("start", f"{container_name}-shop")
        wait_for_new_smiles(names)
        assert run_podman("exec", f"{container_name}-shop", "emosense-camera") == listing


def test_example_broker_accepts_only_its_password(container_name):
    """Uses Debian's Mosquitto instead of the upstream image, with no network."""
    *shell, script = SERVICES["mosquitto"]["command"]
    options = [
        f"--name={container_name}",
        f"--volume={container_name}:/mosquitto/data",
        "--network=none",
        *ULIMIT_OPTIONS,
    ]
    image = "localhost/emosense-test-broker"
    run_podman("run", "--detach", *options, "--env=PASSWORD=a: $b", image, *shell, script.replace("$$", "$"))
    publish = ["exec", container_name, "mosquitto_pub", "-t", "a", "-n", "-u", "emosense", "-P"]
    wait_until(lambda: run_podman(*publish, "a: $b", check=False) == 0)
    assert run_podman(*publish, "wrong", check=False) != 0
