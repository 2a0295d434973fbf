"""Telling the graph tuner's logs from kernel-level ones, and runs that were appended to one.

A graph-level log has a record for each layer, and apply_graph_best reads them by position. Nothing
in a record says which kind of log it is in.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from tvmdoctor.checks.records.formats import AUTOTVM
from tvmdoctor.checks.records.scan import Placed, Scan

_MOST_CANDIDATES = 20  # The graph tuner's default max_sch_num, for each workload.
_FEWEST_TRIALS = 5  # So many different records of one workload in a row look like a search.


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


def _is_search(run: Sequence[Placed]) -> bool:
    """A kernel tuner tries each task several times, then goes on to the next and never returns."""
    blocks = [list(block) for _, block in groupby(run, lambda placed: placed.task.workload)]
    return (
        len(blocks) == len({placed.task.workload for placed in run})
        and 2 * sum(len(block) > 1 for block in blocks) > len(blocks)
        and len({placed.fingerprint for placed in run}) == len(run)
    )
