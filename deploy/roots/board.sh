# shellcheck shell=bash disable=SC2154,SC2016
# Simulates Raspberry Pi OS Lite: Debian arm64 with its kernel, SSH, and our packages' dependencies.
# Emulation is slow, so drivers that no emulated board has are excluded, the initramfs is built once,
# and Python is byte-compiled natively on the host.
emulate_arm64
modules='/usr/lib/modules/*/kernel'
unused_modules=(sound net/{bluetooth,ipv4/netfilter,netfilter,sched,sunrpc,wireless,mac80211}
    fs/{btrfs,ceph,f2fs,gfs2,nfs,nfsd,ocfs2,smb,xfs,bcachefs}
    drivers/{ata,bluetooth,comedi,crypto,gpu,hid,hwmon,iio,infiniband,input,media,mtd,nvme,scsi,staging,target,usb}
    drivers/net/{can,dsa,ethernet,phy,usb,wireless})
options=()
for directory in "${unused_modules[@]}"; do options+=(--dpkgopt="path-exclude=$modules/$directory/*"); done
deferred_programs=(/usr/bin/py3compile /usr/sbin/update-initramfs)
for program in "${deferred_programs[@]}"; do
    options+=(--essential-hook="chroot \$1 dpkg-divert --local --no-rename $program && ln -s /bin/true \$1$program")
done

bootstrap_root "$target" --arch=arm64 "${options[@]}" \
    --dpkgopt="path-include=$modules/drivers/media/"{mc,v4l2-core}'*' \
    --include="$(list_dependencies emosense emosense-appliance)" \
    --include=systemd-sysv,udev,dbus,kmod,linux-image-arm64,openssh-server,systemd-timesyncd,dosfstools \
    --include=network-manager,libpam-systemd,libpython3.13-dev,zstd,busybox,overlayroot

for program in "${deferred_programs[@]}"; do
    rm "$target$program"
    chroot "$target" dpkg-divert --local --rename --remove "$program"
done
echo MODULES=list >"$target/etc/initramfs-tools/conf.d/modules"
printf '%s\n' virtio_pci virtio_blk bcm2835 bcm2835_dma mmc_block ext4 crc32c_generic overlay \
    >>"$target/etc/initramfs-tools/modules"
run_in_root "$target" update-initramfs -c -k "$(ls "$target/usr/lib/modules")"
compile_python_natively "$target"

# Debian has no lgpio, so it is cross-built from its source.
run_in_overlay build --bind="$target:/mnt" --chdir=/tmp bash -ec '
    python3 -m pip download -q --no-deps --no-binary=:all: --no-build-isolation lgpio==0.2.2.0
    tar -xf lgpio-*.tar.gz --strip-components=1
    swig -python lgpio.i
    aarch64-linux-gnu-gcc -w -O2 -shared -fPIC -pthread -Isrc -I/usr/include/python3.13 \
        src/lg*.c src/rgpiod.c lgpio_wrap.c -o _lgpio.so
    cp _lgpio.so lgpio.py /mnt/usr/lib/python3/dist-packages'
