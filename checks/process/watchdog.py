"""Noticing that a job has stalled or run out of time, and taking its stacks."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import psutil

from tvmdoctor.checks.process.capture import Capture
from tvmdoctor.checks.process.stacks import ProcessState, is_lone_fork, kernel_status, read_state

_IDLE_SHARE = 0.02  # Of one core. A loop that sleeps and retries stays below it.
_SAMPLE_SECONDS = 1.0
_GRACE_SECONDS = 3.0  # Between SIGTERM and SIGKILL.
_MOST_PROCESSES = 32
_LOOK_SECONDS = 30.0


class Standstill(NamedTuple):
    """The job when it stalled, or when its time ran out."""

    processes: list[ProcessState]  # The command first.
    left_out: int
    seconds: float  # The limit that was reached.
    is_timeout: bool
    is_working: bool
    silent_seconds: float


class _Usage(NamedTuple):
    user: float
    system: float
    of_children: float  # Those that have ended.
    progress: tuple[object, ...]  # Page faults and system calls that read or write.


_Sample = dict[psutil.Process, _Usage]


class Watchdog(threading.Thread):
    """`on_stall` is called once. After `timeout` the job is ended, and `timed_out` is set."""

    def __init__(
        self,
        capture: Capture,
        printed: Callable[[], int],
        timeout: float | None,
        stall: float | None,
        on_stall: Callable[[Standstill], None],
    ) -> None:
        super().__init__(daemon=True)
        self.timed_out: Standstill | None = None
        self._capture, self._printed, self._on_stall = capture, printed, on_stall
        self._timeout, self._stall = timeout, stall
        self._finished = threading.Event()
        self._spinning: set[psutil.Process] = set()  # Since the job last worked.
        self._started_at = self._printed_at = time.monotonic()

    def stop(self) -> None:
        self._finished.set()

    def run(self) -> None:
        with contextlib.suppress(psutil.Error):
            self._root = psutil.Process(self._capture.pid)
            self._watch()

    def _watch(self) -> None:
        deadline = self._started_at + (self._timeout or float("inf"))
        size, active_at = 0, self._started_at
        before, sampled_at = _Sample(), self._started_at
        while not self._finished.wait(min(_SAMPLE_SECONDS, max(0, deadline - time.monotonic()))):
            now = time.monotonic()
            if size != (size := self._printed()):
                self._printed_at = active_at = now
            if now >= deadline:
                return self._time_out()
            if self._stall and now - sampled_at >= self._stall / 10:
                after = self._sample()
                if _is_working(before, after, now - sampled_at):
                    active_at, self._spinning = now, set()
                self._spinning |= _spinning(before, after)
                before, sampled_at = after, now
                if now - active_at >= self._stall:
                    with contextlib.suppress(Exception):  # The time limit must still hold.
                        self._warn(self._stall)
                    active_at = time.monotonic()
        return None

    def _warn(self, seconds: float) -> None:
        size, standstill = self._printed(), self._look(seconds, is_timeout=False)
        # What spun and is not seen waiting for the pool was at work.
        waiting = {state.pid for state in standstill.processes if state.waits_for_pool}
        is_busy = any(process.pid not in waiting for process in self._spinning)
        self._spinning.clear()
        is_over = standstill.is_working or is_busy or self._finished.is_set()
        if not is_over and size == self._printed():
            self._stall = None
            self._on_stall(standstill)

    def _time_out(self) -> None:
        """A job that ends while its stacks are taken keeps its own status."""
        seconds = self._timeout or 0
        standstill = Standstill([], 0, seconds, True, True, 0)
        with contextlib.suppress(Exception):
            standstill = self._look(seconds, is_timeout=True)
        if self._finished.is_set() or not (tree := self._tree()):
            return
        self.timed_out, self._capture.is_ending = standstill, True
        for process in tree:
            with contextlib.suppress(psutil.Error):
                process.terminate()
        # Not psutil's wait, which would take the command's status from its owner.
        deadline = time.monotonic() + _GRACE_SECONDS
        while any(map(_is_alive, tree)) and time.monotonic() < deadline:
            time.sleep(0.05)
        for process in {*tree, *(child for each in tree for child in _family(each))}:
            with contextlib.suppress(psutil.Error):
                process.kill()

    def _look(self, seconds: float, is_timeout: bool) -> Standstill:
        started, before = time.monotonic(), self._sample()
        self._finished.wait(_SAMPLE_SECONDS)
        after = self._sample()
        is_working = _is_working(before, after, time.monotonic() - started)
        self._spinning |= _spinning(before, after)
        states = []
        for process in list(after)[:_MOST_PROCESSES] if is_timeout or not is_working else ():
            if time.monotonic() < started + _LOOK_SECONDS and not self._finished.is_set():
                states.append(self._capture.look_at(process))
                states[-1].is_spinning = process in self._spinning
        silent = started - self._printed_at
        return Standstill(states, len(after) - len(states), seconds, is_timeout, is_working, silent)

    def _tree(self) -> list[psutil.Process]:
        return list(filter(_is_alive, _family(self._root)))

    def _sample(self) -> _Sample:
        sample = {}
        for process in self._tree():
            with contextlib.suppress(psutil.Error):
                times, faults = process.cpu_times(), kernel_status(process.pid)[7:10:2]
                calls = ()
                with contextlib.suppress(psutil.Error, AttributeError, OSError, ValueError):
                    calls = tuple(process.io_counters())  # type: ignore[assignment]
                of_children = times.children_user + times.children_system
                sample[process] = _Usage(times.user, times.system, of_children, (*faults, *calls))
        return sample


def _family(process: psutil.Process) -> list[psutil.Process]:
    try:
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _is_working(before: _Sample, after: _Sample, seconds: float) -> bool:
    used = 0.0
    for process, usage in after.items():
        earlier = before.get(process)
        if not _is_spinning(process, earlier, usage):
            used += sum(usage[:3]) - (sum(earlier[:3]) if earlier else 0)
    return used > _IDLE_SHARE * seconds + 0.011  # The clock ticks in hundredths.


def _spinning(before: _Sample, after: _Sample) -> set[psutil.Process]:
    return {each for each in after if _is_spinning(each, before.get(each), after[each])}


def _is_spinning(process: psutil.Process, before: _Usage | None, after: _Usage) -> bool:
    """TVM waits for its threads by yielding in a loop, which uses a core and does no work."""
    if before is None or before.progress != after.progress or not is_lone_fork(process):
        return False
    calls_system = after.system - before.system > (after.user - before.user) / 3
    return calls_system and read_state(process).has_tvm
