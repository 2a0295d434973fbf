"""Runs of the graph tuner that were appended to one file."""

from collections.abc import Sequence
from itertools import groupby

from tvmdoctor.checks.records.formats import AUTOTVM
from tvmdoctor.checks.records.scan import Placed, Scan


def run_length(scan: Scan) -> int | None:
    """The length of the shortest run whose repeats make up the file, if it may be graph-level."""
    if scan.format.tuner != AUTOTVM or any(figures.errors for figures in scan.tasks):
        return None
    workloads = [placed.task.workload for placed in scan.sequence]
    for length in range(1, len(workloads) // 2 + 1):
        if len(workloads) % length == 0 and workloads[length:] == workloads[:-length]:
            return None if _is_search(scan.sequence[: max(length, 2)]) else length
    return None


def _is_search(run: Sequence[Placed]) -> bool:
    """A kernel tuner tries each task several times, then goes on to the next and never returns."""
    blocks = [list(block) for _, block in groupby(run, lambda placed: placed.task.workload)]
    return (
        len(blocks) == len({placed.task.workload for placed in run})
        and 2 * sum(len(block) > 1 for block in blocks) > len(blocks)
        and len({placed.fingerprint for placed in run}) == len(run)
    )
