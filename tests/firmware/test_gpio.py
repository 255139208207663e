"""Runs the real gpiozero and its lgpio pin factory against a mock lgpio module."""

import sys
from unittest.mock import MagicMock

import pytest
from gpiozero import Device
from gpiozero.pins.local import LocalPiFactory

from emosense.firmware import board, gpio

PI_5_REVISION = 0xD04170


@pytest.mark.parametrize(
    ("labels", "expected_chip"),
    [
        ({11: "gpio-brcmstb@107d508500", 12: "gpio-brcmstb@107d517c00", 15: "pinctrl-rp1"}, 15),
        ({0: "gpio-brcmstb@107d508500", 4: "pinctrl-rp1"}, 4),
        ({0: "raspberrypi-exp-gpio", 1: "pinctrl-bcm2711"}, 1),
    ],
)
def test_header_chip_is_found_by_label(tmp_path, monkeypatch, labels, expected_chip):
    def open_chip(chip_number):
        if chip_number not in labels:
            raise lgpio.error("can not open gpiochip")
        return chip_number

    lgpio = MagicMock(error=type("error", (Exception,), {}), gpiochip_open=open_chip)
    lgpio.gpio_get_chip_info = lambda handle: [0, 54, f"gpiochip{handle}", labels[handle]]
    (tmp_path / "dev").mkdir()
    for chip_number in labels:
        (tmp_path / f"dev/gpiochip{chip_number}").touch()
    monkeypatch.setattr(board, "ROOT", tmp_path)
    monkeypatch.setitem(sys.modules, "lgpio", lgpio)
    monkeypatch.delitem(sys.modules, "gpiozero.pins.lgpio", raising=False)
    monkeypatch.delenv(gpio.PIN_FACTORY_VARIABLE, raising=False)
    monkeypatch.setattr(LocalPiFactory, "_get_revision", lambda _: PI_5_REVISION)
    monkeypatch.setattr(Device, "pin_factory", None)
    with gpio.open_leds([17]):
        assert lgpio.gpio_claim_output.call_args.args[:2] == (expected_chip, 17)
    Device.pin_factory.close()
