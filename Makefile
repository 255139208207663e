BIN := .venv/bin
# A module that has a .pxd file is compiled, and its extension is imported instead of its source.
DECLARATIONS := $(wildcard models/*/*.pxd appliance/*/*.pxd)
SOURCES := setup.cfg setup.py $(wildcard firmware/kernels/*.py firmware/kernels/*.pxd) $(DECLARATIONS) $(DECLARATIONS:.pxd=.py)
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
# Raspberry Pi OS supplies picamera2 and lgpio through apt, so there the virtual environment includes the system's site-packages.
ON_A_PI := $(wildcard /etc/rpi-issue)
VENV_OPTIONS := $(if $(ON_A_PI),--system-site-packages)
# Those libraries are built for the system's Python. Elsewhere, python3 may be newer than LiteRT supports.
PYTHON ?= $(if $(ON_A_PI),/usr/bin/python3,$(or $(shell command -v python$(file <.python-version)),python3))
# command:package pairs that the tests run.
TEST_TOOLS := mosquitto:mosquitto mosquitto_sub:mosquitto-clients chromium:chromium promtool:prometheus
export PATH := $(PATH):/usr/sbin

.PHONY: install pi-libraries run test lint bench weights detector-weights test-tools clean
# $(call install_packages,PACKAGES) installs PACKAGES with apt, unless all are installed.
install_packages = [ "$$(dpkg-query -Wf '$${db:Status-Status}\n' $(1) 2>&1 | sort -u)" = installed ] || { $(SUDO) apt-get update -qq && \
  $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=600 $(1); }

install: .venv/.installed

# Also enables system site-packages in a virtual environment that was created without them.
pi-libraries: | $(BIN)/python
	@$(call install_packages,python3-picamera2 python3-lgpio)
	@grep -q 'site-packages = true' .venv/pyvenv.cfg || $(PYTHON) -m venv $(VENV_OPTIONS) .venv

run: install
	$(BIN)/emosense run $(ARGS)

bench: install
	$(BIN)/emosense bench $(ARGS)

test: .venv/.test test-tools
	$(BIN)/pytest -q -n 4 --dist worksteal $(ARGS)

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --cache-dir=.mypy_cache/deploy $(wildcard deploy/*.py)
	$(BIN)/lint-imports

# Retrain the default model, and the detector that it depends on, from the public data in DATA.
# See docs/model-card.md.
RECIPE = OPENBLAS_NUM_THREADS=1 $(BIN)/python -m emosense.models.pretraining $(DATA) $(ARGS)
weights: .venv/.recipe build/teacher/.installed
	$(RECIPE) --mediapipe-python build/teacher/bin/python samples
	$(BIN)/python -m emosense.models.pretraining.train_networks $(DATA) build/recipe
	$(RECIPE) head frame appearance

detector-weights: .venv/.recipe
	$(RECIPE) proposer verifier

# MediaPipe depends on another OpenCV distribution, which would overwrite emosense's.
build/teacher/.installed:
	$(PYTHON) -m venv build/teacher
	build/teacher/bin/pip install -q mediapipe==1.5.0
	touch $@

clean:
	rm -rf .venv build dist *.egg-info firmware/kernels/*/*.so appliance/*/*.so models/*/*.so emosense/common/*.so

$(BIN)/python:
	$(if $(ON_A_PI),@$(call install_packages,gcc python3-dev python3-venv))
	$(PYTHON) -m venv $(VENV_OPTIONS) .venv

# Each install builds the kernels, so one with more extras also touches the stamp files of those with fewer.
# PyTorch is large, so `make test` skips the pretraining test until .venv/.recipe exists.
.venv/.installed: | $(if $(ON_A_PI),pi-libraries)
.venv/.test: EXTRAS = [test]
.venv/.recipe: EXTRAS = [test,recipe]
.venv/.installed .venv/.test .venv/.recipe: $(SOURCES) | $(BIN)/python
	$(BIN)/pip install -q -e '.$(EXTRAS)'
	$(BIN)/python -m compileall -q emosense appliance firmware models
	touch $@ .venv/.installed $(if $(EXTRAS),.venv/.test)

test-tools:
	@missing=$$(for t in $(TEST_TOOLS); do command -v $${t%:*} >/dev/null || echo $${t#*:}; done); \
	[ -z "$$missing" ] || $(call install_packages,$$missing)

# Targets that are defined beside what they build or test.
-include deploy/*.mk models/weights/*.mk tests/system/*.mk
