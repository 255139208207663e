"""Runs `emosense`, logging its mock pins to a file and injecting the faults named on standard input.

press PIN        press the button on that GPIO pin
jump SECONDS     move the wall clock forwards or backwards
unsynchronise    report the wall clock as not synchronized
break COMPONENT  raise one exception in that output's thread
"""

import ctypes
import datetime
import os
import sys
import threading
import time
from pathlib import Path

get_real_time = time.time
clock_offset_seconds = 0.0


class OffsetDatetime(datetime.datetime):
    @classmethod
    def now(cls, tz=None):
        return cls.fromtimestamp(time.time(), tz)


def log_pin_changes(path):
    from gpiozero.pins.mock import MockPin

    set_state = MockPin._set_state

    def set_and_log_state(pin, level):
        set_state(pin, level)
        pin.clear_states()  # a mock pin retains every change, which the soak test would measure as a leak
        with path.open("a") as file:
            file.write(f"[{pin.info.name.removeprefix('GPIO')}, {int(level)}, {time.monotonic()}]\n")

    MockPin._set_state = set_and_log_state


def press_button(pin_number):
    from gpiozero import Device

    pin = Device.pin_factory.pin(int(pin_number))
    pin.drive_low()
    pin.drive_high()


def shift_wall_clock(shift_seconds):
    global clock_offset_seconds
    clock_offset_seconds += float(shift_seconds)
    time.time = lambda: get_real_time() + clock_offset_seconds
    sys.modules["emosense.appliance.service.events"].datetime = OffsetDatetime


def unsynchronize_clock(_):
    sys.modules["emosense.firmware.board"].is_clock_synchronized = lambda: False


def raise_in_thread(thread_name):
    """Raise RuntimeError in the thread, once it is outside the lock operations of `threading.Condition`.

    An asynchronous exception there can leave an Event's lock held, which would block the frame loop.
    """
    (thread,) = (thread for thread in threading.enumerate() if thread.name == thread_name)
    while sys._current_frames()[thread.ident].f_code.co_qualname.startswith("Condition._"):
        time.sleep(0.001)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident), ctypes.py_object(RuntimeError))


HANDLERS_BY_COMMAND = {
    "press": press_button,
    "jump": shift_wall_clock,
    "unsynchronise": unsynchronize_clock,
    "break": raise_in_thread,
}


def run_stdin_commands():
    with open(0, "rb", buffering=0, closefd=False) as lines:
        for line in lines:
            command, _, argument = line.decode().strip().partition(" ")
            HANDLERS_BY_COMMAND[command](argument)


if __name__ == "__main__":
    from emosense.appliance.cli.cli import main

    if "PIN_LOG_PATH" in os.environ:
        log_pin_changes(Path(os.environ["PIN_LOG_PATH"]))
    threading.Thread(target=run_stdin_commands, daemon=True).start()
    main(prog_name="emosense")
