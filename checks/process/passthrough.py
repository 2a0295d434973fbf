"""Running the user's own command with its output, signals and exit status passed through.

Unlike a probe, it keeps its terminal, its input and its process group, and has no deadline.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence

_FORWARDED = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGWINCH")
_SENT_BY_KERNEL = 0x80  # Linux's si_code for a signal that the terminal sent to the whole group.
_POLL_SECONDS = 0.05
_LINGER_SECONDS = 2.0

# Takes the file descriptor that the bytes went to, and the bytes.
OnOutput = Callable[[int, bytes], None]


def run_passing_through(command: Sequence[str], on_output: OnOutput, stdout: int = 1) -> int:
    """Return the status, negative for a signal. The command's output goes to `stdout`."""
    channels = [_Channel(stdout, on_output)]
    if not os.path.sameopenfile(stdout, 2):
        channels.append(_Channel(2, on_output))
    try:
        process = subprocess.Popen(command, stdout=channels[0].inlet, stderr=channels[-1].inlet)
    finally:
        for channel in channels:
            os.close(channel.inlet)
    with _held_signals() as next_signal:
        for channel in channels:
            channel.start()
        while process.poll() is None:
            number, from_terminal = next_signal()
            if number and number == getattr(signal, "SIGWINCH", None):
                for channel in channels:
                    channel.copy_window_size()
            elif number and not from_terminal:
                process.send_signal(number)
        for channel in channels:
            channel.drain()
    return process.returncode


class _Channel(threading.Thread):
    """A pipe, or a pseudo-terminal if `destination` is a terminal, so that progress bars draw."""

    def __init__(self, destination: int, on_output: OnOutput) -> None:
        super().__init__(daemon=True)
        self._destination, self._on_output = destination, on_output
        self._is_terminal = os.isatty(destination) and hasattr(os, "openpty")
        self._outlet, self.inlet = os.openpty() if self._is_terminal else os.pipe()
        self._waiting_since: float | None = None
        self._bytes_passed = 0
        if self._is_terminal:
            import termios

            settings = termios.tcgetattr(self.inlet)
            settings[1] &= ~termios.OPOST  # The real terminal adds the carriage returns.
            termios.tcsetattr(self.inlet, termios.TCSANOW, settings)
            self.copy_window_size()

    def copy_window_size(self) -> None:
        if self._is_terminal:
            import fcntl
            import termios

            with contextlib.suppress(OSError):
                size = fcntl.ioctl(self._destination, termios.TIOCGWINSZ, bytes(8))
                fcntl.ioctl(self._outlet, termios.TIOCSWINSZ, size)

    def run(self) -> None:
        # If our reader goes away, closing the outlet tells the command the same.
        with contextlib.suppress(OSError), open(self._outlet, "rb", buffering=0) as outlet:
            while True:
                self._waiting_since = time.monotonic()
                block = outlet.read(1 << 16)
                self._waiting_since = None
                if not block:
                    return
                self._on_output(self._destination, block)
                rest = memoryview(block)
                while rest:
                    rest = rest[os.write(self._destination, rest) :]
                self._bytes_passed += len(block)

    def drain(self) -> None:
        """Pass on what is left. A server that the command left behind may never close its end."""
        started, limit = time.monotonic(), self._bytes_passed + (4 << 20)
        while self.is_alive() and self._bytes_passed < limit:
            self.join(_POLL_SECONDS)
            waiting, now = self._waiting_since, time.monotonic()
            if waiting and (now - max(waiting, started) > 0.3 or now - started > _LINGER_SECONDS):
                return


@contextlib.contextmanager
def _held_signals() -> Iterator[Callable[[], tuple[int | None, bool]]]:
    """Yield a function that waits briefly for a signal, and says whether the terminal sent it."""
    numbers = [getattr(signal, name) for name in _FORWARDED if hasattr(signal, name)]
    arrived: list[int] = []
    previous = {n: signal.signal(n, lambda number, _: arrived.append(number)) for n in numbers}

    def next_signal() -> tuple[int | None, bool]:
        if sys.platform == "linux" and not arrived:
            info = signal.sigtimedwait(numbers, _POLL_SECONDS)
            return (info.si_signo, info.si_code == _SENT_BY_KERNEL) if info else (None, False)
        if not arrived:
            time.sleep(_POLL_SECONDS)
            return None, False
        number = arrived.pop(0)
        return number, os.isatty(0) and signal.Signals(number).name in ("SIGINT", "SIGQUIT")

    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        yield next_signal
    finally:
        if sys.platform == "linux":
            signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
        for number, handler in previous.items():
            signal.signal(number, handler)
