#!/bin/bash
# image.sh [URL]: build dist/emosense-VERSION.img.xz with pi-gen, Raspberry Pi's image tool, and its manifest for Raspberry Pi Imager.
# Run as root, after deb.sh arm64. URL is the directory where the image will be published; without it the manifest has a file: URL.
set -euo pipefail
# shellcheck source=deploy/roots.sh
source "$(dirname "$0")/roots.sh"
PI_GEN_SOURCE=${PI_GEN_SOURCE:-https://github.com/RPi-Distro/pi-gen}
# Tags before 2026-11-30 lack commit 5ce85f2b: an image built with parted 3.7 does not boot after its first resize.
PI_GEN_TAG=2026-11-30-raspios-trixie-arm64
name=emosense-$VERSION work=$ROOTS/pi-gen-$PI_GEN_TAG

if [[ ! -d $work ]]; then
    git clone --quiet --depth=1 --branch=$PI_GEN_TAG "$PI_GEN_SOURCE" "$work"
fi
cd "$work"
rm -rf --one-file-system stage-emosense work/stage-emosense deploy
cp -r "$DEPLOY/image/stage-emosense" .
install -Dt stage-emosense/00-install/files "$DEPLOY/image/provision.sh" "${APPLIANCE_PACKAGES[@]}"
touch stage2/SKIP_IMAGES
cat >config <<EOF
IMG_NAME=emosense
ARCHIVE_FILENAME=$name
PI_GEN_RELEASE="emosense $VERSION"
STAGE_LIST="stage0 stage1 stage2 stage-emosense"
WORK_DIR=$work/work
DEPLOY_COMPRESSION=xz
EOF
emulate_arm64
./build.sh

mv "deploy/$name.img.xz" "$DIST"
python3 "$DEPLOY/image/manifest.py" "$DIST/$name.img.xz" "$@" >"$DIST/$name.rpi-imager-manifest"
chown -R --reference="$DEPLOY" "$DIST"
