# shellcheck shell=bash disable=SC2154
# The same as bare.sh, for an emulated Cortex-A53.
emulate_arm64
bootstrap_root "$target" --arch=arm64 --include=systemd-sysv,dbus,ca-certificates,udev,kmod
