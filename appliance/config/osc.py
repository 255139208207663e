"""Settings of the OSC output: `[osc]`."""

from typing import Annotated

from msgspec import Meta, Struct

from emosense.appliance.config.outputs import Host


class OscSettings(Struct, frozen=True, forbid_unknown_fields=True):
    host: Host = ""  # "": off
    port: Annotated[int, Meta(ge=1, le=65535)] = 9000
