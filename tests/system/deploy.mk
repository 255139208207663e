# The packages and the SD card image, under real systemd, libcamera and QEMU. ARGS is passed to pytest.
.PHONY: test-install test-installer test-installer-arm test-first-boot test-first-boot-arm test-package test-card

test-install: .venv/.test
	$(BIN)/pytest -q -o pythonpath=tests/system/deploy tests/system/deploy/test_install.py $(ARGS)

test-installer: root-tools
	@$(call install_packages,slirp4netns)
	$(AS_ROOT) tests/system/deploy/installer.sh native

# It compiles under emulation, which takes too long for test-system.
test-installer-arm: root-tools
	$(AS_ROOT) tests/system/deploy/installer.sh emulated

FIRST_BOOT_TESTS = $(AS_ROOT) $(BIN)/python -B -m pytest -qs -p no:cacheprovider tests/system/first_boot
test-first-boot: .venv/.test test-tools root-tools
	@$(call install_packages,curl openssh-client procps slirp4netns)
	$(FIRST_BOOT_TESTS) -k native $(ARGS)

# It compiles under emulation too. With PACKAGES=prebuilt, the board installs those of `make deb` instead.
PACKAGES ?= compiled
test-first-boot-arm: .venv/.test test-tools root-tools $(if $(filter prebuilt,$(PACKAGES)),deb)
	@$(call install_packages,curl device-tree-compiler dosfstools fdisk mtools openssh-client qemu-system-arm)
	$(FIRST_BOOT_TESTS) -k $(PACKAGES) $(ARGS)

test-package: deb
	$(AS_ROOT) tests/system/deploy/container.sh test_package.py test_camera.py $(ARGS)

test-card: deb
	$(AS_ROOT) tests/system/deploy/build-sd-image.sh
	$(AS_ROOT) tests/system/deploy/container.sh test_appliance_image.py test_power_loss.py test_gpio.py $(ARGS)
