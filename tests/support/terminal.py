"""Runs `emosense` with a pseudo-terminal as stdin, and with stdout and stderr piped."""

import os
import pty
import subprocess
import sys
import termios

from tests.support.polling import wait_until

LOCAL_MODES_INDEX = 3  # in the list that `tcgetattr` returns


class Terminal:
    def __init__(self, *arguments, env):
        self._master_fd, self._slave_fd = pty.openpty()
        self.process = subprocess.Popen(
            [sys.executable, "-m", "emosense", *arguments],
            env=env,
            stdin=self._slave_fd,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def wait_for_prompt(self, text):
        """Wait for `text` on stderr and then for non-canonical mode, since entering it discards input."""
        assert any(text in line for line in self.process.stderr), f"process exited without printing {text!r}"
        wait_until(lambda: not termios.tcgetattr(self._slave_fd)[LOCAL_MODES_INDEX] & termios.ICANON)

    def press_key(self, key):
        os.write(self._master_fd, key.encode())

    def close(self):
        self.process.kill()
        self.process.communicate()
        os.close(self._master_fd)
        os.close(self._slave_fd)
