# shellcheck shell=bash disable=SC2154
# A minimal system that boots and can download packages, for testing deploy/install.sh.
bootstrap_root "$target" --include=systemd-sysv,dbus,ca-certificates
