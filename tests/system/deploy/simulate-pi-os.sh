#!/bin/sh
# simulate-pi-os.sh SSH-KEY: configure Debian as Raspberry Pi OS and Imager would.
set -eu
mkdir -p /boot/firmware
echo 'root=LABEL=rootfs rootwait fsck.repair=yes console=ttyAMA0 net.ifnames=0' >/boot/firmware/cmdline.txt
cat >/etc/fstab <<EOF
LABEL=bootfs /boot/firmware vfat defaults 0 2
LABEL=rootfs / ext4 defaults,noatime 0 1
EOF

groupadd --system gpio
echo 'SUBSYSTEM=="gpio", GROUP="gpio", MODE="0660"' >/etc/udev/rules.d/99-com.rules
# Imager lets a user choose this account name.
useradd --create-home --shell /bin/bash --groups video,gpio emosense
for home in /home/emosense /root; do echo "$1" | install -D -m 644 /dev/stdin $home/.ssh/authorized_keys; done

install -m 600 /dev/stdin /etc/NetworkManager/system-connections/wired.nmconnection <<EOF
[connection]
id=wired
type=ethernet
[ipv4]
method=manual
address1=192.0.2.2/24
[ipv6]
method=disabled
EOF

# pi-gen keeps Wi-Fi off until a country is set.
printf '[main]\nWirelessEnabled=false\n' >/var/lib/NetworkManager/NetworkManager.state

"$(dirname "$0")/extend-timeouts.sh" /
