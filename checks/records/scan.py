"""One pass over a record file: its damage, and the figures of each task."""

from array import array
from collections import Counter
from dataclasses import dataclass, field
from math import inf, nan
from pathlib import Path
from typing import NamedTuple

from tvmdoctor.checks.records.formats import Format, Task, Workload
from tvmdoctor.checks.records.lines import OnProgress
from tvmdoctor.checks.records.reader import Kind, Reader
from tvmdoctor.kb.text import shorten

MOST_DAMAGE = 1000
# A graph-level log has a record for each tuned operator of each run; a longer file is not one.
LONGEST_SEQUENCE = 20_000
_MOST_IMPROVEMENTS = 256
_EXCERPT = 24
# Damage that may stand where records or workloads once stood.
MAY_HIDE_RECORDS = {
    Kind.CUT_SHORT,
    Kind.NUL_BYTES,
    Kind.FRAGMENT,
    Kind.CORRUPT,
    Kind.WRONG_SHAPE,
    Kind.CURLY_QUOTES,
}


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


class Fault(NamedTuple):
    line: int
    kind: Kind
    excerpt: str


@dataclass
class Damage:
    """The first faults of a file, and counts of them all."""

    faults: list[Fault] = field(default_factory=list)
    kinds: Counter[Kind] = field(default_factory=Counter)  # Lines that have each.
    lines: int = 0
    _line: int = 0
    _kinds_of_line: set[Kind] = field(default_factory=set)

    def add(self, line: int, data: bytes, kind: Kind) -> None:
        if line != self._line:
            self.lines, self._line, self._kinds_of_line = self.lines + 1, line, set()
        if kind not in self._kinds_of_line:
            self._kinds_of_line.add(kind)
            self.kinds[kind] += 1
            if len(self.faults) < MOST_DAMAGE:
                self.faults.append(Fault(line, kind, _excerpt(data.strip(), kind)))


def _excerpt(data: bytes, kind: Kind) -> str:
    if kind is Kind.NUL_BYTES:
        return f"{data.count(0):,} of them"
    if kind is Kind.CUT_SHORT:
        end = data[-2 * _EXCERPT :].decode(errors="replace")
        end = shorten(end, _EXCERPT, max(0, len(end) - _EXCERPT)).removeprefix("...")
        return f"{len(data):,} bytes, ending {end}"
    return shorten(data[: 4 * _EXCERPT].decode(errors="replace"), 2 * _EXCERPT)


class Placed(NamedTuple):
    """A record, in the sequence by which a graph-level log is judged."""

    task: Task
    line: int
    fingerprint: int


@dataclass
class Scan:
    path: Path
    format: Format
    tasks: list[Figures] = field(default_factory=list)
    damage: Damage = field(default_factory=Damage)
    foreign: Damage = field(default_factory=Damage)  # Whole records of other tuners.
    foreign_tuners: set[str] = field(default_factory=set)
    sequence: list[Placed] = field(default_factory=list)  # Empty if the file is too long.

    @property
    def records(self) -> int:
        return sum(figures.trials for figures in self.tasks)

    def note(self, line: int, data: bytes, kind: Kind) -> None:
        if kind is not Kind.COMMENT:
            (self.foreign if kind is Kind.FOREIGN else self.damage).add(line, data, kind)


def scan_file(
    path: Path, format: Format, on_progress: OnProgress | None = None, *, keep_times: bool = False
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
            scan.sequence.append(Placed(task, line, hash(data.rstrip())))
    scan.tasks = list(by_task.values())
    if not room:
        scan.sequence = []
    return scan
