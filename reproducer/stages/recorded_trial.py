"""Picking one trial out of the user's tuning records."""

import re
from pathlib import Path

from msgspec import Struct

from tvmdoctor.checks.records import formats
from tvmdoctor.checks.records.database import scan_database, whole_workloads
from tvmdoctor.checks.records.reader import LineKind, Reader
from tvmdoctor.checks.records.sources import Database, PickledLog, locate
from tvmdoctor.kb.errors import InputError

_INSTANTIATION_ERROR = 1


class RecordedTrial(Struct, kw_only=True, frozen=True):
    file: str
    line: int
    tuner: str
    target: str
    error: int  # 0 if it was valid. Negative if the tuner stores no number.
    row: str
    workload: str = ""

    def for_child(self) -> dict[str, str]:
        return {"tuner": self.tuner, "row": self.row, "workload": self.workload}


def read_trial(named: str) -> RecordedTrial:
    """`named` is FILE or FILE:LINE. Without a line it means the first failed trial."""
    found = None if Path(named).exists() else re.fullmatch(r"(.+):([0-9]{1,12})", named)
    path, wanted = (Path(found[1]), int(found[2])) if found else (Path(named), None)
    (source,) = locate([path])
    if isinstance(source, PickledLog):
        raise InputError(f"{path}: the records are pickled, and are never loaded")
    if isinstance(source, Database):
        return _from_database(source, wanted)
    if source.format.tuner == formats.AUTO_SCHEDULER:
        raise InputError(
            f"{path}: an auto-scheduler record does not hold its computation, so it cannot be "
            "rebuilt. Tune with verbose=2 to see the errors"
        )
    line, row, task, error = _pick(path, source.format, wanted)
    # TVM reads the old name of mtriple in records, and nowhere else.
    target = task.target.replace("-target=", "-mtriple=")
    return RecordedTrial(
        file=str(path), line=line, tuner="AutoTVM", target=target, error=error, row=row
    )


def _from_database(database: Database, wanted: int | None) -> RecordedTrial:
    if not (database.records and database.workloads):
        raise InputError(f"{database.path}: a trial needs both files of its MetaSchedule database")
    line, row, task, error = _pick(database.records, formats.TUNING_RECORDS, wanted)
    scan = scan_database(database)
    if task.index not in scan.matched:
        raise InputError(f"{database.records}:{line}: its workload is not in {database.workloads}")
    workloads = (data for data, _ in whole_workloads(database))
    workload = next(data for n, data in enumerate(workloads) if n == scan.matched[task.index])
    return RecordedTrial(
        file=str(database.records),
        line=line,
        tuner="MetaSchedule",
        target=task.target,
        error=error,
        row="[0," + row.partition(",")[2],  # It will be the only workload.
        workload=workload.decode().strip(),
    )


def _pick(
    path: Path, format: formats.RecordFormat, wanted: int | None
) -> tuple[int, str, formats.Task, int]:
    routine, damage = None, "there is no such line"
    for line, data, meaning in Reader(path, format):
        if isinstance(meaning, tuple) and (line == wanted or (wanted is None and meaning[1])):
            trial = line, data.decode(errors="replace").strip(), meaning[0], meaning[1]
            # A healthy search proposes invalid configurations too, so other failures come first.
            if wanted or meaning[1] != _INSTANTIATION_ERROR:
                return trial
            routine = routine or trial
        elif isinstance(meaning, LineKind) and line == wanted:
            damage = f"not a whole record ({meaning.value})"
    if routine:
        return routine
    if wanted is None:
        raise InputError(f"{path}: no trial in it failed. Name one as {path}:LINE")
    raise InputError(f"{path}:{wanted}: {damage}")
