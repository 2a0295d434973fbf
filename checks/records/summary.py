"""Tasks, times and damage in words and tables."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from math import log
from typing import Any

from tvmdoctor.checks.records.formats import Task, compact
from tvmdoctor.checks.records.hardware import Hardware, hardware_in
from tvmdoctor.checks.records.scan import Figures, Scan
from tvmdoctor.kb.results import Table
from tvmdoctor.kb.text import shorten

SHOWN_ROWS = 25
_FEWEST_ROWS = 4
_BARS = "▁▂▃▄▅▆▇█"
_SPARKLINE_WIDTH = 8


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size * 0.9995:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 1e-9:.3g} ns"


def describe_task(task: Task) -> str:
    name = f"{task.name} ({task.operation})" if task.operation else task.name
    return describe_workload(name, task.arguments)


def describe_workload(name: str, arguments: Sequence[Any]) -> str:
    """The name, and the shapes of the tensors or else the plain arguments."""
    if len(name) == 32 and name.isalnum():
        name = name[:8]  # The auto-scheduler's hash of a computation.
    tensors = [item[1] for item in arguments if is_tensor(item)]
    words = " ".join(describe_argument(item) for item in tensors or arguments)
    return f"{name} {shorten(words, 80)}".strip()


def describe_argument(item: Any) -> str:
    if is_tensor(item):
        return f"{describe_argument(item[1])} {item[2]}"
    if isinstance(item, list) and item and all(isinstance(extent, int) for extent in item):
        return "x".join(map(str, item))
    return item if isinstance(item, str) else compact(item)


def is_tensor(item: Any) -> bool:
    return isinstance(item, list) and len(item) == 3 and item[0] == "TENSOR"


def sparkline(figures: Figures) -> str:
    """The best time so far against the trial, on a log scale. A dot is no valid trial yet."""
    width = min(_SPARKLINE_WIDTH, figures.trials)
    levels = [(trial, log(max(seconds, 1e-12))) for trial, seconds in figures.improvements]
    marks = []
    for column in range(width):
        upto = 1 + column * (figures.trials - 1) // max(width - 1, 1)
        reached = [level for trial, level in levels if trial <= upto]
        if reached:
            span = levels[0][1] - levels[-1][1]
            height = (reached[-1] - levels[-1][1]) / span if span else 0
            marks.append(_BARS[round(height * (len(_BARS) - 1))])
        else:
            marks.append("·")
    return "".join(marks)


def task_tables(title: str, tasks: Sequence[Figures]) -> Iterator[Table]:
    """A table for each target. Together they fill about a screen."""
    by_target: dict[Hardware, list[Figures]] = defaultdict(list)
    for figures in tasks:
        by_target[hardware_in(figures.task.target)].append(figures)
    room = (
        max(_FEWEST_ROWS, SHOWN_ROWS // len(by_target)) if len(tasks) > SHOWN_ROWS else SHOWN_ROWS
    )
    for target, own in by_target.items():
        rows = [
            [
                label,
                f"{figures.trials:,}",
                f"{figures.failures:,}",
                duration(figures.best) if figures.improvements else "none",
                sparkline(figures),
            ]
            for figures, label in zip(own, distinct_labels(own), strict=True)
        ]
        columns = ["Task", "Trials", "Failed", "Best", "Progress"]
        yield from tables(f"{title}, on {target}", columns, rows, room)


def distinct_labels(tasks: Sequence[Figures]) -> list[str]:
    """Tasks that differ only in what a description omits, such as strides, get their line."""
    labels = [describe_task(figures.task) for figures in tasks]
    uses = Counter(labels)
    return [
        f"{label} (line {figures.first_line})" if uses[label] > 1 else label
        for figures, label in zip(tasks, labels, strict=True)
    ]


def damage_tables(scan: Scan) -> Iterator[Table]:
    rows = [[str(fault.line), fault.kind.value, fault.excerpt] for fault in scan.damage.faults]
    title = f"Damaged lines of {scan.path}"
    if len(rows) < scan.damage.kinds.total():
        title += f", up to line {rows[-1][0]}; records repair lists the rest"
    return tables(title, ["Line", "Kind", "Seen"], rows)


def tables(
    title: str, columns: list[str], rows: list[list[str]], room: int = SHOWN_ROWS
) -> Iterator[Table]:
    """A long table is divided, and text output shows the second part only with --verbose."""
    if len(rows) > room + 1:
        more = f"{title} ({room} of {len(rows):,}; -v shows all)"
        yield Table(title=more, columns=columns, rows=rows[:room])
        yield Table(title=f"{title}, continued", columns=columns, rows=rows[room:], verbose=True)
    elif rows:
        yield Table(title=title, columns=columns, rows=rows)
