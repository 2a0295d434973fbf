"""A copy of a record file that holds all its whole records and nothing else."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from tvmdoctor.checks.records.database import scan_database
from tvmdoctor.checks.records.formats import TUNING_RECORDS, WORKLOADS, Workload
from tvmdoctor.checks.records.graph_log import may_be_graph_level, run_length
from tvmdoctor.checks.records.lines import OnProgress
from tvmdoctor.checks.records.output import ended, renumbered, writing
from tvmdoctor.checks.records.reader import Kind, Reader
from tvmdoctor.checks.records.scan import LONGEST_SEQUENCE, MAY_HIDE_RECORDS, scan_file
from tvmdoctor.checks.records.sources import Database, Log, files_of, require_files
from tvmdoctor.kb.errors import InputError

EARLIER_RUN, NO_WORKLOAD = "record of an earlier run", "record whose workload is missing"


@dataclass
class Repair:
    dropped_file: Path
    kept: int = 0
    workloads: int = 0
    renumbered: int = 0
    mended: Counter[str] = field(default_factory=Counter)  # Faults that cost nothing.
    dropped: Counter[str] = field(default_factory=Counter)


class _Rubble:
    """Writes what is dropped: the file, the line and the reason, then the bytes as they were."""

    def __init__(self, file: BinaryIO, repair: Repair) -> None:
        self._file, self._repair = file, repair

    def add(self, path: Path, line: int, data: bytes, reason: str) -> None:
        if data:
            label = f"{path.name}:{line}: {reason}: ".encode(errors="backslashreplace")
            self._file.write(label + ended(data))
        (self._repair.dropped if data else self._repair.mended)[reason] += 1


def repair_log(
    log: Log, out: Path, *, force: bool, skip: int = 0, on_progress: OnProgress | None = None
) -> Repair:
    """`skip` is the number of whole records to drop from the start."""
    repair = Repair(_beside(out))
    with writing(out, [log.path], force) as outputs:
        copy, rubble = outputs.file(out), _Rubble(outputs.file(repair.dropped_file), repair)
        for line, data, meaning in Reader(log.path, log.format, on_progress):
            if meaning is Kind.COMMENT:
                copy.write(ended(data))
            elif isinstance(meaning, Kind):
                rubble.add(log.path, line, data, meaning.value)
            elif skip:
                skip -= 1
                rubble.add(log.path, line, data, EARLIER_RUN)
            else:
                repair.kept += 1
                copy.write(ended(data))
        if not repair.kept:
            raise InputError(f"{log.path}: no whole record is left to keep; nothing was written")
        if not repair.dropped:
            outputs.omit(repair.dropped_file)
    return repair


def may_have_lost_layers(log: Log, repair: Repair) -> bool:
    """Whether the log may be graph-level, and what was dropped may have been its records."""
    lost = any(kind.value in repair.dropped for kind in MAY_HIDE_RECORDS)
    is_short = repair.kept <= LONGEST_SEQUENCE
    return lost and is_short and may_be_graph_level(scan_file(log.path, log.format))


def records_before_last_run(
    log: Log, length: int | None, on_progress: OnProgress | None = None
) -> int:
    scan = scan_file(log.path, log.format, on_progress)
    length = length or run_length(scan)
    if not length:
        raise InputError(
            f"{log.path}: no repeated run of the graph tuner shows in it; "
            "if the runs differ, --run-length N keeps the last N records"
        )
    if length > scan.records:
        raise InputError(f"{log.path}: it holds only {scan.records:,} whole records")
    return scan.records - length


def repair_database(
    source: Database, out: Path, *, force: bool, on_progress: OnProgress | None = None
) -> Repair:
    require_files(source)
    if not source.workloads:
        raise InputError(f"{source.path}: the workload file is missing, and no repair can make it")
    require_files(source, records=True)
    repair = Repair(_beside(out))
    with writing(out, files_of(source), force) as outputs:
        workloads, records = outputs.database(out)
        rubble = _Rubble(outputs.file(repair.dropped_file), repair)
        matched = scan_database(source, on_progress).matched
        for line, data, meaning in Reader(source.workloads, WORKLOADS, on_progress):
            if isinstance(meaning, Kind):
                rubble.add(source.workloads, line, data, meaning.value)
            else:
                repair.workloads += 1
                workloads.write(ended(data))
        if not repair.workloads:
            raise InputError(f"{source.path}: no whole workload is left; nothing was written")
        if source.records:
            for line, data, meaning in Reader(source.records, TUNING_RECORDS, on_progress):
                assert not isinstance(meaning, Workload)
                if isinstance(meaning, Kind):
                    rubble.add(source.records, line, data, meaning.value)
                elif (index := meaning[0].index) not in matched:
                    rubble.add(source.records, line, data, NO_WORKLOAD)
                else:
                    repair.kept += 1
                    repair.renumbered += matched[index] != index
                    records.write(ended(renumbered(data, index, matched[index])))
        if not repair.dropped:
            outputs.omit(repair.dropped_file)
    return repair


def _beside(out: Path) -> Path:
    out = out.resolve() if out.name in ("", "..") else out
    return out.parent / f"{out.name}.dropped"
