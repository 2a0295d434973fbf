"""The workloads for which a build log says that it found no record."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import json

from tvmdoctor.checks.records.formats import (
    AUTO_SCHEDULER,
    AUTOTVM,
    METASCHEDULE,
    compact,
    flat_workload,
    split_workload_key,
)
from tvmdoctor.kb.results import Evidence

MOST_MISSES = 2000
_LONGEST_WORKLOAD = 10_000
_AUTOTVM = re.compile(r"for target=(.*?), workload=(\(.*\))(?:\. A fallback| is missing|\.?$)")
_AUTO_SCHEDULER = re.compile(r"for target=(.*?), workload_key=(\[.*\])(?:\. A fallback|\.?$)")
_METASCHEDULE = re.compile(r"(?:Cannot find workload|is not found for primfunc): (\w+)")


class Miss(NamedTuple):
    tuner: str
    target: str  # MetaSchedule names none.
    name: str
    arguments: list[Any]
    seen: Evidence

    @property
    def workload(self) -> str:
        parts = [self.name, *self.arguments]
        return flat_workload(parts) if self.tuner == AUTO_SCHEDULER else compact(parts)

    @property
    def by_graph_log(self) -> bool:
        return "ApplyGraphBest" in self.seen.text


def find_misses(logs: Iterable[Path]) -> list[Miss]:
    misses: dict[tuple[str, str], Miss] = {}
    for log in logs:
        for miss in _misses(log):
            misses.setdefault((miss.target, miss.workload), miss)
            if len(misses) >= MOST_MISSES:
                break
    return list(misses.values())


def _misses(log: Path) -> Iterator[Miss]:
    targets: dict[tuple[str | None, int], str] = {}  # By the place of the line that follows.
    for seen in _find_lines(log, "target="):
        if seen.text.startswith("target=") and seen.line and len(targets) < MOST_MISSES:
            targets[seen.file, seen.line + 1] = seen.text.removeprefix("target=")
        elif (found := _AUTOTVM.search(seen.text)) and (parts := _tuple(found[2])):
            yield Miss(AUTOTVM, found[1], str(parts[0]), parts[1:], seen)
        elif found := _AUTO_SCHEDULER.search(seen.text):
            parts = split_workload_key(found[2])
            yield Miss(AUTO_SCHEDULER, found[1], str(parts[0]), parts[1:], seen)
    # Since 0.8, Relay gives the target and the workload a line each.
    for seen in _find_lines(log, "key=('") if targets else ():
        target = targets.get((seen.file, seen.line or 0))
        if target and (parts := _tuple(seen.text.removeprefix("key="))):
            yield Miss(AUTOTVM, target, str(parts[0]), parts[1:], seen)
    for literal in ("Cannot find workload: ", "is not found for primfunc: "):
        for seen in _find_lines(log, literal):
            if found := _METASCHEDULE.search(seen.text):
                yield Miss(METASCHEDULE, "", found[1], [], seen)


def _find_lines(log: Path, literal: str) -> Iterator[Evidence]:
    # Imported here, since `records check` has no logs and must start quickly.
    from tvmdoctor.checks.logs.search import find_lines

    return find_lines(log, literal)


def _tuple(text: str) -> list[Any]:
    """A printed Python tuple as JSON's lists; empty if it is cut or holds more than literals."""
    if len(text) > _LONGEST_WORKLOAD:
        return []
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return json.decode(json.encode(ast.literal_eval(text)), type=list[Any])
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return []
