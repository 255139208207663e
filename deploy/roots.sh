# shellcheck shell=bash
# Debian trixie root file systems for building and testing. Source this file as root.
# deploy/roots/NAME.sh creates a root on first use, and again when that script or the packages' dependencies change.

DEPLOY=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
DIST=$(dirname "$DEPLOY")/dist
ROOTS=${EMOSENSE_ROOTS:-/var/cache/emosense-roots}
VERSION=$(sed -n "s/^version = //p" "$DEPLOY/../setup.cfg")
# shellcheck disable=SC2034
APPLIANCE_PACKAGES=("$DIST/emosense_${VERSION}_arm64.deb" "$DIST/emosense-appliance_${VERSION}_all.deb")

# ensure_root NAME: create the root if it is missing or stale, and print its path.
ensure_root() (
    set -e
    script=$DEPLOY/roots/$1.sh target=$ROOTS/$1
    mkdir -p "$ROOTS"
    exec 9>"$target.lock"
    flock 9
    checksum=$(cat "$script" <(list_dependencies emosense emosense-appliance) | sha256sum)
    if [[ ! -f $target.sum || $(<"$target.sum") != "$checksum" ]]; then
        rm -rf --one-file-system "$target" "$target.sum"
        # shellcheck source=/dev/null
        source "$script" >&2
        echo "$checksum" >"$target.sum"
    fi
    echo "$target"
)

# list_dependencies PACKAGE...: print the apt dependencies of these packages, separated by commas.
list_dependencies() {
    for package; do sed -n 's/^Depends://p' "$DEPLOY/$package/DEBIAN/control"; done |
        sed 's/([^)]*)//g; s/ //g' | tr , '\n' | grep -vx emosense | sort -u | paste -sd,
}

# bootstrap_root DIRECTORY [MMDEBSTRAP OPTION...]
bootstrap_root() {
    mmdebstrap --variant=apt --dpkgopt='path-exclude=/usr/share/'{man,locale,info}'/*' "${@:2}" trixie "$1"
}

# run_in_root DIRECTORY [NSPAWN OPTION...] COMMAND...: the root uses the host's network and CA certificates.
run_in_root() {
    systemd-nspawn --quiet --register=no --keep-unit --pipe --bind-ro=/etc/ssl/certs --directory "$@"
}

# run_in_overlay NAME [NSPAWN OPTION...] COMMAND...: run in a root, with the checkout at /src, and discard all changes.
run_in_overlay() {
    local directory
    directory=$(ensure_root "$1")
    run_in_root "$directory" --volatile=overlay --bind-ro="$(dirname "$DEPLOY"):/src" "${@:2}"
}

# compile_python_natively DIRECTORY: byte-compile the Python packages of an arm64 root, without emulation.
compile_python_natively() {
    run_in_overlay build --bind="$1:/mnt" \
        python3 -m compileall -q -s /mnt -p / -x /tests/ /mnt/usr/lib/python3/dist-packages /mnt/usr/share/python3
}

# Register QEMU with binfmt_misc, so that this host can execute arm64 binaries.
emulate_arm64() {
    local binfmt=/proc/sys/fs/binfmt_misc
    [[ $(dpkg --print-architecture) != arm64 ]] || return 0
    [[ -e $binfmt/register ]] || mount -t binfmt_misc binfmt_misc $binfmt
    [[ -e $binfmt/qemu-aarch64 ]] || cat /usr/lib/binfmt.d/qemu-aarch64.conf >$binfmt/register
}

shopt -s inherit_errexit
