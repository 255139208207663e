"""HTTP and SSH access to the emulated appliance, from another host on its network."""

import json
import re
import shlex

import emulator
from emulator import TIMEOUT_SECONDS
from shell import run_shell, wait_until


class RemoteClient:
    """Takes the URL and the login only from EMOSENSE.txt. Real multicast DNS resolves the hostname."""

    def __init__(self):
        self.info_text = wait_until(lambda: emulator.read_boot_file("EMOSENSE.txt"), TIMEOUT_SECONDS)
        self.url, self.user, self.password = (
            re.search(rf"^{field}: +(.+)$", self.info_text, re.M)[1] for field in ("Page", "User", "Password")
        )
        self.subscribe_command = re.search(r"^mosquitto_sub .*", self.info_text, re.M)[0]
        self.host = self.url.split("/")[2]

    def get(self, route=""):
        login = shlex.quote(f"{self.user}:{self.password}")
        return wait_until(
            lambda: run_shell(f"curl -fsS -m 120 -u {login} {self.url}{route}"), TIMEOUT_SECONDS
        )

    def get_state(self):
        return json.loads(self.get("api/state"))

    def run_ssh(self, command, user="emosense"):
        options = "-T -i /card/key -o StrictHostKeyChecking=no -o LogLevel=error"
        return run_shell(f"ssh {options} {user}@{self.host} <<<{shlex.quote(command)}", TIMEOUT_SECONDS)
