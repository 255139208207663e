# Packages and the image. They are built as root, in Debian trixie roots that deploy/roots.sh caches.
ARCH ?= $(sort arm64 $(shell dpkg --print-architecture))
AS_ROOT := $(if $(SUDO),$(SUDO) --preserve-env=EMOSENSE_ROOTS,)
ROOT_TOOLS := arch-test debian-archive-keyring mmdebstrap qemu-user-static systemd-container
PI_GEN_TOOLS := bc curl debootstrap dosfstools e2fsprogs file git gpg kmod libcap2-bin \
  parted pigz qemu-user quilt rsync xxd xz-utils zerofree zip

.PHONY: deb image root-tools
deb: root-tools
	$(AS_ROOT) deploy/deb.sh $(ARCH)

image: root-tools
	$(AS_ROOT) deploy/deb.sh arm64
	@$(call install_packages,$(PI_GEN_TOOLS))
	$(AS_ROOT) deploy/image.sh $(URL)

root-tools:
	@$(call install_packages,$(ROOT_TOOLS))
