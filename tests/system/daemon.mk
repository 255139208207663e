# The daemon's memory and latency, crash recovery, and a million frames with injected faults.
.PHONY: footprint soak test-power-cuts
FRAMES ?= 1000000

footprint: .venv/.test test-tools
	$(BIN)/pytest -qs tests/system/test_footprint.py $(ARGS)

soak: .venv/.test test-tools
	SOAK_FRAMES=$(FRAMES) $(BIN)/pytest -qs tests/system/test_soak.py $(ARGS)

test-power-cuts: .venv/.test test-tools
	$(BIN)/pytest -qs tests/system/test_crash_recovery.py $(ARGS)
