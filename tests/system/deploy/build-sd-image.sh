#!/bin/bash
# Builds the SD card image that QEMU boots: Debian arm64, configured like Raspberry Pi OS and provisioned like the release image.
set -euo pipefail
# shellcheck source=deploy/roots.sh
source "$(dirname "$0")/../../../deploy/roots.sh"
emulate_arm64
board=$(ensure_root board)
rm -rf --one-file-system "$ROOTS/card"
mkdir -p "$ROOTS"/card/{changes,work,root}
cd "$ROOTS/card"
mount -t overlay overlay -o "lowerdir=$board,upperdir=changes,workdir=work" root
trap 'umount root; rm -r changes work root' EXIT

ssh_key=$(run_in_overlay container --bind="$PWD:/card" sh -c 'ssh-keygen -q -t ed25519 -N "" -f /card/key; cat /card/key.pub')
run_in_root root --bind-ro="$DEPLOY/..:/src" /src/tests/system/deploy/simulate-pi-os.sh "$ssh_key"
run_in_root root --bind-ro="$DEPLOY/..:/src" --bind-ro="$DIST" /src/deploy/image/provision.sh "${APPLIANCE_PACKAGES[@]}"

cp root/boot/vmlinuz-* kernel
cp root/boot/initrd.img-* initrd
cp root/usr/lib/linux-image-*/broadcom/bcm2837-rpi-3-b.dtb pi3.dtb
run_in_overlay container --bind="$PWD:/card" --chdir=/card sh -ec '
    truncate -s 2G card.img
    printf "8MiB,120MiB,c\n128MiB,,L\n" | sfdisk -q card.img
    mkfs.vfat -n bootfs -F 32 -s 1 --offset 16384 card.img 122880 >/dev/null 2>&1
    mcopy -i card.img@@8M root/boot/firmware/* ::
    rm root/boot/firmware/*
    mke2fs -q -t ext4 -L rootfs -E offset=134217728,lazy_itable_init=0 -d root card.img 1920M
    # Device tree properties that the firmware of a real Pi 3 sets, and QEMU does not.
    fdtput -p -t x pi3.dtb /system linux,revision a02082
    fdtput -t s pi3.dtb / serial-number 00000000c0ffee42
    fdtput -r pi3.dtb /soc/serial@7e201000/bluetooth'
