"""Applies settings and ignore zones to the pipeline, between two frames."""

from emosense.appliance.pipeline.pipeline import Pipeline
from emosense.appliance.service.settings_snapshot import SettingsSnapshot
from emosense.appliance.service.snapshot import SnapshotPublisher
from emosense.appliance.storage.zone_store import DrawnZones
from emosense.media.orientation import convert_to_crop


class PipelineConfigurator:
    """Frame loop only. One command changes the orientation, crop and zones, so no frame mixes them."""

    def __init__(self, pipeline: Pipeline, publisher: SnapshotPublisher, drawn_zones: DrawnZones) -> None:
        self._pipeline, self._publisher = pipeline, publisher
        self.apply_zones(drawn_zones)

    def apply_config(self, config: SettingsSnapshot) -> None:
        try:
            self._pipeline.apply_settings(config.settings)
        finally:  # the settings are already saved, and the zones must follow their orientation
            self._publish_config(config)

    def apply_zones(self, drawn_zones: DrawnZones) -> None:
        self._drawn_zones = drawn_zones
        self._publish_config(self._publisher.get_snapshot().config)

    def _publish_config(self, config: SettingsSnapshot) -> None:
        zones = self._drawn_zones.transform_to(config.settings.camera.orientation)
        fixed_zones = tuple(map(config.orient_zone, config.settings.detector.ignore))
        crop = (
            config.settings.camera.crop_region
        )  # zones refer to the whole image, so a crop never moves them
        self._pipeline.ignore_zones = tuple(convert_to_crop(zone, crop) for zone in fixed_zones + zones)
        self._publisher.publish_change(config=config, zones=zones, fixed_zones=fixed_zones)
