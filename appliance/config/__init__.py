"""The settings schema, by section. `loader` reads the values from files, the environment and the CLI."""

from pathlib import Path

from msgspec import Struct, field

from emosense.appliance.config.hardware import ButtonSettings, CameraSettings, DeviceSettings, LedSettings
from emosense.appliance.config.osc import OscSettings
from emosense.appliance.config.outputs import Action, HomeAssistantSettings, MqttSettings
from emosense.appliance.config.pipeline_settings import (
    DetectorSettings,
    HistorySettings,
    ModelSettings,
    TrackingSettings,
)
from emosense.appliance.config.web import WebSettings
from emosense.common.errors import UsageError

PIN_KEYS = ("leds.rgb", "leds.pins", "leds.status", "button.pin")


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    device: DeviceSettings = field(default_factory=DeviceSettings)
    camera: CameraSettings = CameraSettings()
    detector: DetectorSettings = DetectorSettings()
    model: ModelSettings = ModelSettings()
    tracking: TrackingSettings = TrackingSettings()
    history: HistorySettings = HistorySettings()
    mqtt: MqttSettings = MqttSettings()
    home_assistant: HomeAssistantSettings = HomeAssistantSettings()
    osc: OscSettings = OscSettings()
    web: WebSettings = WebSettings()
    leds: LedSettings = LedSettings()
    button: ButtonSettings = ButtonSettings()
    actions: tuple[Action, ...] = ()

    def __post_init__(self) -> None:
        pins = [*(pin for _, pin in self.leds.pin_assignments), self.button.pin]
        if duplicate_pins := [pin for pin in pins if pins.count(pin) > 1]:
            raise UsageError(
                f"GPIO {duplicate_pins[0]} is named twice among {', '.join(PIN_KEYS)}; pins must be unique",
                setting_keys=PIN_KEYS,
            )
        rule_names = [action.name for action in self.actions if action.name]
        if duplicate_names := [name for name in rule_names if rule_names.count(name) > 1]:
            raise UsageError(f"two [[actions]] have name = {duplicate_names[0]!r}; names must be unique")
        # A camera may deliver a different height than requested, but never one greater than the width.
        is_csi_camera = self.camera.parsed_source.kind == "picamera"
        if is_csi_camera and self.detector.min_face > max(self.camera.width_and_height):
            raise UsageError(
                f"detector.min_face = {self.detector.min_face} exceeds camera.size = "
                f"{self.camera.size!r}, so no face could be found",
                setting_keys=["detector.min_face", "camera.size"],
            )

    @property
    def mqtt_username(self) -> str:
        """`mqtt.user`, with the placeholder `{id}` expanded to `device.id`."""
        return self.mqtt.user.replace("{id}", self.device.id)

    @property
    def referenced_files(self) -> list[Path]:
        """The cascade and model files that these settings make the pipeline read."""
        model_path = Path(self.model.name).expanduser()
        return [*self.detector.referenced_files, *filter(Path.is_file, [model_path])]
