"""The rule topics on a real Mosquitto."""

from contextlib import closing
from itertools import groupby

from emosense.appliance.config import Settings
from emosense.appliance.config.outputs import MqttSettings
from emosense.appliance.config.rules import Rule
from emosense.appliance.outputs.mqtt.connection import connect_broker
from emosense.appliance.outputs.mqtt.rule_topics import RuleTopics
from emosense.appliance.service.rules.status import RuleStatus
from tests.support.polling import wait_until


def test_rule_turns_off_at_a_pause_a_fault_a_crash_and_a_stop_and_deletion_leaves_nothing(
    start_daemon, broker, camera
):
    subscriber = broker.subscribe()
    subscriber.publish("emosense/test/rule/deleted_offline", "ON", retain=True)

    def wait_for_rule_state(expected):
        daemon.wait_until(lambda: subscriber.get_last_payload("/rule/present") == expected)

    def get_entity_keys():
        return subscriber.wait_for_payload("/config")["components"].keys()

    camera.show_portraits("happy")
    daemon = start_daemon(broker=broker, camera=camera)
    daemon.get_state()
    daemon.post("/api/rules/present", {"expression": "any", "hold": 0, "cooldown": 0}, "PUT")
    for interrupt, resume in [
        (
            lambda: daemon.post("/api/pause", {"paused": True}),
            lambda: daemon.post("/api/pause", {"paused": False}),
        ),
        (lambda: camera.set_failure_mode("unplugged"), lambda: camera.set_failure_mode("none")),
        (daemon.kill, daemon.start),
        (daemon.stop, daemon.start),
    ]:
        wait_for_rule_state("ON")
        interrupt()
        wait_for_rule_state("OFF")
        resume()
    wait_for_rule_state("ON")
    assert "rule_present" in get_entity_keys()

    daemon.get_state()
    daemon.post("/api/rules/present", {}, "DELETE")
    wait_until(lambda: "rule_present" not in get_entity_keys())
    daemon.kill()
    late_subscriber = broker.subscribe()
    wait_until(lambda: late_subscriber.get_last_payload("/availability") == "offline")
    late_subscriber.publish("barrier", "last")
    wait_until(lambda: late_subscriber.get_payloads("barrier"))
    assert [message.topic for message in late_subscriber.messages if "/rule/" in message.topic] == []
    changes = [payload for payload, _ in groupby(subscriber.get_payloads("/rule/present"))]
    assert changes[-2:] == ["OFF", ""]


def test_press_or_release_between_two_snapshots_is_still_published(broker):
    subscriber, settings = broker.subscribe(), Settings(mqtt=MqttSettings("127.0.0.1", broker.port))
    with (
        closing(connect_broker(settings, "main")) as connection,
        closing(RuleTopics(connection, settings, "base")) as topics,
    ):
        for is_on, press_count in [(False, 0), (False, 1), (True, 2), (True, 2), (True, 3)]:
            status = RuleStatus(Rule(gesture="nod"), True, is_on=is_on, press_count=press_count)
            topics.publish_changes({"nod": status})
        wait_until(lambda: connection.poll_socket(0.01) or len(subscriber.messages) >= 6)
        assert subscriber.get_payloads("base/rule/nod") == ["OFF", "ON"] * 3
