# Twenty daemons and twenty web clients. Both print what they measure, so run them on an idle machine.
.PHONY: test-fleet

test-fleet: .venv/.test test-tools
	$(BIN)/pytest -q -s tests/system/fleet $(ARGS)
