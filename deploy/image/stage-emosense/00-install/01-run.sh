#!/bin/bash -e
# image.sh has put the packages and provision.sh in files/.
cp -r files "$ROOTFS_DIR/var/tmp/emosense"
on_chroot <<<'/var/tmp/emosense/provision.sh /var/tmp/emosense/*.deb'
rm -r "$ROOTFS_DIR/var/tmp/emosense"
