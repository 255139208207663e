"""LEDs and a push button, through gpiozero."""

import os
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from emosense.common.errors import SYSTEM_PACKAGES_REMEDY, PinError
from emosense.firmware import board

PIN_FACTORY_VARIABLE = "GPIOZERO_PIN_FACTORY"
HEADER_CHIP_LABELS = ("pinctrl-rp1", "pinctrl-bcm2711", "pinctrl-bcm2835")
DEBOUNCE_SECONDS = 0.05
_open_lock = threading.Lock()  # gpiozero creates its pin factory lazily, which is not thread-safe


def is_available() -> bool:
    return PIN_FACTORY_VARIABLE in os.environ or board.is_raspberry_pi()


@contextmanager
def open_leds(
    pins: Collection[int], active_low: Collection[int] = ()
) -> Iterator[Callable[[Collection[int]], None]]:
    """Yield a function that turns on exactly the LEDs whose pins it is given. All are turned off on exit.

    `pins` are BCM numbers. The LEDs in `active_low` are on when their pin is low.
    """
    with ExitStack() as stack:
        leds = {}
        for pin in pins:
            leds[pin] = stack.enter_context(_open_device("LED", pin, active_high=pin not in active_low))
            stack.callback(leds[pin].off)
        active_pins: set[int] = set()

        def set_active_pins(requested_pins: Collection[int]) -> None:
            for pin in active_pins.symmetric_difference(requested_pins):
                leds[pin].value = pin in requested_pins
            active_pins.clear()
            active_pins.update(requested_pins)

        yield set_active_pins


@contextmanager
def open_button(pin: int, on_press: Callable[[], None]) -> Iterator[None]:
    """Call `on_press` for each debounced press of the button on BCM `pin`, until the block exits."""
    with _open_device("Button", pin, bounce_time=DEBOUNCE_SECONDS) as device:
        device.when_pressed = on_press
        yield


def _open_device(class_name: str, pin: int, **options: Any) -> Any:
    with _open_lock:
        import gpiozero

        try:
            # By default gpiozero tries each pin factory in turn, and reports only the last one's error.
            if not gpiozero.Device.pin_factory and os.environ.get(PIN_FACTORY_VARIABLE, "lgpio") == "lgpio":
                from gpiozero.pins.lgpio import LGPIOFactory

                gpiozero.Device.pin_factory = LGPIOFactory(_find_header_chip())
            return getattr(gpiozero, class_name)(pin, **options)
        except Exception as error:  # each pin factory has its own exception types
            raise PinError(f"GPIO {pin} cannot be used: {error}", _get_remedy(error)) from error


def _find_header_chip() -> int | None:
    """Return the kernel-dependent number of the pin header's gpiochip, or None to use gpiozero's default."""
    import lgpio

    for device in board.list_devices("gpiochip[0-9]*"):
        chip_number = int(device.name.removeprefix("gpiochip"))
        with suppress(lgpio.error):
            handle = lgpio.gpiochip_open(chip_number)
            try:
                if lgpio.gpio_get_chip_info(handle)[3] in HEADER_CHIP_LABELS:
                    return chip_number
            finally:
                lgpio.gpiochip_close(handle)
    return None


def _get_remedy(error: Exception) -> str | None:
    if isinstance(error, ImportError):
        return f"run `sudo apt install python3-lgpio`, {SYSTEM_PACKAGES_REMEDY}"
    # lgpio has a single exception class with no error code, so only the message identifies the cause.
    if "busy" in str(error):
        return "stop the program that holds the pin (`gpioinfo` names it), or choose another pin"
    if "gpiochip" in str(error):
        return "the sensor's user needs the group of /dev/gpiochip*: `sudo adduser USER gpio`"
    return None
