#!/bin/sh
# extend-timeouts.sh ROOT: raise systemd's timeouts in ROOT.
# An emulated processor on a busy host can be a hundred times slower than a Pi's.
set -eu
for unit in emosense emosense@; do
    install -D -m 644 /dev/stdin "$1/etc/systemd/system/$unit.service.d/emulated.conf" <<EOF
[Service]
WatchdogSec=600
TimeoutStopSec=300
EOF
done
install -D -m 644 /dev/stdin "$1/etc/systemd/system.conf.d/emulated.conf" <<EOF
[Manager]
DefaultTimeoutStartSec=1200
DefaultDeviceTimeoutSec=1200
EOF
