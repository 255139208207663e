"""Settings of the outputs: `[mqtt]`, `[home_assistant]` and `[[actions]]`."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from emosense.appliance.config.form_metadata import make_form_metadata
from emosense.appliance.config.rules import ANY_FACE, RULE_NAME_DESCRIPTION, RULE_NAME_PATTERN, Rule
from emosense.common.errors import UsageError

Host = Annotated[
    str,
    Meta(
        pattern=r"^([\w-]{1,63}(\.[\w-]{1,63})*\.?|[0-9A-Fa-f.]*:[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*(%\w+)?)?\Z",
        description='a host name or address with no scheme or port, or "" for none',
    ),
]
Topic = Annotated[
    str,
    Meta(
        pattern=r"^(?!\$)[^/+#\x00-\x1f\x7f-\x9f]+(/[^/+#\x00-\x1f\x7f-\x9f]+)*\Z",
        max_length=200,
        description="an MQTT topic of at most 200 characters, with no + or #, and no / at either end",
    ),
]
WebhookUrl = Annotated[
    str,
    Meta(pattern=r"^(https?://[^\s/]\S*)?\Z", description="a URL that starts with http:// or https://"),
]
Headers = dict[
    Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]+\Z", description="a header name")],
    Annotated[str, Meta(pattern=r"^[ -~]*\Z", description="one line of ASCII text")],
]
OptionalRuleName = Annotated[
    str, Meta(pattern=rf"^({RULE_NAME_PATTERN})?\Z", description=RULE_NAME_DESCRIPTION)
]
BodyTemplate = Annotated[dict[str, Any] | str, Meta(description="a table, or JSON text in quotes")]


class MqttSettings(Struct, frozen=True, forbid_unknown_fields=True):
    host: Annotated[Host, make_form_metadata("Host", "Empty for no MQTT.")] = "localhost"
    port: Annotated[int, Meta(ge=1, le=65535), make_form_metadata("Port")] = 1883
    user: Annotated[str, make_form_metadata("User")] = ""  # a template: see `Settings.mqtt_username`
    password: Annotated[
        str, make_form_metadata("Password", "Sent only to the host, port and TLS that it is saved with.")
    ] = ""
    prefix: Annotated[Topic, make_form_metadata("Topic prefix")] = "emosense"
    tls: Annotated[bool, make_form_metadata("TLS")] = False  # setting any of the three paths below implies it
    ca: str = ""  # "": the system's certificate authorities
    certificate: str = ""
    key: str = ""  # "": the certificate file contains the key

    def __post_init__(self) -> None:
        if self.key and not self.certificate:
            raise UsageError(
                "mqtt.key requires mqtt.certificate", setting_keys=["mqtt.key", "mqtt.certificate"]
            )
        if self.password and not self.user:
            raise UsageError("mqtt.password requires mqtt.user", setting_keys=["mqtt.password", "mqtt.user"])

    @property
    def uses_tls(self) -> bool:
        return bool(self.tls or self.ca or self.certificate)


class HomeAssistantSettings(Struct, frozen=True, forbid_unknown_fields=True):
    discovery: Annotated[bool, make_form_metadata("Announce this sensor")] = True
    prefix: Annotated[Topic, make_form_metadata("Discovery prefix")] = "homeassistant"


class Action(Rule, frozen=True, forbid_unknown_fields=True):
    """The outputs of a rule: of its own conditions, or of the named rule that `rule` refers to."""

    name: OptionalRuleName = ""  # gives the conditions a topic, and lets other actions refer to them
    rule: OptionalRuleName = ""
    command: tuple[str, ...] = ()
    webhook: WebhookUrl = ""
    body: BodyTemplate = ""  # "": the payload itself
    release_command: tuple[str, ...] = ()
    release_webhook: WebhookUrl = ""
    release_body: BodyTemplate = ""  # "": `body`
    headers: Headers = msgspec.field(default_factory=dict)
    timeout: Annotated[float, Meta(gt=0, le=86_400)] = 10

    @property
    def has_release(self) -> bool:
        return bool(self.release_command or self.release_webhook)

    @property
    def can_repeat_press(self) -> bool:
        return not self.has_release

    @property
    def conditions(self) -> Rule:
        """A copy without the outputs, which may be secret. It is invalid if `rule` is set."""
        return Rule(**{key: getattr(self, key) for key in Rule.__struct_fields__})

    def parse_body(self, *, is_release: bool) -> Any:
        """Return the template of a webhook's body as JSON values, or None if there is no template."""
        template = self.release_body if is_release and self.release_body != "" else self.body
        if template == "":
            return None
        return msgspec.json.decode(template if isinstance(template, str) else msgspec.json.encode(template))

    def _validate_fields(self) -> None:
        subject = f"the action on {self.rule or self.subject!r}"
        if self.rule:
            self._validate_reference(subject)
        else:
            super()._validate_fields()
        has_output = self.command or self.webhook or self.has_release or self.name
        if (self.command and self.webhook) or not has_output:
            raise UsageError(f"{subject} requires either a command or a webhook, or only a name")
        if self.release_command and self.release_webhook:
            raise UsageError(f"{subject} may have a release_command or a release_webhook, but not both")
        for key in "body", "release_body":
            try:
                self.parse_body(is_release=key == "release_body")
            except msgspec.DecodeError as error:
                advice = 'put each placeholder in quotes, as in "{confidence}"'
                raise UsageError(f"the {key} of {subject} is invalid ({error}); {advice}") from None

    def _validate_reference(self, subject: str) -> None:
        """`hold` and `cooldown` are not conditions, so they cause only an unused setting warning."""
        defaults = msgspec.structs.asdict(Rule(ANY_FACE)) | {"expression": "", "name": ""}
        for key, default in defaults.items():
            if key not in ("hold", "cooldown") and getattr(self, key) != default:
                raise UsageError(f"{subject} takes its conditions from that rule, so it may not set `{key}`")
