"""A working copy of the SD card image, and QEMU to boot it."""

import contextlib
import socket
import subprocess
from pathlib import Path

from shell import run_shell

IMAGE_DIRECTORY = Path("/card")
IMAGE_PATH = IMAGE_DIRECTORY / "booted.img"
WRITE_LOG_PATH = IMAGE_DIRECTORY / "writes.log"
BOOT_PARTITION = f"{IMAGE_PATH}@@8M"
MONITOR_SOCKET_PATH = "/tmp/monitor"
TIMEOUT_SECONDS = 1500  # for any one operation under emulation
# Each of these kernel features is expensive to emulate.
FAST_KERNEL_ARGUMENTS = "mitigations=off init_on_alloc=0 apparmor=0 audit=0"
VIRT_OPTIONS = (
    "-M virt -cpu cortex-a53 -m 512M -device virtio-rng-pci "
    "-netdev tap,id=lan,ifname=lan,script=no,downscript=no -device virtio-net-pci,netdev=lan,romfile="
)
GENERIC_MACHINE = f"{VIRT_OPTIONS} -drive file={IMAGE_PATH},format=raw,if=virtio"
WRITE_LOGGING_MACHINE = (
    f"{VIRT_OPTIONS} -drive driver=blklogwrites,file.driver=file,file.filename={IMAGE_PATH},log.driver=file,"
    f"log.filename={WRITE_LOG_PATH},log-super-update-interval=1,if=virtio"
    " -global virtio-blk-device.request-merging=off"  # blklogwrites cannot log a merged write
)
PI_3_MACHINE = (
    f"-M raspi3b -dtb {IMAGE_DIRECTORY}/pi3.dtb -drive file={IMAGE_PATH},format=raw,if=sd -nic none"
)


def connect_network():
    run_shell("ip link show lan || { ip tuntap add lan mode tap; ip address add 192.0.2.1/24 dev lan; }")
    run_shell("ip link set lan up; systemctl start avahi-daemon")


def reset_image():
    run_shell(f"cp --sparse=always {IMAGE_DIRECTORY}/card.img {IMAGE_PATH}")


def read_boot_file(name):
    return run_shell(f"mtype -i {BOOT_PARTITION} ::{name}")


def write_boot_file(name, contents):
    subprocess.run(["mcopy", "-o", "-i", BOOT_PARTITION, "-", f"::{name}"], input=contents, check=True)


def list_boot_files():
    return run_shell(f"mdir -b -i {BOOT_PARTITION}").replace("::/", "").split()


@contextlib.contextmanager
def boot_machine(machine_options, extra_kernel_arguments=""):
    """Boot with the image's cmdline.txt, as a Pi's firmware does, and yield the QEMU process.

    Leaving the block kills QEMU, which simulates a power loss.
    """
    command = (
        f"qemu-system-aarch64 {machine_options} -kernel {IMAGE_DIRECTORY}/kernel"
        f" -initrd {IMAGE_DIRECTORY}/initrd -no-reboot -display none"
        f" -serial file:{IMAGE_DIRECTORY}/console.log -monitor unix:{MONITOR_SOCKET_PATH},server,nowait"
    )
    kernel_arguments = (
        f"{read_boot_file('cmdline.txt')} {extra_kernel_arguments} {FAST_KERNEL_ARGUMENTS}"
        " systemd.journald.forward_to_console=1 quiet"
    )
    with subprocess.Popen([*command.split(), "-append", kernel_arguments]) as qemu:
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                qemu.wait(10)
            assert qemu.returncode is None, f"QEMU exited at startup with status {qemu.returncode}"
            yield qemu
        finally:
            qemu.kill()


def read_register(address):
    """Return the 32-bit value at the physical `address`, through the QEMU monitor."""
    with socket.socket(socket.AF_UNIX) as monitor:
        assert monitor.connect_ex(MONITOR_SOCKET_PATH) == 0
        monitor.sendall(f"xp /wx {address:#x}\n".encode())
        return next(int(line.split()[1], 16) for line in monitor.makefile() if f"{address:x}: " in line)
