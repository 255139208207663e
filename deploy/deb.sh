#!/bin/bash
# deb.sh ARCH...: build the Debian packages for each architecture into dist/. Run as root.
set -euo pipefail
# shellcheck source=deploy/roots.sh
source "$(dirname "$0")/roots.sh"

mkdir -p "$DIST" "$ROOTS/cache"
for arch; do
    run_in_overlay build --bind="$DIST:/dist" --bind="$ROOTS/cache:/root/.cache" \
        --setenv=PATH=/usr/lib/ccache:/usr/bin /src/deploy/package.sh "$arch" /dist
done
chown -R --reference="$DEPLOY" "$DIST"
