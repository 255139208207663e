"""Authentication, TLS and protocol negotiation with a real Mosquitto."""

import signal
import socket
import threading

import pytest

from emosense.appliance.config import Settings
from emosense.appliance.config.hardware import DeviceSettings
from emosense.appliance.config.outputs import MqttSettings
from emosense.appliance.outputs.mqtt import connection
from emosense.common.errors import BrokerError, LoginRejectedError, UsageError
from tests.support.certificates import create_certificate


@pytest.fixture(autouse=True)
def long_response_timeout(monkeypatch):
    """On a loaded machine, the broker may take longer to respond than the default timeout."""
    monkeypatch.setattr(connection, "RESPONSE_TIMEOUT_SECONDS", 60)


def log_in(port, **mqtt_options):
    mqtt = MqttSettings("127.0.0.1", port, **mqtt_options)
    connection.check_login(Settings(DeviceSettings("hall"), mqtt=mqtt))


def test_user_placeholder_expands_to_device_id_and_wrong_password_is_rejected(idle_broker):
    broker = idle_broker.start(users={"hall": "pä ss"})
    log_in(broker.port, user="{id}", password="pä ss")
    with pytest.raises(LoginRejectedError, match="refused the login"):
        log_in(broker.port, user="{id}", password="wrong")


def test_tls_with_custom_ca_and_client_certificate(idle_broker, start_daemon, tmp_path):
    ca, _ = create_certificate(tmp_path, "ca")
    signing_options = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1"]
    server_certificate, server_key = create_certificate(tmp_path, "server", *signing_options)
    client_certificate, client_key = create_certificate(tmp_path, "client", *signing_options)
    broker = idle_broker.start(
        f"cafile {ca}", f"certfile {server_certificate}", f"keyfile {server_key}", "require_certificate true"
    )
    with pytest.raises(BrokerError, match=r"TLS with the broker .* failed: .*certificate"):
        log_in(broker.port, tls=True)
    for incomplete_options in ({}, {"ca": ca}):
        with pytest.raises(BrokerError, match="closed the connection before the login"):
            log_in(broker.port, **incomplete_options)
    with pytest.raises(UsageError, match="expected matching PEM files"):
        log_in(broker.port, certificate=client_certificate, key=server_key)

    subscriber = broker.subscribe(tls={"ca_certs": ca, "certfile": client_certificate, "keyfile": client_key})
    tls_settings = {"mqtt.ca": ca, "mqtt.certificate": client_certificate, "mqtt.key": client_key}
    start_daemon(
        tls_settings | {"mqtt.prefix": "house/hall", "home_assistant.discovery": False}, broker=broker
    )
    subscriber.wait_for_payload("house/hall/test/event")
    assert all(message.topic.startswith("house/hall/test/") for message in subscriber.messages)


def test_falls_back_to_mqtt_3_1_1_when_mqtt_5_is_rejected():
    protocol_levels = []

    def serve_mqtt_3_1_1(server):
        for _ in range(2):
            with server.accept()[0] as client_socket:
                protocol_levels.append(level := client_socket.recv(999).partition(b"MQTT")[2][0])
                return_code = 0 if level == 4 else 1  # 1: unacceptable protocol version
                client_socket.sendall(bytes([0x20, 2, 0, return_code]))  # CONNACK
                client_socket.recv(999)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve_mqtt_3_1_1, args=[server], daemon=True).start()
        log_in(server.getsockname()[1])
    assert protocol_levels == [5, 4]


def test_events_rejected_by_acl_raise_fault_and_stay_queued(idle_broker, start_daemon, tmp_path):
    acl_path = tmp_path / "acl"
    acl_path.write_text("topic readwrite emosense/test/state\n")
    subscriber = idle_broker.start(f"acl_file {acl_path}").subscribe()
    daemon = start_daemon(broker=idle_broker)
    daemon.wait_until(lambda: "emosense/test/event (Not authorized)" in daemon.wait_for_fault("broker"))
    acl_path.write_text("topic readwrite #\n")
    idle_broker.process.send_signal(signal.SIGHUP)
    subscriber.wait_for_payload("/event")
    assert subscriber.get_payloads("/event")[0]["seq"] == 1
    daemon.wait_until(lambda: "broker" not in daemon.get_state()["faults"])


def test_packet_above_the_broker_limit_is_named_and_events_still_arrive(idle_broker, start_daemon):
    subscriber = idle_broker.start("max_packet_size 8192").subscribe()
    daemon = start_daemon(broker=idle_broker)
    assert (
        "up to 8,192 bytes, which is too few for homeassistant/device/test/config"
        in daemon.wait_for_fault("broker")
    )
    assert "max_packet_size" in daemon.get_state()["health"]["broker"]["remedy"]
    subscriber.wait_for_payload("/event")
    assert subscriber.get_payloads("/availability") == ["online"]


def test_default_birth_topic_republishes_discovery_under_custom_prefix(broker, start_daemon):
    config_topic = "custom/device/test/config"
    subscriber = broker.subscribe()
    daemon = start_daemon({"home_assistant.prefix": "custom"}, broker=broker)
    daemon.wait_until(lambda: subscriber.get_last_payload("/availability") == "online")
    subscriber.publish("homeassistant/status", "online")
    daemon.wait_until(lambda: len(subscriber.get_payloads(config_topic)) == 2)
