#!/bin/bash
# container.sh PYTEST-ARGUMENT...: run tests of this directory as root in an ephemeral Debian trixie container,
# booted by real systemd, with a private network.
set -euo pipefail
# shellcheck source=deploy/roots.sh
source "$(dirname "$0")/../../../deploy/roots.sh"

mkdir -p "$ROOTS/card"
pytest="env -C /src/tests/system/deploy python3 -uBm pytest -v -rP --durations=5 --tb=short -c /dev/null --rootdir=. --confcutdir=."
run_in_overlay container --private-network --bind="$ROOTS/card:/card" --console=read-only --boot -- \
    systemd.run="$pytest -p no:cacheprovider $*" systemd.wants=multi-user.target systemd.show_status=no
