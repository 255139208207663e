"""Runs Home Assistant with its MQTT integration and the recipes: hass.py DIRECTORY BROKER_PORT RECIPE...

It prints each state change and service call as JSON. Each line on stdin is a service call to make.
"""

import asyncio
import json
import logging
import sys

from homeassistant import bootstrap, config_entries, core, loader
from homeassistant.setup import async_setup_component
from homeassistant.util.yaml import load_yaml


def print_record(**record):
    print(json.dumps(record, default=str), flush=True)


@core.callback
def handle_state_change(event):
    state = event.data["new_state"]
    print_record(
        entity=event.data["entity_id"],
        state=state and state.state,
        attributes=state and dict(state.attributes),
    )


@core.callback
def handle_service_call(call):
    print_record(service=f"{call.domain}.{call.service}", data=dict(call.data))


async def main(config_directory, port, *recipes):
    hass = core.HomeAssistant(config_directory)
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    hass.config.components.update({"http", "file_upload"})  # marks the web server as loaded
    hass.bus.async_listen("state_changed", handle_state_change)
    await async_setup_component(hass, "homeassistant", {})
    assert await async_setup_component(
        hass, "automation", {"automation": [load_yaml(path) for path in recipes]}
    )
    await hass.async_start()
    hass.services.async_register("light", "turn_on", handle_service_call)
    hass.services.async_register("persistent_notification", "create", handle_service_call)
    if hass.config_entries.async_entries("mqtt"):
        await async_setup_component(hass, "mqtt", {})
    else:
        flow = hass.config_entries.flow
        form = await flow.async_init("mqtt", context={"source": "user"})
        other_settings = {"set_client_cert": False, "set_ca_cert": "off", "transport": "tcp"}
        await flow.async_configure(
            form["flow_id"], {"broker": "127.0.0.1", "port": int(port), "other_settings": other_settings}
        )
    while line := await asyncio.to_thread(sys.stdin.readline):
        domain, service, entity, *arguments = line.split()
        await hass.services.async_call(
            domain, service, {"entity_id": entity} | dict(argument.split("=") for argument in arguments)
        )
    await hass.async_stop()


logging.basicConfig(level=logging.WARNING)
asyncio.run(main(*sys.argv[1:]))
