# shellcheck shell=bash disable=SC2154
# Builds the packages: trixie's Python and compiler, and on x86 the same for arm64.
cross=()
if [[ $(dpkg --print-architecture) = amd64 ]]; then
    cross=(--arch='amd64,arm64' --include='gcc-aarch64-linux-gnu,libc6-dev-arm64-cross,libpython3.13-dev:arm64')
fi
bootstrap_root "$target" "${cross[@]}" --include="$(paste -sd, "$DEPLOY/build-tools.txt"),ccache,python3-setuptools,swig"
