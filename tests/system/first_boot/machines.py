"""A container and an emulated board that boot a prepared card, with outbound network access."""

import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.polling import find_free_port, wait_until

PARTITION_OFFSET_BYTES, ROOT_OFFSET_BYTES = 8 << 20, 128 << 20
BOARD_OPTIONS = "-M virt -cpu cortex-a53 -m 512M -display none"
CONSOLE_ARGUMENTS = ("systemd.journald.forward_to_console=1", "systemd.show_status=no")


def run_command(*command, **options):
    """Assert that `command` succeeds, and return its stripped stdout."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
    return result.stdout.strip()


class Machine:
    """`root` is a copy of the cached root `root_name`. Leaving the block of `boot()` cuts the power."""

    root_name: str
    timeout_seconds: float  # for any one stage

    def __init__(self, directory):
        self.directory, self.root = directory, directory / "root"
        self.console_path = directory / "console.log"
        self.client_prefix = []  # a command that runs its arguments on the machine's network
        self.ports = {22: 22, 80: 80, 1883: 1883}  # on 127.0.0.1 there, by the machine's port
        run_command(Path(__file__).with_name("prepare-root.sh"), self.root_name, self.root)

    def read_console(self):
        return self.console_path.read_text(errors="replace")

    def wait_for_console(self, text):
        """Block until this boot's console has `text`. Fails as soon as the install has failed."""
        deadline = time.monotonic() + self.timeout_seconds
        while text not in (console := self.read_console()):
            assert "could not be installed" not in console, console[-6000:]
            assert time.monotonic() < deadline, f"{text!r} did not appear:\n{console[-6000:]}"
            time.sleep(self.timeout_seconds / 20_000)

    def run_client(self, *command):
        return run_command(*self.client_prefix, *command)


class Container(Machine):
    """Runs natively under systemd-nspawn. A power cut kills every process, but loses no written data."""

    root_name, timeout_seconds = "lite", 1800

    def insert_card(self, boot_partition):
        run_command("cp", "-rT", boot_partition, self.root / "boot/firmware")

    def read_boot_file(self, name):
        return (self.root / "boot/firmware" / name).read_text()

    def list_boot_files(self):
        return [path.name for path in (self.root / "boot/firmware").iterdir()]

    @contextmanager
    def boot(self):
        with start_process("unshare", "--net", "sleep", "infinity") as holder:
            namespace = Path(f"/proc/{holder.pid}/ns/net")
            wait_until(lambda: namespace.readlink() != Path("/proc/self/ns/net").readlink())
            self.client_prefix = ["nsenter", f"--net={namespace}"]
            options = "--quiet --register=no --keep-unit --resolv-conf=off --timezone=off --console=read-only"
            with (
                start_process("slirp4netns", "--configure", "--disable-host-loopback", holder.pid, "eth0"),
                self.console_path.open("w") as console,
                start_process(
                    *("systemd-nspawn", *options.split(), f"--network-namespace-path={namespace}"),
                    *("--directory", self.root, "--boot", "--", *CONSOLE_ARGUMENTS),
                    *self.read_boot_file("cmdline.txt").split(),
                    stdout=console,
                ) as nspawn,
            ):
                try:
                    yield
                finally:
                    for init_pid in run_command("ps", "-opid=", "--ppid", nspawn.pid).split():
                        os.kill(int(init_pid), signal.SIGKILL)
                    nspawn.wait()


class EmulatedBoard(Machine):
    """A Cortex-A53 with 512 MB, no swap and a clock in the past. A power cut loses the page cache."""

    root_name, timeout_seconds = "lite-board", 4 * 3600

    def __init__(self, directory):
        super().__init__(directory)
        self.ports = {port: find_free_port() for port in self.ports}
        self._image_path, self._monitor_path = directory / "card.img", directory / "monitor"
        self._partition = f"{self._image_path}@@{PARTITION_OFFSET_BYTES}"
        self._device_tree_path = directory / "board.dtb"
        self._write_device_tree()

    def insert_card(self, boot_partition):
        image = self._image_path
        run_command("truncate", "--size=6G", image)
        run_command("sfdisk", image, input="8MiB,120MiB,c\n128MiB,,L\n")
        run_command("mkfs.vfat", "-nbootfs", "-F32", "-s1", "--offset=16384", image, 120 << 10)
        run_command("mcopy", "-s", "-i", self._partition, *boot_partition.iterdir(), "::")
        options = f"offset={ROOT_OFFSET_BYTES},lazy_itable_init=0"
        run_command("mke2fs", "-F", "-text4", "-Lrootfs", "-E", options, "-d", self.root, image, "6016M")

    def read_boot_file(self, name):
        return run_command("mtype", "-i", self._partition, f"::{name}")

    def list_boot_files(self):
        listing = run_command("mdir", "-b", "-i", self._partition)
        return [name.removeprefix("::").strip("/") for name in listing.splitlines()]

    def set_link(self, is_up):
        self._run_monitor_command(f"set_link lan {'on' if is_up else 'off'}")

    @contextmanager
    def boot(self, is_link_up=True):
        forwards = "".join(f",hostfwd=tcp:127.0.0.1:{host}-:{guest}" for guest, host in self.ports.items())
        options = (
            f"{BOARD_OPTIONS} -dtb {self._device_tree_path} -rtc base=2025-10-01 -no-reboot -S"
            f" -drive file={self._image_path},format=raw,if=virtio,cache=unsafe -device virtio-rng-pci"
            f" -netdev user,id=lan,ipv6=off{forwards} -device virtio-net-pci,netdev=lan,romfile="
            f" -serial file:{self.console_path} -monitor unix:{self._monitor_path},server,nowait"
            f" -kernel {next(self.root.glob('boot/vmlinuz-*'))}"
            f" -initrd {next(self.root.glob('boot/initrd.img-*'))}"
        )
        # The last argument for a key wins, so these replace the Pi's root and console.
        kernel_arguments = (
            f"{self.read_boot_file('cmdline.txt')} root=LABEL=rootfs console=ttyAMA0 net.ifnames=0 quiet"
            f" mitigations=off init_on_alloc=0 apparmor=0 audit=0 {' '.join(CONSOLE_ARGUMENTS)}"
            " systemd.mask=serial-getty@ttyAMA0.service systemd.ssh_auto=no"
            " systemd.wants=activity-led.service"
        )
        self._monitor_path.unlink(missing_ok=True)
        with start_process("qemu-system-aarch64", *options.split(), "-append", kernel_arguments):
            wait_until(self._monitor_path.exists)
            self.set_link(is_link_up)
            self._run_monitor_command("cont")
            yield

    def _write_device_tree(self):
        """Write QEMU's device tree with an added GPIO LED, which is named as the Pi's green one."""
        path = self._device_tree_path
        run_command("qemu-system-aarch64", *BOARD_OPTIONS.split(), "-nic", "none", "-M", f"dumpdtb={path}")
        gpio_controller = run_command("fdtget", path, "/pl061@9030000", "phandle")
        run_command("fdtput", "-p", "-ts", path, "/leds", "compatible", "gpio-leds")
        run_command("fdtput", "-p", "-ts", path, "/leds/act", "label", "ACT")
        run_command("fdtput", "-ts", path, "/leds/act", "linux,default-trigger", "heartbeat")
        run_command("fdtput", path, "/leds/act", "gpios", gpio_controller, 0, 0)

    def _run_monitor_command(self, command):
        with socket.socket(socket.AF_UNIX) as monitor:
            monitor.connect(str(self._monitor_path))
            monitor.sendall(f"{command}\n".encode())
            output = b""
            while output.count(b"(qemu)") < 2:  # the prompts before and after the command
                chunk = monitor.recv(4096)
                assert chunk, f"QEMU closed its monitor during {command!r}"
                output += chunk


@contextmanager
def start_process(*command, stdout=subprocess.DEVNULL):
    """Yield the process, and kill it on exit."""
    with subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=stdout) as process:
        try:
            yield process
        finally:
            process.kill()
