"""Running the user's own command with its output, signals and exit status passed through.

Unlike a probe, it keeps its terminal, its input and its process group.
"""

import contextlib
import errno
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import psutil

from tvmdoctor.checks.process.output import OnOutput, OutputCopier, is_same_file, is_writable

_FORWARDED = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGWINCH")
_SENT_BY_KERNEL = 0x80  # Linux's si_code for a signal that the terminal sent to the whole group.
_POLL_SECONDS = 0.05


class ExitStatus(NamedTuple):
    """How the command ended."""

    status: int  # Negative for a signal.
    output_error: OSError | None  # Why some of the output could not be written.


def run_passing_through(
    command: Sequence[str],
    on_output: OnOutput,
    stdout: int,
    variables: Mapping[str, str],
    on_start: Callable[[int], None],
    on_exit: Callable[[], None],
) -> ExitStatus:
    """The command's output goes to `stdout`. `on_start` gets its process id, and may start threads:
    they inherit the mask that keeps signals for the main thread."""
    # The command gets a closed or full stream as it is, to meet the error that it would meet.
    errors = OutputCopier(2, on_output) if is_writable(2) else None
    output = errors
    if not (is_writable(stdout) and errors and (stdout == 2 or is_same_file(stdout, 2))):
        output = OutputCopier(stdout, on_output) if is_writable(stdout) else None
    copiers = {copier for copier in (output, errors) if copier}
    with _caught_signals() as next_signal:
        try:
            process = _start(
                command,
                env=_original_environment() | dict(variables),
                stdout=output.inlet if output else None if stdout == 1 else subprocess.DEVNULL,
                stderr=errors.inlet if errors else None,
            )
        finally:
            for copier in copiers:
                os.close(copier.inlet)
        with _blocked_signals():
            for copier in copiers:
                copier.start()
            on_start(process.pid)
            _wait(process, next_signal, copiers)
            on_exit()
    for copier in copiers:
        copier.finish()
    return ExitStatus(
        process.returncode, next((each.error for each in copiers if each.error), None)
    )


def _start(command: Sequence[str], **given: Any) -> "subprocess.Popen[bytes]":
    # Inherited descriptors serve `<(...)`, `3>file` and make's job server.
    options: dict[str, Any] = given | {"close_fds": False}
    try:
        return subprocess.Popen(command, **options)
    except OSError as error:
        if error.errno != errno.ENOEXEC or sys.platform == "win32":
            raise
        # A script without "#!" runs in a shell.
        return subprocess.Popen(["/bin/sh", "-c", 'exec "$@"', "sh", *command], **options)


def _original_environment() -> dict[str, str]:
    """In the C locale, Python sets LC_CTYPE for itself as it starts."""
    environment = dict(os.environ)
    if "LC_CTYPE" in environment and sys.platform != "win32":
        with contextlib.suppress(psutil.Error, SystemError):
            original = psutil.Process().environ().get("LC_CTYPE")
            del environment["LC_CTYPE"]
            environment |= {} if original is None else {"LC_CTYPE": original}
    return environment


def _wait(
    process: "subprocess.Popen[bytes]",
    next_signal: Callable[[], tuple[int | None, bool]],
    copiers: set[OutputCopier],
) -> None:
    workers: dict[int, list[psutil.Process]] = {}
    while process.poll() is None:
        number, from_terminal = next_signal()
        if number and number == getattr(signal, "SIGWINCH", None):
            for copier in copiers:
                copier.copy_window_size()
        elif number and not from_terminal:
            workers[number] = _workers_of(process.pid)
            process.send_signal(number)
    # A shell that dies of a signal does not pass it on. One that handled it has dealt with its own.
    for worker in workers.get(-process.returncode, ()):
        with contextlib.suppress(psutil.Error):
            worker.send_signal(-process.returncode)


def _workers_of(pid: int) -> list[psutil.Process]:
    """The descendants in our process group. One that left the group means to stay."""
    workers = []
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(OSError):
                if hasattr(os, "getpgid") and os.getpgid(child.pid) == os.getpgrp():
                    workers.append(child)
    return workers


def _forwarded() -> list[signal.Signals]:
    """A signal that we were told to ignore, as by nohup, stays ignored in the command too."""
    numbers = [getattr(signal, name) for name in _FORWARDED if hasattr(signal, name)]
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]


@contextlib.contextmanager
def _caught_signals() -> Iterator[Callable[[], tuple[int | None, bool]]]:
    """Yield a function that waits briefly for a signal, and says whether the terminal sent it."""
    numbers, arrived, started = _forwarded(), list[int](), time.monotonic()
    previous = {n: signal.signal(n, lambda number, _: arrived.append(number)) for n in numbers}

    def next_signal() -> tuple[int | None, bool]:
        if sys.platform == "linux" and not arrived:
            # Waking up costs CPU time, so the end of a long job is noticed a little later.
            pause = min(0.5, max(_POLL_SECONDS, (time.monotonic() - started) / 200))
            info = signal.sigtimedwait(numbers, pause)
            return (info.si_signo, info.si_code == _SENT_BY_KERNEL) if info else (None, False)
        if not arrived:
            time.sleep(_POLL_SECONDS)
            return None, False
        number = arrived.pop(0)
        is_key = signal.Signals(number).name in ("SIGINT", "SIGQUIT")
        # Windows sends Ctrl-C to every process of the console, and cannot send it to one.
        return number, is_key and (sys.platform == "win32" or os.isatty(0))

    try:
        yield next_signal
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def _blocked_signals() -> Iterator[None]:
    """Linux says who sent a signal only while it is blocked. The command must not inherit that."""
    if sys.platform != "linux":
        yield
        return
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, _forwarded())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)
