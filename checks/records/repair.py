"""A copy of a record file that holds all its whole records and nothing else."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from tvmdoctor.checks.records.database import scan_database
from tvmdoctor.checks.records.formats import (
    AUTOTVM,
    FORMATS,
    METASCHEDULE,
    TUNER_NAMES,
    TUNING_RECORDS,
    WORKLOADS,
    Workload,
)
from tvmdoctor.checks.records.output import Outputs, ended, renumbered, writing
from tvmdoctor.checks.records.reader import LineKind, OnProgress, Reader
from tvmdoctor.checks.records.scan import (
    LONGEST_SEQUENCE,
    MAY_HIDE_RECORDS,
    may_be_graph_level,
    run_length,
    scan_file,
)
from tvmdoctor.checks.records.sources import (
    Database,
    Log,
    files_of,
    readable_sources,
    require_files,
)
from tvmdoctor.kb.errors import InputError, counted
from tvmdoctor.kb.results import Results, Step

EARLIER_RUN, NO_WORKLOAD = "record of an earlier run", "record whose workload is missing"


@dataclass
class Repair:
    """What a repair kept, changed and dropped."""

    dropped_file: BinaryIO
    kept: int = 0
    workloads: int = 0
    renumbered: int = 0
    mended: Counter[str] = field(default_factory=Counter)  # Faults that cost nothing.
    dropped: Counter[str] = field(default_factory=Counter)

    def drop(self, path: Path, line: int, data: bytes, reason: str) -> None:
        """Save the file, the line and the reason, then the bytes as they were."""
        if data:
            label = f"{path.name}:{line}: {reason}: ".encode(errors="backslashreplace")
            self.dropped_file.write(label + ended(data))
        (self.dropped if data else self.mended)[reason] += 1


def repair_file(
    path: Path,
    out: Path,
    force: bool,
    last_run: bool,
    run_length: int | None,
    tuner: str | None,
    on_progress: OnProgress | None,
) -> Results:
    """`tuner` says whose records to keep from a log that holds those of two."""
    (source,) = readable_sources([path])
    if tuner and isinstance(source, Database) != (tuner == METASCHEDULE):
        raise InputError(f"{path}: not a file of {TUNER_NAMES[tuner]}, and none can be converted")
    if tuner and isinstance(source, Log):
        source = Log(path, next(format for format in FORMATS if format.tuner == tuner))
    skip, notes = 0, []
    if last_run or run_length:
        if not (isinstance(source, Log) and source.format.tuner == AUTOTVM):
            raise InputError(f"{path}: only the graph tuner's logs have runs, and this is not one")
        skip = _records_before_last_run(source, run_length, on_progress)
    dropped_path = _beside(out)
    with writing(out, files_of(source), force) as outputs:
        if isinstance(source, Log):
            repair = _repair_log(source, outputs, out, skip, on_progress)
        else:
            repair = _repair_database(source, outputs, out, on_progress)
        if not repair.dropped:
            outputs.omit(dropped_path)
    if isinstance(source, Log) and _may_have_lost_layers(source, repair):
        notes.append(
            "If this is a graph-level log, the copy may lack a layer, and apply_graph_best needs "
            "every record in its place. Then run the graph tuner again, into a new file."
        )
    if skip and not run_length:
        notes.append(
            f"A run is taken to be {counted(repair.kept, 'record')}, the shortest sequence that "
            "repeats. If the network itself repeats it, give --run-length."
        )
    return Results(steps=_repair_steps(repair, out, dropped_path), notes=notes)


def _repair_steps(repair: Repair, out: Path, dropped_path: Path) -> list[Step]:
    kept = counted(repair.kept, "record")
    if repair.workloads:
        kept += f" and {counted(repair.workloads, 'workload')}"
    details = {"keep": f"{kept}, written to {out}"}
    if repair.mended:
        details["mend"] = _listed(repair.mended)
    if repair.renumbered:
        details["renumber"] = f"the workload index of {counted(repair.renumbered, 'record')}"
    dropped = f"{_listed(repair.dropped)}; saved in {dropped_path}"
    details["drop"] = dropped if repair.dropped else "nothing"
    return [Step(name=name, status="passed", detail=detail) for name, detail in details.items()]


def _listed(reasons: Counter[str]) -> str:
    return ", ".join(f"{reason} ({count:,})" for reason, count in reasons.most_common())


def _repair_log(
    log: Log, outputs: Outputs, out: Path, skip: int, on_progress: OnProgress | None
) -> Repair:
    """`skip` is the number of whole records to drop from the start."""
    copy, repair = outputs.file(out), Repair(outputs.file(_beside(out)))
    for line, data, meaning in Reader(log.path, log.format, on_progress):
        if meaning is LineKind.COMMENT:
            copy.write(ended(data))
        elif isinstance(meaning, LineKind):
            repair.drop(log.path, line, data, meaning.value)
        elif skip:
            skip -= 1
            repair.drop(log.path, line, data, EARLIER_RUN)
        else:
            repair.kept += 1
            copy.write(ended(data))
    if not repair.kept:
        raise InputError(f"{log.path}: no whole record is left to keep; nothing was written")
    return repair


def _may_have_lost_layers(log: Log, repair: Repair) -> bool:
    """Whether the log may be graph-level, and what was dropped may have been its records."""
    lost = any(kind.value in repair.dropped for kind in MAY_HIDE_RECORDS)
    is_short = repair.kept <= LONGEST_SEQUENCE
    return lost and is_short and may_be_graph_level(scan_file(log.path, log.format))


def _records_before_last_run(log: Log, length: int | None, on_progress: OnProgress | None) -> int:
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


def _repair_database(
    source: Database, outputs: Outputs, out: Path, on_progress: OnProgress | None
) -> Repair:
    require_files(source)
    if not source.workloads:
        raise InputError(f"{source.path}: the workload file is missing, and no repair can make it")
    require_files(source, records=True)
    workloads, records = outputs.database(out)
    repair = Repair(outputs.file(_beside(out)))
    matched = scan_database(source, on_progress).matched
    for line, data, meaning in Reader(source.workloads, WORKLOADS, on_progress):
        if isinstance(meaning, LineKind):
            repair.drop(source.workloads, line, data, meaning.value)
        else:
            repair.workloads += 1
            workloads.write(ended(data))
    if not repair.workloads:
        raise InputError(f"{source.path}: no whole workload is left; nothing was written")
    if source.records:
        for line, data, meaning in Reader(source.records, TUNING_RECORDS, on_progress):
            assert not isinstance(meaning, Workload)
            if isinstance(meaning, LineKind):
                repair.drop(source.records, line, data, meaning.value)
            elif (index := meaning[0].index) not in matched:
                repair.drop(source.records, line, data, NO_WORKLOAD)
            else:
                repair.kept += 1
                repair.renumbered += matched[index] != index
                records.write(ended(renumbered(data, index, matched[index])))
    return repair


def _beside(out: Path) -> Path:
    out = out.resolve() if out.name in ("", "..") else out
    return out.parent / f"{out.name}.dropped"
