"""A real Mosquitto on loopback, and a subscriber that records the messages it receives."""

import getpass
import json
import os
import shutil
import subprocess
import threading

from paho.mqtt.client import CallbackAPIVersion, Client

from tests.support.polling import find_free_port, is_listening, wait_until

TIMEOUT_SECONDS = 60


class Broker:
    def __init__(self, directory):
        self.directory = directory
        directory.mkdir(parents=True, exist_ok=True)
        self.port = find_free_port()
        self.process = None
        self._subscribers = []

    def start(self, *config_lines, users=None):
        """Start Mosquitto with extra `config_lines`. `users` (passwords by name) makes a login required."""
        auth_line = "allow_anonymous true"
        if users:
            password_path = self.directory / "passwords"
            password_path.write_text("".join(f"{name}:{password}\n" for name, password in users.items()))
            subprocess.run(["mosquitto_passwd", "-U", password_path], check=True, capture_output=True)
            auth_line = f"password_file {password_path}"
        lines = [
            f"user {getpass.getuser()}",
            "persistence true",
            f"persistence_location {self.directory}/",
            f"listener {self.port} 127.0.0.1",
            auth_line,
            *config_lines,
        ]
        config_path, log_path = self.directory / "mosquitto.conf", self.directory / "log"
        config_path.write_text("".join(f"{line}\n" for line in lines))
        executable = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        with log_path.open("a") as log:
            self.process = subprocess.Popen([executable, "-c", config_path], stderr=log)
        wait_until(lambda: is_listening(self.port), describe=log_path.read_text)
        return self

    def stop(self, clear_persistence=False):
        """Retained messages and persistent sessions survive a restart unless `clear_persistence` is true."""
        self.process.terminate()
        self.process.wait()
        if clear_persistence:
            (self.directory / "mosquitto.db").unlink(missing_ok=True)

    def subscribe(self, *topics, **options):
        """Return a Subscriber to `topics`, or by default to every topic."""
        self._subscribers.append(Subscriber(self.port, topics or ["#"], **options))
        return self._subscribers[-1]

    def close(self):
        for subscriber in self._subscribers:
            subscriber.client.disconnect()
        if self.process:
            self.process.kill()
            self.process.wait()


class Subscriber:
    """Uses a persistent session, so it loses no message when the broker restarts.

    `login` is (user, password), and `tls` holds the keyword arguments of paho's `tls_set`.
    """

    def __init__(self, port, topics, login=None, tls=None):
        self.messages = []
        subscribed = threading.Event()
        self.client = client = Client(CallbackAPIVersion.VERSION2, os.urandom(6).hex(), clean_session=False)
        if login:
            client.username_pw_set(*login)
        if tls:
            client.tls_set(**tls)
        client.reconnect_delay_set(0.1, 0.1)
        client.on_connect = lambda *_: client.subscribe([(topic, 1) for topic in topics])
        client.on_subscribe = lambda *_: subscribed.set()
        client.on_message = lambda _client, _data, message: self.messages.append(message)
        client.connect("127.0.0.1", port)
        client.loop_start()
        assert subscribed.wait(TIMEOUT_SECONDS)

    def get_payloads(self, topic_suffix):
        """Return the payloads of topics that end in `topic_suffix`, with JSON objects decoded to dicts."""
        payloads = [message.payload for message in self.messages if message.topic.endswith(topic_suffix)]
        return [json.loads(payload) if payload[:1] == b"{" else payload.decode() for payload in payloads]

    def get_last_payload(self, topic_suffix):
        return (self.get_payloads(topic_suffix) or [None])[-1]

    def wait_for_payload(self, topic_suffix, **expected_fields):
        """Return the last payload once it contains `expected_fields`."""

        def get_matching_payload():
            payload = self.get_last_payload(topic_suffix)
            is_match = payload and all(payload.get(key) == value for key, value in expected_fields.items())
            return is_match and payload

        return wait_until(
            get_matching_payload,
            describe=lambda: (
                f"expected {expected_fields} in the last of {self.get_payloads(topic_suffix)[-5:]}"
            ),
        )

    def publish(self, topic, payload, retain=False):
        self.client.publish(topic, payload, 1, retain).wait_for_publish(TIMEOUT_SECONDS)
