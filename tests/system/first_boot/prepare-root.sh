#!/bin/bash
# prepare-root.sh NAME DIRECTORY: copy the root NAME to DIRECTORY, and configure it as pi-gen configures Raspberry Pi OS.
set -euo pipefail
# shellcheck source=deploy/roots.sh
source "$(dirname "$0")/../../../deploy/roots.sh"
cp -a "$(ensure_root "$1")" "$2"
cd "$2"

write_file() { install -D -m 644 /dev/stdin "$1"; }

mkdir -p boot/firmware
echo raspberrypi >etc/hostname
echo uninitialized >etc/machine-id
rm -f var/lib/dbus/machine-id etc/systemd/system/{multi-user.target.wants/ssh.service,sshd.service}
# A first boot applies these presets. SSH is off until Imager's runcmd enables it.
write_file etc/systemd/system-preset/00-lite.preset <<<$'disable ssh.*\ndisable systemd-network*\ndisable systemd-*wait-sync*'
# What rpi-cloud-init-mods sets. With this list, cloud-init probes no other datasource.
write_file etc/cloud/cloud.cfg.d/99_raspberry-pi.cfg <<'END'
datasource_list: [ NoCloud, None ]
datasource: {NoCloud: {seedfrom: "file:///boot/firmware"}}
ssh_deletekeys: false
ssh_genkeytypes: []
locale: false
END
write_file etc/systemd/system/cloud-init-main.service.d/boot.conf <<<$'[Unit]\nRequiresMountsFor=/boot/firmware'
# Multicast DNS announcements must not leave the machine.
write_file etc/avahi/avahi-daemon.conf <<<$'[server]\nallow-interfaces=lo'
# The host's own certificates, in case that it reaches the package archives through a proxy.
cp /etc/ssl/certs/ca-certificates.crt etc/ssl/certs

if [[ $1 = lite ]]; then
    # A container has the host's clock, and slirp4netns configures its network.
    write_file etc/tmpfiles.d/clock.conf <<<$'d /run/systemd/timesync\nf /run/systemd/timesync/synchronized'
    write_file etc/cloud/cloud.cfg.d/99_container.cfg <<<'network: {config: disabled}'
    echo 'nameserver 10.0.2.3' >etc/resolv.conf
    exit
fi

printf '%s\n' 'LABEL=bootfs /boot/firmware vfat defaults 0 2' 'LABEL=rootfs / ext4 defaults,noatime 0 1' >etc/fstab
install -D -m 600 /dev/stdin usr/lib/netplan/00-network-manager-all.yaml <<<'network: {version: 2, renderer: NetworkManager}'
: >etc/resolv.conf
# The test's own time server, on the host.
write_file etc/systemd/timesyncd.conf.d/test.conf <<<$'[Time]\nNTP=10.0.2.2\nFallbackNTP='
# These would spend minutes of emulation.
for timer in apt-daily apt-daily-upgrade dpkg-db-backup e2scrub_all fstrim; do ln -s /dev/null "etc/systemd/system/$timer.timer"; done
"$DEPLOY/../tests/system/deploy/extend-timeouts.sh" .

install -m 755 "$DEPLOY/../tests/system/first_boot/activity-led.sh" usr/local/bin
write_file etc/systemd/system/activity-led.service <<'END'
[Service]
ExecStart=/usr/local/bin/activity-led.sh
END
