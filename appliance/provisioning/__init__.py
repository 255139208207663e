"""Provisioning of an appliance install, which runs as root."""
