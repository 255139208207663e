#!/bin/sh
# provision.sh DEB...: configure the running system as an emosense appliance.
# The Raspberry Pi image and the Debian image that the tests boot are both built with it.
set -eu
# With overlayroot preinstalled, the root file system can be made read-only offline.
DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$@" busybox overlayroot

# First-boot provisioning replaces this placeholder with a unique hostname, unless the user has set one.
echo emosense-unnamed >/etc/hostname

# A Pi boots without the memory cgroup controller, which the unit's MemoryMax needs.
sed -i '1s/$/ cgroup_enable=memory/' /boot/firmware/cmdline.txt

# Nothing may write to the SD card in steady state: no maintenance timers, no swap file,
# and NetworkManager's leases and timestamps stay in memory.
systemctl mask apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer \
    fstrim.timer logrotate.timer man-db.timer
mkdir -p /etc/rpi/swap.conf.d
printf '[Main]\nMechanism=zram\n' >/etc/rpi/swap.conf.d/emosense.conf
# The tmpfs is private to NetworkManager. Two files stay on the SD card: NetworkManager.state, in which pi-gen and
# raspi-config disable Wi-Fi until a country is set, and secret_key, which keeps the addresses stable across boots.
install -D -m 644 /dev/stdin /etc/systemd/system/NetworkManager.service.d/emosense.conf <<'END'
[Service]
TemporaryFileSystem=/var/lib/NetworkManager:mode=0700,size=4M
BindPaths=/var/lib/NetworkManager:/run/NetworkManager-card
ExecStartPre=/bin/sh -c 'cd /run/NetworkManager-card; test -s secret_key || head -c 32 /dev/urandom | install -m 600 /dev/stdin secret_key'
ExecStart=
ExecStart=/bin/sh -c 'cp -p /run/NetworkManager-card/secret_key /var/lib/NetworkManager; exec NetworkManager --no-daemon --state-file=/run/NetworkManager-card/NetworkManager.state'
END
