# shellcheck shell=bash disable=SC2154
# The parts of Raspberry Pi OS Lite that a first boot uses, for this host's architecture. It has none of our dependencies.
bootstrap_root "$target" --include=systemd-sysv,dbus,ca-certificates,udev,avahi-daemon,openssh-server,sudo,tzdata \
    --include=cloud-init,netplan.io,gcc,libc6-dev
