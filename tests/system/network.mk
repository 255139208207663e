# IP cameras against a real RTSP server, and the container. MediaMTX is the system's, or else conda-forge's.
MEDIAMTX ?= $(or $(shell command -v mediamtx),$(abspath build/mediamtx/bin/mediamtx))
PODMAN ?= podman --runtime runc

.PHONY: test-rtsp camera-cost test-container rtsp-tools

test-rtsp: rtsp-tools
	MEDIAMTX=$(MEDIAMTX) $(BIN)/pytest -qs tests/system/network/test_rtsp.py $(ARGS)

camera-cost: rtsp-tools
	MEDIAMTX=$(MEDIAMTX) $(BIN)/pytest -qs tests/system/network/test_cost.py $(ARGS)

test-container: rtsp-tools root-tools
	@$(call install_packages,podman runc)
	$(AS_ROOT) env PODMAN='$(PODMAN)' tests/system/network/images.sh
	MEDIAMTX=$(MEDIAMTX) PODMAN='$(SUDO) $(PODMAN)' $(BIN)/pytest -qs tests/system/network/test_container.py $(ARGS)

rtsp-tools: .venv/.test test-tools $(MEDIAMTX)
	@$(call install_packages,ffmpeg)

$(abspath build/mediamtx/bin/mediamtx):
	micromamba create -q -y -p $(abspath build/mediamtx) -c conda-forge mediamtx
