"""Driving a command through a pseudo-terminal that is its controlling terminal."""

import fcntl
import os
import select
import struct
import subprocess
import termios
import time


class Terminal:
    def __init__(self, command, columns=80, env=None, **options):
        self._master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
        self.output, self._deadline = "", time.monotonic() + 240
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, command)],
            stdin=slave,
            stdout=slave,
            stderr=slave,
            env=os.environ | {"TERM": "xterm", "NO_COLOR": ""} | (env or {}),
            **options,
        )
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        os.close(self._master)  # Hangs up on whatever still runs.
        self.process.kill()
        self.process.wait()

    def type(self, keys):
        os.write(self._master, keys.encode())

    def wait_for(self, text):
        while text not in self.output:
            assert self._read(), f"ended before {text!r}:\n{self.output}"

    def finish(self):
        while self._read():
            pass
        return self.process.wait(60)

    def _read(self):
        left = self._deadline - time.monotonic()
        assert left > 0 and select.select([self._master], [], [], left)[0], f"hangs: {self.output}"
        try:
            block = os.read(self._master, 1 << 16)
        except OSError:
            return False
        self.output += block.decode(errors="replace")
        return bool(block)
