"""Configuration for a service that runs in the test's own process."""

from emosense.appliance.config.loader import ConfigLayer, ConfigLayers


def make_config_layers(**sections):
    """Return the layers for a single config file that contains `sections`."""
    return ConfigLayers([ConfigLayer("test", sections)])
