"""Checks that the files referenced by the settings can be loaded, before a daemon depends on them."""

from emosense.appliance.config import Settings


def check_model(settings: Settings) -> str:
    """Load the model and the detector, and return a description of the model."""
    from emosense.appliance.pipeline.pipeline import Pipeline  # slow to import on a small board

    model = Pipeline(settings).model
    return f"{model.name}, with {len(model.labels)} labels"


def check_certificates(settings: Settings) -> None:
    """Raise UsageError if MQTT uses TLS and its certificate files cannot be loaded."""
    if settings.mqtt.host and settings.mqtt.uses_tls:
        from emosense.appliance.outputs.mqtt.connection import create_tls_context

        create_tls_context(settings.mqtt)
