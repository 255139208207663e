# shellcheck shell=bash disable=SC2154
# The root for the system tests: real systemd, libcamera, picamera2 and QEMU, but no pip and no compiler.
bootstrap_root "$target" --include="$(list_dependencies emosense emosense-appliance)" \
    --include=systemd-sysv,dbus,bash-completion,curl,procps,python3-prctl,libarchive13t64,python3-pytest \
    --include=qemu-system-arm,device-tree-compiler,dosfstools,fdisk,iproute2,libnss-mdns,mtools,openssh-client
sed -n '1s/trixie/trixie-backports/p' "$target/etc/apt/sources.list" >"$target/etc/apt/sources.list.d/backports.list"
run_in_root "$target" sh -ec 'apt-get update -qq
    apt-get install -qq --no-install-recommends -t trixie-backports python3-libcamera libcamera-ipa'
# Debian has no python3-picamera2, so it comes from PyPI, with its dependencies other than the system's NumPy and Pillow.
run_in_overlay build --bind="$target/usr/local/lib/python3.13/dist-packages:/mnt" \
    python3 -m pip install -q --no-deps --target /mnt picamera2==0.3.38 \
    av jsonschema jsonschema-specifications referencing rpds-py libarchive-c OpenEXR PiDNG piexif simplejpeg tqdm videodev2
