"""One pass over a record file: its damage, the figures of each task, and its level.

A graph-level log has a record for each layer, and apply_graph_best reads them by position. Nothing
in a record says whether its log is graph-level or kernel-level.
"""

from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from math import inf, nan
from pathlib import Path
from typing import NamedTuple

from tvmdoctor.checks.records.formats import AUTOTVM, RecordFormat, Task, Workload
from tvmdoctor.checks.records.reader import LineKind, OnProgress, Reader
from tvmdoctor.kb.text import shorten

MOST_DAMAGE = 1000
# A graph-level log has a record for each tuned operator of each run; a longer file is not one.
LONGEST_SEQUENCE = 20_000
_MOST_IMPROVEMENTS = 256
_EXCERPT = 24
# Damage that may stand where records or workloads once stood.
MAY_HIDE_RECORDS = {
    LineKind.CUT_SHORT,
    LineKind.NUL_BYTES,
    LineKind.FRAGMENT,
    LineKind.CORRUPT,
    LineKind.WRONG_SHAPE,
    LineKind.CURLY_QUOTES,
}
_MOST_CANDIDATES = 20  # The graph tuner's default max_sch_num, for each workload.
_FEWEST_TRIALS = 5  # So many different records of one workload in a row look like a search.


@dataclass(slots=True)
class Figures:
    """What the trials of one task came to."""

    task: Task
    first_line: int
    trials: int = 0
    errors: dict[int, int] = field(default_factory=dict)  # Error number: trials.
    best: float = inf
    best_line: int = 0
    improvements: list[tuple[int, float]] = field(default_factory=list)  # (trial, seconds)
    times: "array[float] | None" = None  # Of every trial, NaN for a failure. Only for plots.

    @property
    def failures(self) -> int:
        return sum(self.errors.values())

    @property
    def has_valid_trial(self) -> bool:
        return self.failures < self.trials


class DamagedLine(NamedTuple):
    """One kind of damage on one line."""

    line: int
    kind: LineKind
    excerpt: str


@dataclass
class Damage:
    """The first faults of a file, and counts of them all."""

    faults: list[DamagedLine] = field(default_factory=list)
    kinds: Counter[LineKind] = field(default_factory=Counter)  # Lines that have each.
    lines: int = 0
    _line: int = 0
    _kinds_of_line: set[LineKind] = field(default_factory=set)

    def add(self, line: int, data: bytes, kind: LineKind) -> None:
        if line != self._line:
            self.lines, self._line, self._kinds_of_line = self.lines + 1, line, set()
        if kind not in self._kinds_of_line:
            self._kinds_of_line.add(kind)
            self.kinds[kind] += 1
            if len(self.faults) < MOST_DAMAGE:
                self.faults.append(DamagedLine(line, kind, _excerpt(data.strip(), kind)))


def _excerpt(data: bytes, kind: LineKind) -> str:
    if kind is LineKind.NUL_BYTES:
        return f"{data.count(0):,} of them"
    if kind is LineKind.CUT_SHORT:
        end = data[-2 * _EXCERPT :].decode(errors="replace")
        end = shorten(end, _EXCERPT, max(0, len(end) - _EXCERPT)).removeprefix("...")
        return f"{len(data):,} bytes, ending {end}"
    return shorten(data[: 4 * _EXCERPT].decode(errors="replace"), 2 * _EXCERPT)


class PlacedRecord(NamedTuple):
    """A record, in the sequence by which a graph-level log is judged."""

    task: Task
    line: int
    fingerprint: int


@dataclass
class Scan:
    """What one record file holds."""

    path: Path
    format: RecordFormat
    tasks: list[Figures] = field(default_factory=list)
    damage: Damage = field(default_factory=Damage)
    foreign: Damage = field(default_factory=Damage)  # Whole records of other tuners.
    foreign_tuners: set[str] = field(default_factory=set)
    sequence: list[PlacedRecord] = field(default_factory=list)  # Empty if the file is too long.

    @property
    def records(self) -> int:
        return sum(figures.trials for figures in self.tasks)

    def note(self, line: int, data: bytes, kind: LineKind) -> None:
        if kind is not LineKind.COMMENT:
            (self.foreign if kind is LineKind.FOREIGN else self.damage).add(line, data, kind)


def scan_file(
    path: Path,
    format: RecordFormat,
    on_progress: OnProgress | None = None,
    *,
    keep_times: bool = False,
) -> Scan:
    reader = Reader(path, format, on_progress)
    scan = Scan(path, format, foreign_tuners=reader.foreign_tuners)
    by_task: dict[Task, Figures] = {}
    room = LONGEST_SEQUENCE + 1
    for line, data, meaning in reader:
        if not isinstance(meaning, tuple):
            assert not isinstance(meaning, Workload)
            scan.note(line, data, meaning)
            continue
        task, error, seconds = meaning
        figures = by_task.get(task)
        if figures is None:
            figures = by_task[task] = Figures(task, line, times=array("d") if keep_times else None)
        figures.trials += 1
        if error:
            figures.errors[error] = figures.errors.get(error, 0) + 1
        elif seconds < figures.best:
            figures.best, figures.best_line = seconds, line
            if len(figures.improvements) >= _MOST_IMPROVEMENTS:
                del figures.improvements[1::2]
            figures.improvements.append((figures.trials, seconds))
        if figures.times is not None:
            figures.times.append(nan if error else seconds)
        if room:
            room -= 1
            scan.sequence.append(PlacedRecord(task, line, hash(data.rstrip())))
    scan.tasks = list(by_task.values())
    if not room:
        scan.sequence = []
    return scan


def may_be_graph_level(scan: Scan) -> bool:
    if scan.format.tuner != AUTOTVM or not scan.sequence:
        return False
    distinct = Counter(task for task, _ in {(at.task, at.fingerprint) for at in scan.sequence})
    # The graph tuner writes a failed record only for a task that has no other.
    return all(distinct[at.task] <= (1 if at.errors else _MOST_CANDIDATES) for at in scan.tasks)


def repeated_layer(scan: Scan) -> int | None:
    """The line of a record that comes again, time stamp and all. No kernel tuner writes that."""
    blocks = groupby(scan.sequence, lambda placed: placed.task)
    trials = (len({placed.fingerprint for placed in block}) for _, block in blocks)
    if not may_be_graph_level(scan) or max(trials) >= _FEWEST_TRIALS:
        return None
    firsts: dict[int, int] = {}
    again = (at for at in scan.sequence if firsts.setdefault(at.fingerprint, at.line) != at.line)
    return next((placed.line for placed in again), None)


def run_length(scan: Scan) -> int | None:
    """The length of the shortest run whose repeats make up the file, if it may be graph-level."""
    if scan.format.tuner != AUTOTVM or any(figures.errors for figures in scan.tasks):
        return None
    workloads = [placed.task.workload for placed in scan.sequence]
    for length in range(1, len(workloads) // 2 + 1):
        if len(workloads) % length == 0 and workloads[length:] == workloads[:-length]:
            return None if _is_search(scan.sequence[: max(length, 2)]) else length
    return None


def _is_search(run: Sequence[PlacedRecord]) -> bool:
    """A kernel tuner tries each task several times, then goes on to the next and never returns."""
    blocks = [list(block) for _, block in groupby(run, lambda placed: placed.task.workload)]
    return (
        len(blocks) == len({placed.task.workload for placed in run})
        and 2 * sum(len(block) > 1 for block in blocks) > len(blocks)
        and len({placed.fingerprint for placed in run}) == len(run)
    )
