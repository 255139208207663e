"""On an emulated Pi 3, the sandboxed service drives GPIO pins through real gpiozero, lgpio and Linux."""

import emulator
from emulator import TIMEOUT_SECONDS
from shell import wait_until

FUNCTION_SELECT_ADDRESS = 0x3F200000  # GPFSEL0 of the BCM2837
LEVEL_ADDRESS = FUNCTION_SELECT_ADDRESS + 0x34  # GPLEV0
RGB_PINS, STATUS_PIN = (17, 27, 22), 23


def is_driven_high(pin):
    is_output = emulator.read_register(FUNCTION_SELECT_ADDRESS + pin // 10 * 4) >> pin % 10 * 3 & 7 == 1
    return is_output and bool(emulator.read_register(LEVEL_ADDRESS) >> pin & 1)


def test_service_drives_leds_and_derives_device_id_from_serial_number():
    emulator.reset_image()
    emulator.write_boot_file("emosense.toml", b'[camera]\nsource = "demo"\nfps = 4\n')
    with emulator.boot_machine(emulator.PI_3_MACHINE, "systemd.mask=NetworkManager.service"):
        wait_until(lambda: "EMOSENSE.txt" in emulator.list_boot_files(), TIMEOUT_SECONDS)
        wait_until(lambda: is_driven_high(STATUS_PIN), TIMEOUT_SECONDS)
        high_pins = wait_until(lambda: [pin for pin in RGB_PINS if is_driven_high(pin)], TIMEOUT_SECONDS)
        wait_until(lambda: not all(map(is_driven_high, high_pins)), TIMEOUT_SECONDS)
        info_text = emulator.read_boot_file("EMOSENSE.txt")
    assert "http://emosense-c0ffee42.local/" in info_text
    assert "emosense/pi-c0ffee42/event" in info_text
    print(f"GPIO {STATUS_PIN} went high; GPIO {high_pins} went high, then low")
