# The slow tests. test-card and test-rtsp are mostly idle, so they run in parallel with the sequential targets.
# The fleet tests need an idle machine. Their unthrottled cases are benchmarks, so only `make test-fleet` runs them.
SEQUENTIAL_TARGETS := test-container test-install test-installer test-first-boot test-package test-arm test-asan \
  test-home-assistant test-power-cuts
.PHONY: test-system test-system-sequential

test-system: .venv/.test test-tools rtsp-tools deb
	$(MAKE) -j3 --assume-old=deb --assume-old=rtsp-tools test-card test-rtsp test-system-sequential
	$(MAKE) test-fleet ARGS='-k "not unthrottled"'

test-system-sequential:
	for target in $(SEQUENTIAL_TARGETS); do $(MAKE) --assume-old=deb $$target || exit; done
