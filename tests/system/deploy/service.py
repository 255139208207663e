"""Helpers for the installed service, in the container that container.sh boots."""

import json
from pathlib import Path

from shell import run_shell

PYTHON = "/usr/lib/emosense/bin/python"
CONFIG_PATH = Path("/etc/emosense/emosense.toml")
PACKAGE = "/src/dist/emosense_$(sed -n 's/^version = //p' /src/setup.cfg)_$(dpkg --print-architecture).deb"


def install_package(package=PACKAGE):
    run_shell(f"systemctl start mosquitto; DEBIAN_FRONTEND=noninteractive apt-get install -y {package}")


def get_unit_property(name):
    return run_shell(f"systemctl show --value -p {name} emosense")


def get_state():
    return json.loads(run_shell("curl -fsS localhost:8080/api/state"))


def receive_message(topic):
    return json.loads(run_shell(f"mosquitto_sub -t 'emosense/+/{topic}' -C 1 -W 120"))


def restart_service(config_text):
    CONFIG_PATH.write_text(config_text)
    run_shell("systemctl restart emosense")
