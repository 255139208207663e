#!/bin/bash
# install.sh [--full|--plain|--remove]: build this checkout's packages here, install them, and print the URL and the login.
# Run it as root on Raspberry Pi OS or Debian trixie; and again after `git pull`, to upgrade.
# --full also converts a plain install, which an upgrade would keep plain.
# --plain installs the sensor alone: no login, no broker, and the web UI on loopback only.
# --remove purges the sensor, its settings and its state, and the dependencies that this script installed.
set -euo pipefail
deploy=$(realpath "$(dirname "$0")")
added_packages_file=/var/lib/emosense-added-packages
# It exists while an install is unfinished.
unfinished_marker=/var/lib/emosense-install-unfinished
export DEBIAN_FRONTEND=noninteractive LC_ALL=C

exit_with_error() {
    echo "emosense: $*" >&2
    exit 2
}

is_installed() {
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$1" 2>/dev/null) = installed ]]
}

has_broker_settings() {
    compgen -G '/etc/mosquitto/conf.d/*.conf' >/dev/null || [[ $(dpkg --verify mosquitto) = *" /etc/mosquitto/mosquitto.conf"* ]]
}

run_apt_get() {
    apt-get -qy --no-install-recommends -o DPkg::Lock::Timeout=600 -o Dpkg::Options::=--force-confold "$@"
}

install_packages() {
    apt-get --simulate --no-install-recommends install "$@" | sed -n 's/^Inst \([^ ]*\) (.*/\1/p' >>$added_packages_file
    sync $added_packages_file
    run_apt_get install "$@"
}

# Remove what a power cut may have left incomplete: temporary directories, and apt's downloads, which it does not sync.
discard_partial_files() {
    rm -rf /var/tmp/emosense-{build,packages}.* /var/lib/apt/lists/*
    apt-get clean
}

# Finish an interrupted dpkg run. This fails if emosense itself is half installed, which the last step repairs.
repair_packages() {
    dpkg --force-confold --configure --pending || true
    run_apt_get --fix-broken --no-remove install || true
}

# Purge emosense, then the auto-removable packages that are listed in $added_packages_file.
uninstall_emosense() {
    local removable_packages
    if dpkg-query -W emosense >/dev/null 2>&1; then run_apt_get purge '~n^emosense$' '~n^emosense-appliance$'; fi
    touch $added_packages_file
    mapfile -t removable_packages < <(apt-get --simulate -o APT::AutoRemove::SuggestsImportant=false autoremove |
        sed -n 's/^Remv \([^ ]*\).*/\1/p' | grep -Fxf $added_packages_file)
    run_apt_get purge "${removable_packages[@]}"
    rm -f $added_packages_file $unfinished_marker
}

[[ $* =~ ^(|--full|--plain|--remove)$ ]] || exit_with_error "the options are --full, --plain and --remove"
[[ $EUID = 0 ]] || exit_with_error "this needs root: run \`sudo $0\`"
grep -qx VERSION_CODENAME=trixie /etc/os-release ||
    exit_with_error "this needs Raspberry Pi OS or Debian 13 (trixie); on any other system, use the container"
arch=$(dpkg --print-architecture)
[[ $arch = arm64 || $arch = amd64 ]] || exit_with_error "the architecture must be arm64 or amd64, got $arch"
[[ -d /run/systemd/system ]] || exit_with_error "systemd is not running here; use the container"
[[ $(findmnt -no FSTYPE /) != overlay || $(</proc/cmdline) != *overlayroot=tmpfs* ]] ||
    exit_with_error "the root is read-only: run \`sudo raspi-config nonint do_overlayfs 1\`, reboot, and try again"
exec 9>/run/emosense-install.lock
flock --nonblock 9 || exit_with_error "another install is running; \`journalctl -fu emosense-install\` shows that of a first boot"
if [[ $* = --remove ]]; then
    uninstall_emosense
    exit
fi
is_resuming=false
if [[ -e $unfinished_marker ]]; then
    is_resuming=true
    discard_partial_files
fi
(($(df --output=avail -m /var/tmp | tail -1) > 1500)) || exit_with_error "this needs 1.5 GB of free space in /var/tmp"

packages=(emosense)
# An upgrade keeps the existing install mode (appliance or plain).
if is_installed emosense-appliance; then
    packages+=(emosense-appliance)
elif [[ $* = --full ]] || { [[ $* = "" ]] && ! is_installed emosense; }; then
    if is_installed mosquitto && has_broker_settings; then
        exit_with_error "Mosquitto has settings of its own here, which emosense's broker would replace;" \
            "run \`sudo $0 --plain\`, and give its login in /etc/emosense/secrets.toml"
    fi
    packages+=(emosense-appliance)
fi

echo "== 1 of 3: installing the compiler, and the camera and GPIO libraries"
touch $unfinished_marker
sync $unfinished_marker
apt-get update -q
if $is_resuming; then repair_packages; fi
# Only Raspberry Pi's own archive has python3-picamera2 and python3-lgpio.
mapfile -t tools < <(cat "$deploy/build-tools.txt"; apt-cache search --names-only '^python3-(picamera2|lgpio)$' | cut -d' ' -f1)
missing=()
for tool in "${tools[@]}"; do is_installed "$tool" || missing+=("$tool"); done
((${#missing[@]} == 0)) || install_packages --mark-auto "${missing[@]}"

echo "== 2 of 3: building the packages, which takes some minutes on a Pi"
output_directory=$(mktemp -d /var/tmp/emosense-packages.XXXXXX)
trap 'rm -rf "$output_directory"' EXIT
chmod 755 "$output_directory"
COMPRESSION=none "$deploy/package.sh" "$arch" "$output_directory"

echo "== 3 of 3: installing them"
files=()
for package in "${packages[@]}"; do files+=("$output_directory/${package}_"*.deb); done
install_packages --reinstall --fix-broken --allow-downgrades "${files[@]}"
rm $unfinished_marker

systemctl start emosense || exit_with_error "the sensor is installed, but does not start: read \`journalctl -u 'emosense*'\`"
echo
emosense doctor || true
if is_installed emosense-appliance; then
    cat /run/motd.d/emosense
else
    printf '\nPage: http://localhost:8080/\n\nmosquitto_sub -t %s\n' "'emosense/+/event'"
fi
