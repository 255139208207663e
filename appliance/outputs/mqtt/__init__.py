"""The MQTT output, including Home Assistant discovery."""
