"""A broker password, together with the only endpoint that may receive it.

| Set in | Its endpoint |
|---|---|
| The web UI | The one in effect when it was saved, which is stored with it |
| The environment or `--set` | The one that the layers select without runtime overrides |
| A file | The same, except that a host in the files is not replaced by the environment's |

A camera's login and a webhook's need none of this: each is a part of its URL.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import msgspec

from emosense.appliance.config.flatten import Table
from emosense.appliance.config.outputs import MqttSettings

BROKER_PASSWORD_KEY = "mqtt.password"
BROKER_ENDPOINT_KEYS = ("mqtt.host", "mqtt.port", "mqtt.tls")


class BrokerEndpoint(msgspec.Struct, frozen=True):
    host: str  # in lower case; "" while MQTT is off
    port: int
    tls: bool

    @classmethod
    def from_values(cls, values: Table) -> Self:
        """Return the endpoint that the flat `values` select. Each value must be valid by itself."""
        names = ("host", "port", "tls", "ca", "certificate")
        section = {name: values[f"mqtt.{name}"] for name in names if f"mqtt.{name}" in values}
        mqtt = msgspec.convert(section, MqttSettings, strict=False)
        return cls(mqtt.host.lower(), mqtt.port, mqtt.uses_tls)

    def __str__(self) -> str:
        return f"{self.host}:{self.port}{' with TLS' if self.tls else ''}" if self.host else "no broker"


class BrokerCredential(NamedTuple):
    password: str  # "" clears the password of a lower layer
    endpoint: BrokerEndpoint
    origin: str


def select_credential(
    credentials: Sequence[BrokerCredential], endpoint: BrokerEndpoint
) -> BrokerCredential | None:
    """Return the last of `credentials`, which are in ascending priority, that was set for `endpoint`."""
    return next((each for each in reversed(credentials) if each.endpoint == endpoint), None)


def describe_withheld_password(
    credentials: Sequence[BrokerCredential], endpoint: BrokerEndpoint
) -> str | None:
    """Return a warning if `endpoint` has no credential, but a password is stored for another endpoint."""
    stored = [credential for credential in credentials if credential.password]
    if not stored or not endpoint.host or select_credential(credentials, endpoint):
        return None
    return (
        f"mqtt.password from {stored[-1].origin} was set for {stored[-1].endpoint}, so it is not sent to "
        f"{endpoint}; if that broker needs one, enter it on the page, or set it beside mqtt.host in the files"
    )
