# shellcheck shell=bash disable=SC2154
# The same as lite.sh, for an emulated Cortex-A53. To save emulation time, it extends board.sh, which has our dependencies.
emulate_arm64
cp -a "$(ensure_root board)" "$target"
# Not run_in_root, whose read-only /etc/ssl/certs makes the installation of ca-certificates fail.
systemd-nspawn --quiet --register=no --keep-unit --pipe --directory "$target" \
    --bind-ro="$target/usr/bin/true:/usr/bin/py3compile" sh -ec 'apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends ca-certificates sudo tzdata cloud-init netplan.io gcc libc6-dev
    apt-get clean'
compile_python_natively "$target"
