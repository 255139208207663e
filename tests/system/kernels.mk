# The kernels on ARM and under AddressSanitizer, and the shipped weights' scores.
.PHONY: test-arm test-asan scores
ARM := $(abspath build/arm)
ASAN := $(abspath build/asan)
# The tests of all code that passes values from a file to a kernel.
ASAN_TESTS := tests/firmware/kernels tests/models/detection tests/models/test_model_file.py tests/models/classification

test-arm: .venv/.test deb
	@$(call install_packages,binutils-aarch64-linux-gnu llvm qemu-user)
	rm -rf $(ARM) && mkdir -p $(ARM) && dpkg-deb -x $$(ls -t dist/emosense_*_arm64.deb | head -1) $(ARM)
	$(BIN)/pip install -q --no-compile --target $(ARM)/pytest pytest
	BOARD=$$($(AS_ROOT) bash -c 'source deploy/roots.sh; ensure_root board') WORK=$(ARM) \
	  PEERS=$(abspath $(PEERS)) VIDEO=$(abspath $(VIDEO)) $(BIN)/pytest -qs tests/system/arm $(ARGS)

test-asan: .venv/.test
	rm -rf $(ASAN) && mkdir -p $(ASAN)
	git ls-files -z | xargs -0 cp --no-dereference --parents -t $(ASAN)
	cd $(ASAN) && CFLAGS=-fsanitize=address,bounds LDFLAGS=-fsanitize=address,bounds \
	  $(abspath $(BIN))/python setup.py -q build_ext --inplace
	cd $(ASAN) && export ASAN_OPTIONS=detect_leaks=0 UBSAN_OPTIONS=halt_on_error=1 PYTHONMALLOC=malloc \
	  LD_PRELOAD="$$(cc -print-file-name=libasan.so) $$(cc -print-file-name=libstdc++.so)" && \
	  for bits in 128 256; do EMOSENSE_VECTORS=$$bits $(abspath $(BIN))/python -m pytest -qs $(ASAN_TESTS) || exit; done

scores: .venv/.test
	$(BIN)/python -m tests.system.scores $(DATA) $(ARGS)
