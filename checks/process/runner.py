"""The one runner for child processes. A crash, a signal or a hang is a result.

A child reports by appending JSON objects, one on a line, to the file that the environment
variable TVMDOCTOR_RESULTS names. What it wrote before it died is kept.
"""

import contextlib
import errno
import json
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, TypeVar

from msgspec import Struct

from tvmdoctor.checks.child.process import Process
from tvmdoctor.checks.process.tree import MARK_VARIABLE, end_tree
from tvmdoctor.kb.results import Status

KEPT_BYTES = 512 << 10  # Of the start of the output, and as much of its end.
SEARCH_PATHS = ("PYTHONPATH", "TVM_LIBRARY_PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PATH")
_POLL_SECONDS = 0.05
# Windows has no signals: a crash is an exit status. The words are those of the same crash on Unix.
_WINDOWS_CRASHES = {
    0xC0000005: "Segmentation fault (access violation, 0xC0000005)",
    0xC0000006: "Bus error (in-page error, 0xC0000006)",
    0xC000001D: "Illegal instruction (0xC000001D)",
    0xC0000094: "Floating point exception (integer division by zero, 0xC0000094)",
    0xC00000FD: "Segmentation fault (stack overflow, 0xC00000FD)",
    0xC0000374: "Aborted  (heap corruption, 0xC0000374)",
    0xC0000409: "Aborted  (abort or stack buffer overrun, 0xC0000409)",
}

T = TypeVar("T")
Message = dict[str, Any]
_thread = threading.local()


class ChildResult(Struct, kw_only=True):
    returncode: int | None  # Negative for a signal. None if it timed out or could not start.
    output: str  # Standard output and standard error, interleaved.
    messages: list[Message]
    seconds: float
    timed_out: bool = False

    @property
    def status(self) -> Status:
        if self.timed_out:
            return "timed-out"
        if self.returncode == 0:
            return "passed"
        return "crashed" if death_notice(self.returncode) else "failed"

    def transcript(self) -> str:
        """The output as a terminal shows it, where the shell names a fatal signal."""
        notice = death_notice(self.returncode)
        return f"{self.output}\n{notice}\n" if notice else self.output


def death_notice(returncode: int | None) -> str | None:
    """The words in which a shell reports a death by signal, such as "Segmentation fault"."""
    if returncode is None or returncode >= 0:
        return _WINDOWS_CRASHES.get(returncode or 0)
    names = {"SIGSEGV": "Segmentation fault", "SIGILL": "Illegal instruction", "SIGABRT": "Aborted"}
    try:
        name = signal.Signals(-returncode).name
    except ValueError:
        return f"Killed by signal {-returncode}"
    return names.get(name) or signal.strsignal(-returncode) or name


def run_child(
    command: Sequence[str | Path],
    *,
    timeout: float,
    env: Mapping[str, str] | None = None,
    files: Mapping[str, str] | None = None,
    own_temp: bool = True,
    on_message: Callable[[Message], None] | None = None,
    quiet_timeout: float | None = None,
) -> ChildResult:
    """Run `command` in a scratch folder that holds `files`, then end its whole process tree.

    `env` adds to the tool's environment. With `own_temp` the child's temporary files go into
    the scratch folder too. `quiet_timeout` limits the wait for each next message.
    """
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="tvmdoctor-", ignore_cleanup_errors=True) as folder:
        results, work = Path(folder, "results"), Path(folder, "work")
        work.mkdir()
        for name, text in (files or {}).items():
            (work / name).write_text(text, encoding="utf-8")
        mark = os.path.basename(folder)
        added = {"TVMDOCTOR_RESULTS": str(results), MARK_VARIABLE: mark}
        added |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), folder) if own_temp else {}
        with results.open("w+b") as channel:
            try:
                process = subprocess.Popen(
                    command,
                    cwd=work,
                    env=_environment() | added | dict(env or {}),
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    bufsize=0,
                    start_new_session=True,
                )
            except OSError as error:
                reason = f"{command[0]}: {error.strerror or error}"
                return ChildResult(returncode=None, output=reason, messages=[], seconds=0.0)
            inbox = _Inbox(channel, on_message)
            try:
                output = _BoundedOutput(process)
                timed_out = _wait(process, inbox, started + timeout, quiet_timeout)
            finally:
                end_tree(process, mark)
            inbox.collect()
    return ChildResult(
        returncode=None if timed_out else process.returncode,
        output=output.text(),
        messages=inbox.messages,
        seconds=time.monotonic() - started,
        timed_out=timed_out,
    )


class _TrackedProcess(Process):
    """Also ends descendants that left its session, and stops when `run_together` is cancelled."""

    def __init__(self, command: Sequence[str | Path], folder: str, env: dict[str, str]) -> None:
        self._mark = env[MARK_VARIABLE]
        super().__init__(command, folder, env)

    def kill_tree(self, popen: "subprocess.Popen[bytes]") -> None:
        end_tree(popen, self._mark)

    def check_cancelled(self) -> None:
        if any(event.is_set() for event in getattr(_thread, "cancellations", ())):
            raise KeyboardInterrupt


@contextlib.contextmanager
def start_child(
    command: Sequence[str | Path],
    env: Mapping[str, str] | None = None,
    folder: Path | None = None,
    files: Mapping[str, str] | None = None,
    own_temp: bool = True,
) -> Iterator[Process]:
    """Start `command` in `folder`, or in a scratch folder. Afterwards, end its process tree.

    `env` adds to the tool's environment. `files` are written into the working folder first.
    With `own_temp` the child's temporary files are removed too.
    """
    with tempfile.TemporaryDirectory(prefix="tvmdoctor-", ignore_cleanup_errors=True) as scratch:
        folder = folder or Path(scratch, "work")
        folder.mkdir(exist_ok=True)
        for name, text in (files or {}).items():
            (folder / name).write_text(text, encoding="utf-8")
        added = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), scratch) if own_temp else {}
        added |= {MARK_VARIABLE: os.path.basename(scratch), **(env or {})}
        process = _TrackedProcess(command, str(folder), added)
        try:
            yield process
        finally:
            process.end()


def run_together(jobs: Sequence[Callable[[], T]], workers: int = 32) -> list[T]:
    """Run jobs that call `run_child` in parallel. Ctrl-C or an error ends every job's children."""
    outer: list[threading.Event] = getattr(_thread, "cancellations", [])
    cancelled = threading.Event()

    def run(job: Callable[[], T]) -> T:
        _thread.cancellations = [*outer, cancelled]
        return job()

    with ThreadPoolExecutor(workers) as pool:
        try:
            return list(pool.map(run, jobs))
        finally:
            cancelled.set()


def _environment() -> dict[str, str]:
    """The user's environment, with search paths that still resolve from the scratch folder."""
    environment = dict(os.environ, TOPHUB_LOCATION="NONE", PYTHONUNBUFFERED="1")
    for name in SEARCH_PATHS:
        if environment.get(name):
            entries = environment[name].split(os.pathsep)
            environment[name] = os.pathsep.join(map(os.path.abspath, entries))
    return environment


def _wait(
    process: "subprocess.Popen[bytes]", inbox: "_Inbox", deadline: float, quiet: float | None
) -> bool:
    """Return whether time ran out."""
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_SECONDS)
            return False
        if any(event.is_set() for event in getattr(_thread, "cancellations", ())):
            raise KeyboardInterrupt
        inbox.collect()
        now = time.monotonic()
        if now > deadline or (quiet is not None and now > inbox.last_arrival + quiet):
            return True


class _Inbox:
    def __init__(self, channel: IO[bytes], on_message: Callable[[Message], None] | None) -> None:
        self.messages: list[Message] = []
        self.last_arrival = time.monotonic()
        self._channel, self._on_message, self._partial = channel, on_message, b""

    def collect(self) -> None:
        *lines, self._partial = (self._partial + self._channel.read()).split(b"\n")
        for line in lines:
            try:
                message = json.loads(line)
            except ValueError:
                continue  # A child that died in the middle of a line.
            self.messages.append(message)
            self.last_arrival = time.monotonic()
            if self._on_message:
                self._on_message(message)


class _BoundedOutput:
    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self._head, self._tail, self._cut = bytearray(), bytearray(), False
        self._reader = threading.Thread(target=self._read, args=(process.stdout,), daemon=True)
        self._reader.start()

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe:
            while block := pipe.read(1 << 16):
                (self._head if len(self._head) < KEPT_BYTES else self._tail).extend(block)
                if len(self._tail) > KEPT_BYTES:
                    del self._tail[:-KEPT_BYTES]
                    self._cut = True

    def text(self) -> str:
        # A process that escaped may hold the pipe open: never wait for the end of the file.
        self._reader.join(2)
        gap = b"\n[output left out]\n" if self._cut else b""
        return (bytes(self._head) + gap + bytes(self._tail)).decode(errors="replace")


def lacks_scratch_space(error: OSError) -> bool:
    """Whether a child could not start because the temporary folder is full or unusable."""
    return error.errno == errno.ENOSPC or "temporary directory" in str(error)
