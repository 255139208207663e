#!/bin/bash
# installer.sh native|emulated: run first-install.sh on a minimal Debian trixie with outbound network access only.
# native: in a container. emulated: on a Cortex-A53 with 512 MB and no swap.
set -euo pipefail
# shellcheck source=deploy/roots.sh
source "$(dirname "$0")/../../../deploy/roots.sh"
work=$ROOTS/installer-$1 script=/srv/emosense/tests/system/deploy/first-install.sh
rm -rf --one-file-system "$work"
mkdir -p "$work"

prepare_root() {
    local directory
    directory=$(ensure_root "$1")
    cp -a "$directory" "$work/root"
    mkdir "$work/root/srv/emosense"
    (cd "$DEPLOY/.." && git -c safe.directory="$PWD" ls-files -z | tar --null -T - -c) | tar -C "$work/root/srv/emosense" -x
    cp /etc/ssl/certs/ca-certificates.crt "$work/root/etc/ssl/certs"
    # Multicast DNS announcements must not leave the machine.
    install -D -m 644 /dev/stdin "$work/root/etc/avahi/avahi-daemon.conf" <<<$'[server]\nallow-interfaces=lo'
    echo 'nameserver 10.0.2.3' >"$work/root/etc/resolv.conf"
}

if [[ $1 = native ]]; then
    prepare_root bare
    unshare --net sleep infinity &
    namespace_pid=$!
    until [[ $(readlink /proc/$namespace_pid/ns/net) != $(readlink /proc/$$/ns/net) ]]; do sleep 0.1; done
    slirp4netns --configure --disable-host-loopback $namespace_pid lan >/dev/null &
    trap 'kill $namespace_pid $!; rm -rf --one-file-system "$work"' EXIT
    run_in_root "$work/root" --network-namespace-path=/proc/$namespace_pid/ns/net --resolv-conf=off --timezone=off \
        --console=read-only --boot -- systemd.run="$script extended" systemd.wants=multi-user.target systemd.show_status=no
    exit
fi

prepare_root bare-board
board=$(ensure_root board)
cp -a "$board/usr/lib/modules" "$work/root/usr/lib"
cp "$board"/boot/vmlinuz-* "$work/kernel"
cp "$board"/boot/initrd.img-* "$work/initrd"
printf '[Match]\nName=eth0\n[Network]\nDHCP=ipv4\n' >"$work/root/etc/systemd/network/lan.network"
"$DEPLOY/../tests/system/deploy/extend-timeouts.sh" "$work/root"
mke2fs -q -t ext4 -d "$work/root" "$work/disk" 6G
rm -r "$work/root"
kernel_arguments="root=/dev/vda rw console=ttyAMA0 net.ifnames=0 quiet mitigations=off init_on_alloc=0 apparmor=0 audit=0"
kernel_arguments+=" systemd.wants=multi-user.target systemd.wants=systemd-networkd.service systemd.mask=serial-getty@ttyAMA0.service"
kernel_arguments+=" systemd.run=$script systemd.run_success_action=reboot systemd.run_failure_action=reboot"
run_in_overlay container --bind="$work:/work" --chdir=/work qemu-system-aarch64 -M virt -cpu cortex-a53 -m 512M \
    -drive file=disk,format=raw,if=virtio,cache=unsafe -device virtio-rng-pci \
    -netdev user,id=lan -device virtio-net-pci,netdev=lan,romfile= \
    -kernel kernel -initrd initrd -append "$kernel_arguments" -display none -serial stdio -no-reboot </dev/null | tee "$work/console.log"
rm "$work/disk"
grep -q 'First-install test passed' "$work/console.log"
