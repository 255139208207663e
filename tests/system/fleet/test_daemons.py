"""Twenty daemons from one settings file, with the broker ACL and scrape configuration of deploy/fleet."""

import json
import shutil
import subprocess
import time
from contextlib import ExitStack, closing
from datetime import datetime
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pytest

from tests.support.daemon import OPENER, DaemonProcess
from tests.support.polling import find_free_port, wait_until

FLEET_DIRECTORY = Path(__file__).parents[3] / "deploy/fleet"
DEVICE_IDS = [f"sensor-{index:02}" for index in range(20)]
EVENTS_PER_DAEMON = 50
PASSWORD = "fleet-test"


class SessionLeaderDaemon(DaemonProcess):
    """Runs in its own session, as under systemd, because Linux's autogroup scheduling is per session."""

    def build_command(self, subcommand):
        return ["setsid", *super().build_command(subcommand)]


class Prometheus:
    def __init__(self, directory, ports):
        shutil.copytree(FLEET_DIRECTORY, directory)
        (directory / "web-password").write_text(PASSWORD)
        (directory / "sensors.yml").write_text(
            json.dumps([{"targets": [f"127.0.0.1:{port}" for port in ports]}])
        )
        self._address = f"127.0.0.1:{find_free_port()}"
        with (directory / "log").open("w") as log:
            options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
            command = ["prometheus", *options, f"--web.listen-address={self._address}"]
            self._process = subprocess.Popen(command, cwd=directory, stderr=log)

    def query_value(self, expression):
        """Return the first value of the PromQL `expression`, or None if it has none or the request fails."""
        try:
            with OPENER.open(
                f"http://{self._address}/api/v1/query?{urlencode({'query': expression})}"
            ) as response:
                result = json.load(response)["data"]["result"]
        except OSError:
            return None
        return float(result[0]["value"][1]) if result else None

    def close(self):
        self._process.kill()
        self._process.wait()


@pytest.mark.timeout(900)
def test_twenty_daemons_lose_no_event(tmp_path, idle_broker):
    users = dict.fromkeys([*DEVICE_IDS, "homeassistant"], PASSWORD)
    broker = idle_broker.start(f"acl_file {FLEET_DIRECTORY / 'emosense.acl'}", users=users)
    subscriber, received_events = broker.subscribe("emosense/+/event", login=("homeassistant", PASSWORD)), []
    subscriber.client.on_message = lambda _client, _userdata, message: received_events.append(
        (time.time(), json.loads(message.payload))
    )

    config_path = tmp_path / "emosense.toml"
    text = (
        (FLEET_DIRECTORY / "emosense.toml").read_text().replace('password = ""', f'password = "{PASSWORD}"')
    )
    text = text.replace('"broker.lan"', f'"127.0.0.1"\nport = {broker.port}').replace("0.0.0.0", "127.0.0.1")
    config_path.write_text(text + '\n[camera]\nsource = "demo"\n')

    def get_sequence_numbers(device_id):
        return [event["seq"] for _, event in received_events if event["device"] == device_id]

    with ExitStack() as stack:
        ports = []
        for device_id in DEVICE_IDS:
            daemon = stack.enter_context(closing(SessionLeaderDaemon(tmp_path / device_id)))
            ports.append(daemon.settings["web.port"])
            # On real boards the id comes from the serial number, and all have the same port.
            daemon.config_path, daemon.settings = config_path, {"device.id": device_id, "web.port": ports[-1]}
            daemon.start().wait_until(lambda device_id=device_id: get_sequence_numbers(device_id))
        prometheus = stack.enter_context(closing(Prometheus(tmp_path / "prometheus", ports)))
        wait_until(lambda: prometheus.query_value("sum(up)") == len(DEVICE_IDS), 120)

        started_at, first_index = time.monotonic(), len(received_events)
        while len(received_events) - first_index < EVENTS_PER_DAEMON * len(DEVICE_IDS):
            assert time.monotonic() - started_at < 600
            time.sleep(1)
        duration_seconds, steady_events = time.monotonic() - started_at, received_events[first_index:]
        fps = prometheus.query_value("min(rate(emosense_frames_total[1m]))")

        for device_id in DEVICE_IDS:
            subscriber.publish(f"emosense/{device_id}/pause/set", "ON")
        wait_until(
            lambda: prometheus.query_value('sum(emosense_status{status="paused"})') == len(DEVICE_IDS), 120
        )
        assert prometheus.query_value("sum(emosense_events_total)") == len(received_events)
        assert prometheus.query_value("sum(emosense_events_dropped_total + emosense_events_waiting)") == 0

    for device_id in DEVICE_IDS:
        assert get_sequence_numbers(device_id) == list(range(1, len(get_sequence_numbers(device_id)) + 1))
    latencies = [
        received_at - datetime.fromisoformat(event["time"]).timestamp()
        for received_at, event in steady_events
    ]
    median_ms, p99_ms, max_ms = np.percentile(latencies, [50, 99, 100]) * 1000
    print(f"\n{len(DEVICE_IDS)} daemons, the slowest at {fps:.1f} fps")
    print(f"{len(received_events)} events, none lost or duplicated")
    print(f"event to subscriber, {len(steady_events)} events in {duration_seconds:.0f} s with all running:")
    print(f"median {median_ms:.1f} ms, 99th percentile {p99_ms:.1f} ms, maximum {max_ms:.1f} ms")
