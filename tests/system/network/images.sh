#!/bin/bash
# Builds the container with no registry: its base, and a substitute for Mosquitto's image, come from Debian's archive.
set -euo pipefail
# shellcheck source=deploy/roots.sh
source "$(dirname "$0")/../../../deploy/roots.sh"
base=localhost/emosense-test-base broker=localhost/emosense-test-broker
$PODMAN image exists $base || bootstrap_root - --include=ca-certificates | $PODMAN import - $base
$PODMAN image exists $broker || bootstrap_root - --include=mosquitto,mosquitto-clients | $PODMAN import - $broker
cd "$DEPLOY/.."
$PODMAN build --format=docker --isolation=chroot --pull=never --build-arg BASE=$base \
    --volume=/etc/ssl/certs:/etc/ssl/certs:ro -f deploy/container/Containerfile -t emosense .
