"""Running the user's command, keeping its output, and watching it for tuning that fails."""

import contextlib
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tvmdoctor.checks.child.process import death_notice
from tvmdoctor.checks.logs.diagnosis import diagnose_text
from tvmdoctor.checks.logs.resolution import NO_RESULTS
from tvmdoctor.checks.process.passthrough import ExitStatus, run_passing_through
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.conclusion import build_report
from tvmdoctor.kb.errors import InputError
from tvmdoctor.kb.results import Finding

_RECENT_BYTES = 1 << 20
# Without these, binary output cannot make the text after it look like no log, or like UTF-16.
_CONTROL_BYTES = bytes(set(range(32)) - set(b"\a\t\n\r\x1b")) + b"\xfe\xff"
_WINDOWS_CTRL_C = 0xC000013A
_WATCH_SECONDS = 1.0
_IDLE_FACTOR = 50  # Monitoring uses about 2% of one core, so that it does not disturb timings.


class Transcript:
    """The command's output, kept in a file with the lines of its two streams unmixed."""

    def __init__(self, path: Path) -> None:
        self.path, self.size, self.has_text = path, 0, False
        self._file = path.open("wb", buffering=0)
        self._lock = threading.Lock()
        self._unfinished: dict[int, bytes] = {}
        self._recent = bytearray()

    def add(self, stream: int, block: bytes) -> None:
        with self._lock:
            data = self._unfinished.get(stream, b"") + block
            cut = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
            cut = cut if len(data) < _RECENT_BYTES else len(data)
            self._unfinished[stream] = data[cut:]
            self._keep(data[:cut])
            self.size += len(block)

    def recent(self) -> str:
        with self._lock:
            data = bytes(self._recent) + b"\n".join(self._unfinished.values())
        return data.decode(errors="replace")

    def close(self, last_line: str) -> None:
        with self._lock:
            for rest in filter(None, [*self._unfinished.values(), last_line.encode()]):
                self._keep(rest + b"\n")
            self._unfinished.clear()
            self._file.close()

    def _keep(self, data: bytes) -> None:
        data = data.translate(None, _CONTROL_BYTES)
        self._recent += data
        del self._recent[:-_RECENT_BYTES]
        with contextlib.suppress(OSError, ValueError):  # A full disk must not stop the user's job.
            self._file.write(data)
            self.has_text = self.has_text or bool(data.strip())


@contextlib.contextmanager
def transcript() -> Iterator[Transcript]:
    try:
        scratch = tempfile.TemporaryDirectory(prefix="tvmdoctor-")
    except OSError as error:  # It must not look as if the command could not start.
        raise InputError(f"the command's output cannot be kept: {error}") from None
    with scratch as folder:
        yield Transcript(Path(folder, "output"))


def run_watched(
    kb: KnowledgeBase,
    command: Sequence[str],
    output: Transcript,
    on_alarm: Callable[[Finding, list[str]], None],
    stdout: int = 1,
) -> ExitStatus:
    """`on_alarm` is called once if every trial fails."""
    finished = threading.Event()

    def watch() -> None:
        pause, seen = _WATCH_SECONDS, 0
        while not finished.wait(pause):
            if output.size > seen:
                started, seen = time.thread_time(), output.size
                if alarm := _alarm(output.recent(), kb):
                    return on_alarm(*alarm)
                pause = min(60, max(_WATCH_SECONDS, _IDLE_FACTOR * (time.thread_time() - started)))
        return None

    watcher = threading.Thread(target=watch, daemon=True)
    starting = threading.Lock()

    def on_output(stream: int, block: bytes) -> None:
        output.add(stream, block)
        # Started from here, the watcher inherits the mask that keeps signals for the main thread.
        if starting.acquire(blocking=False):
            watcher.start()

    status = None
    try:
        ended = run_passing_through(command, on_output, stdout)
        status = ended.status
        return ended
    finally:
        finished.set()
        if watcher.is_alive():
            watcher.join()
        output.close("" if was_stopped(status) else death_notice(status) or "")


def _alarm(text: str, kb: KnowledgeBase) -> tuple[Finding, list[str]] | None:
    log = diagnose_text(text, kb, from_tvm=True)
    findings = filter(measures_nothing, build_report(log, kb).findings)
    return next(((finding, log.surroundings) for finding in findings), None)


def measures_nothing(finding: Finding) -> bool:
    return NO_RESULTS in (finding.rule, *(symptom.rule for symptom in finding.symptoms))


def was_stopped(status: int | None) -> bool:
    """Someone asked the command to end, which is no failure of TVM's."""
    stops = [signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGPIPE", signal.SIGTERM)]
    return status == _WINDOWS_CTRL_C or any(status in (-n, 128 + n) for n in stops)


def describe_exit(status: int) -> str:
    if status >= 0:
        crash = death_notice(status)
        return f"The command {f'crashed: {crash}' if crash else f'exited with status {status}'}."
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    return f"The command was ended by {name} ({death_notice(status)})."
