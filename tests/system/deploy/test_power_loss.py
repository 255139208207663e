"""Power loss at many points of a first boot and of a settings change.

QEMU logs every write to the SD card. For each crash point, the boot partition is restored to its contents
after that write. The appliance's units then run on it: fsck, the mount, the state image and provisioning.
"""

import json
import random
import re
import struct
from typing import NamedTuple

import emulator
import pytest
from emulator import TIMEOUT_SECONDS
from remote_client import RemoteClient
from shell import wait_until

SECTOR_BYTES = 512
PARTITION_OFFSET_BYTES, PARTITION_BYTES = 8 << 20, 120 << 20  # of the boot partition
METADATA_BYTES = 2 << 20  # the start of the partition, which holds both FATs and the root directory
DISCARD_FLAG = 4
RANDOM_SAMPLE_COUNT = 6
CONFIG_TEMPLATE = b'[device]\nid = "%s"\n[camera]\nsource = "demo"\nfps = 2\n'
UNMOUNT_SCRIPT = """/usr/libexec/emosense/mask-state --undo
    systemctl stop emosense emosense-storage boot-firmware.mount 'systemd-fsck@*bootfs*'
    rm -rf /var/lib/emosense/* /run/motd.d/emosense; blockdev --flushbufs /dev/vda1"""
RECOVER_SCRIPT = """systemctl start emosense-card; cat /var/lib/emosense-card/record.json; echo; echo @@
    cat /boot/firmware/EMOSENSE.txt; echo @@; ls -A /boot/firmware /var/lib/emosense"""


class LoggedWrite(NamedTuple):
    log_index: int
    offset: int  # in bytes from the start of the boot partition
    contents: bytes


def count_log_entries():
    """Return the entry count of the write log, which has the format of Linux's dm-log-writes."""
    with emulator.WRITE_LOG_PATH.open("rb") as log:
        return struct.unpack("<16xQ", log.read(24))[0]


def read_boot_partition_writes():
    with emulator.WRITE_LOG_PATH.open("rb") as log:
        log.seek(SECTOR_BYTES)
        for log_index in range(count_log_entries()):
            sector, sector_count, flags = struct.unpack_from("<3Q", log.read(SECTOR_BYTES))
            contents = b"" if flags & DISCARD_FLAG else log.read(sector_count * SECTOR_BYTES)
            offset = sector * SECTOR_BYTES - PARTITION_OFFSET_BYTES
            if contents and 0 <= offset < PARTITION_BYTES:
                yield LoggedWrite(log_index, offset, contents)


def restore_boot_partition(contents):
    with emulator.IMAGE_PATH.open("r+b") as image:
        image.seek(PARTITION_OFFSET_BYTES)
        image.write(contents)


@pytest.fixture
def boot_partition():
    """The contents of the boot partition before the first boot."""
    emulator.connect_network()
    emulator.reset_image()
    emulator.write_boot_file("emosense.toml", CONFIG_TEMPLATE % b"attic")
    emulator.WRITE_LOG_PATH.write_bytes(b"")
    with emulator.IMAGE_PATH.open("rb") as image:
        image.seek(PARTITION_OFFSET_BYTES)
        yield bytearray(image.read(PARTITION_BYTES))
    emulator.WRITE_LOG_PATH.unlink()


def test_info_file_settings_and_state_are_intact_after_each_power_loss(boot_partition):
    with emulator.boot_machine(emulator.WRITE_LOGGING_MACHINE):
        client = RemoteClient()
        provisioned_index = count_log_entries()
        wait_until(lambda: client.get_state()["status"] == "ok", TIMEOUT_SECONDS)
        # Overwrite in place with the same length, as if the SD card had been edited on another computer.
        edit_command = "sed s/attic/porch/ emosense.toml >/run/edited; cat /run/edited 1<>emosense.toml"
        client.run_ssh(f"cd /boot/firmware; {edit_command}; sync", "root")
        edited_index = count_log_entries()
        client.run_ssh("systemctl restart emosense; emosense pause", "root")
        paused_index = count_log_entries()

        client.run_ssh(UNMOUNT_SCRIPT, "root")
        writes = [write for write in read_boot_partition_writes() if write.log_index < paused_index]
        # FAT has no journal, so most crash points follow a metadata write.
        metadata_indices = [write.log_index for write in writes if write.offset < METADATA_BYTES]
        rng = random.Random(0)
        crash_indices = {
            # The writes around the creation and the update of EMOSENSE.txt.
            *[index for index in metadata_indices if index < provisioned_index][-6:],
            *[index for index in metadata_indices if index > edited_index][:8],
            *rng.sample(metadata_indices, RANDOM_SAMPLE_COUNT),
            *(write.log_index for write in rng.sample(writes, RANDOM_SAMPLE_COUNT)),
            writes[-1].log_index,
        }
        for write in writes:
            boot_partition[write.offset : write.offset + len(write.contents)] = write.contents
            if write.log_index not in crash_indices:
                continue
            restore_boot_partition(boot_partition)
            record_text, info_text, listing = client.run_ssh(RECOVER_SCRIPT, "root").split("@@")
            record = json.loads(record_text[record_text.index('{"password"') :])
            device_id = record["boot"]["device"]["id"]
            print(f"power loss after write {write.log_index}: {device_id}; {' '.join(listing.split())}")
            expected = client.info_text.replace("attic", device_id).replace(
                client.password, record["password"]
            )
            assert info_text.strip() == expected
            assert record["password"] == client.password or write.log_index < provisioned_index
            assert device_id == "porch" or write.log_index < edited_index
            assert not re.search(r"PROBLEM|unfinished|damaged|\.part(?=.*/var/lib)", listing, re.S)
            client.run_ssh(UNMOUNT_SCRIPT, "root")
        print(f"{len(crash_indices)} crash points among {len(writes)} writes")
        client.run_ssh("systemctl start emosense", "root")
        assert client.get_state()["status"] == "paused"
        assert ".part" not in client.run_ssh("ls -A /var/lib/emosense", "root")
