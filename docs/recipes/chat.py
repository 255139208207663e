"""A chat over MQTT that ends each line you type with the emoticon of your face.

python chat.py BROKER[:PORT] SENSOR_ID NICKNAME, with any login in MQTT_USER and MQTT_PASSWORD.
"""

import json
import os
import sys
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

CHAT_TOPIC = "chat/lobby"
broker, sensor_id, nickname = sys.argv[1:]
emoticon = ""


def handle_message(_client: Client, _userdata: Any, message: MQTTMessage) -> None:
    global emoticon
    if message.topic == CHAT_TOPIC:
        print("".join(filter(str.isprintable, message.payload.decode(errors="replace"))), flush=True)
    elif not (event := json.loads(message.payload)).get("late"):
        emoticon = event["emoticon"]
        print(f"* you look {event['emotion']}", flush=True)


client = Client(CallbackAPIVersion.VERSION2)
client.username_pw_set(os.environ.get("MQTT_USER"), os.environ.get("MQTT_PASSWORD"))
client.on_connect = lambda *_: client.subscribe([(f"emosense/{sensor_id}/event", 1), (CHAT_TOPIC, 1)])
client.on_subscribe = lambda *_: print(f"* you are in {CHAT_TOPIC}", flush=True)
client.on_message = handle_message
host, _, port = broker.partition(":")
client.connect(host, int(port or 1883))
client.loop_start()
for line in sys.stdin:
    client.publish(CHAT_TOPIC, f"<{nickname}> {line.strip()} {emoticon}".strip(), qos=1).wait_for_publish()
