import re
import shutil
import subprocess
from pathlib import Path

import pytest

from emosense.appliance.config.loader import load_config
from emosense.common.errors import UsageError
from tests.support.polling import wait_until

FLEET_DIRECTORY = Path(__file__).parents[2] / "deploy/fleet"


def run_promtool(*arguments, **options):
    result = subprocess.run(["promtool", *arguments], capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr


def test_prometheus_config_is_valid_and_every_alert_has_a_test(tmp_path):
    directory = shutil.copytree(FLEET_DIRECTORY, tmp_path / "fleet")
    (directory / "web-password").write_text("secret")
    run_promtool("check", "config", "prometheus.yml", cwd=directory)
    run_promtool("test", "rules", "alerts.test.yml", cwd=directory)
    alerts = re.findall(r"alert: (\w+)", (FLEET_DIRECTORY / "alerts.yml").read_text())
    assert set(alerts) == set(
        re.findall(r"alertname: (\w+)", (FLEET_DIRECTORY / "alerts.test.yml").read_text())
    )


def test_fleet_config_has_no_default_password():
    with pytest.raises(UsageError, match=r"web\.password"):
        load_config(FLEET_DIRECTORY / "emosense.toml")
    assert (
        load_config(FLEET_DIRECTORY / "emosense.toml", ["web.password=secret"]).settings.mqtt.user == "{id}"
    )


def test_acl_limits_each_sensor_to_its_own_topics(idle_broker, start_daemon):
    users = dict.fromkeys(["test", "other", "reader", "homeassistant"], "secret")
    lines = (
        (FLEET_DIRECTORY / "mosquitto.conf")
        .read_text()
        .replace("/etc/mosquitto", str(FLEET_DIRECTORY))
        .splitlines()
    )
    overridden_options = ("listener", "password_file")  # the fixture sets these
    broker = idle_broker.start(
        *(line for line in lines if not line.startswith(overridden_options)), users=users
    )
    other_sensor, reader, home_assistant = (
        broker.subscribe(login=(user, "secret")) for user in list(users)[1:]
    )
    previous_run = broker.subscribe(login=("test", "secret"))
    previous_run.publish("emosense/test/rule/deleted", "ON", retain=True)
    daemon = start_daemon({"mqtt.user": "{id}", "mqtt.password": "secret"}, broker=broker)
    reader.wait_for_payload("emosense/test/event", device="test")
    wait_until(lambda: home_assistant.get_payloads("homeassistant/device/test/config"))
    wait_until(lambda: reader.get_payloads("/rule/deleted") == ["ON", ""])

    for topic in ("emosense/test/event", "emosense/test/pause/set", "homeassistant/device/test/config"):
        other_sensor.publish(topic, "forged")
        reader.publish(topic, "forged")
    home_assistant.publish("emosense/test/pause/set", "ON")
    home_assistant.wait_for_payload("emosense/test/state", status="paused")
    assert "forged" not in home_assistant.get_payloads("")
    assert other_sensor.messages == []

    daemon.wait_for_state(status="paused")
    metrics = daemon.get("/metrics")
    run_promtool("check", "metrics", input=metrics)
    alert_metrics = set(
        re.findall(r"\b(?:emosense|process)_\w+", (FLEET_DIRECTORY / "alerts.yml").read_text())
    )
    assert alert_metrics - set(re.findall(r"^\w+", metrics, re.MULTILINE)) <= {"emosense_temperature_celsius"}
