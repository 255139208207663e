"""Settings of the web UI and the HTTP API: `[web]`."""

from ipaddress import ip_address
from typing import Annotated

from msgspec import Meta, Struct

from emosense.common.errors import UsageError

Origin = Annotated[
    str,
    Meta(
        pattern=r"^(?i:https?)://(\[[0-9A-Fa-f:]+\]|[A-Za-z0-9_.-]+)(:[0-9]{1,5})?/?\Z",
        description='an origin with no path, such as "http://kiosk.local:8000"',
    ),
]


class WebSettings(Struct, frozen=True, forbid_unknown_fields=True):
    host: Annotated[str, Meta(min_length=1)] = "127.0.0.1"  # "0.0.0.0" listens on every interface
    port: Annotated[int, Meta(ge=0, le=65535)] = 8080  # 0: an ephemeral port, which is logged
    user: Annotated[str, Meta(pattern="^[^:]+$")] = "emosense"
    password: str = ""
    names: tuple[str, ...] = ()  # allowed Host headers, besides the hostname and IP addresses
    preview: bool = False  # whether the web UI may show the camera image
    origins: tuple[Origin, ...] = ()  # CORS origins that may read the state, the events and the frames

    def __post_init__(self) -> None:
        if not self.password and not self.is_loopback:
            raise UsageError(
                f"web.host = {self.host!r} is reachable from other machines, so it needs a web.password; "
                "set one, or use 127.0.0.1",
                setting_keys=["web.host", "web.password"],
            )

    @property
    def is_loopback(self) -> bool:
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"
