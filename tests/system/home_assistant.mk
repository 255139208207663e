# The real Home Assistant, which needs Python 3.14: the system's, or else conda-forge's through micromamba.
HASS ?= build/home-assistant
HASS_PACKAGES := homeassistant==2026.12.4 paho-mqtt==2.1.0 aiohasupervisor==0.11.0 ifaddr==0.2.0

.PHONY: test-home-assistant

test-home-assistant: .venv/.test test-tools $(HASS)/bin/hass
	HASS_PYTHON=$(abspath $(HASS))/bin/python $(BIN)/pytest -q tests/system/home_assistant $(ARGS)

$(HASS)/bin/hass:
	if command -v python3.14; then python3.14 -m venv $(HASS) && $(HASS)/bin/pip install -q uv; \
	else micromamba create -q -y -p $(abspath $(HASS)) -c conda-forge python=3.14 uv; fi
	$(HASS)/bin/uv pip install -q --python $(HASS)/bin/python $(HASS_PACKAGES)
