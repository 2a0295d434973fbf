"""Checking, repairing and distilling tuning records."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tvmdoctor.checks.records.best import best_of_databases, best_of_logs
from tvmdoctor.checks.records.examination import examine_records
from tvmdoctor.checks.records.formats import AUTOTVM, FORMATS, METASCHEDULE, TUNER_NAMES
from tvmdoctor.checks.records.hardware import hardware_in
from tvmdoctor.checks.records.lines import OnProgress
from tvmdoctor.checks.records.repair import (
    Repair,
    may_have_lost_layers,
    records_before_last_run,
    repair_database,
    repair_log,
)
from tvmdoctor.checks.records.sources import Database, Log, PickledLog, locate
from tvmdoctor.checks.records.summary import counted, describe_task, duration, tables
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.conclusion import conclude
from tvmdoctor.kb.errors import InputError
from tvmdoctor.kb.releases import ANY_RELEASE, Releases
from tvmdoctor.kb.results import Report, Step


def check_records(
    paths: Sequence[Path],
    kb: KnowledgeBase,
    *,
    targets: Sequence[str] = (),
    tuner: str | None = None,
    tvm_version: str | None = None,
    on_progress: OnProgress | None = None,
) -> Report:
    releases = Releases.of_version(tvm_version)
    if tvm_version is not None and releases == ANY_RELEASE:
        raise InputError(f"--tvm {tvm_version}: not a version like 0.27")
    examined = examine_records(
        paths, targets=targets, tuner=tuner, releases=releases, on_progress=on_progress
    )
    return Report(
        findings=conclude(examined.observations, kb, releases=releases),
        tables=examined.tables,
        steps=examined.steps,
        notes=examined.notes,
    )


def readable_sources(paths: Sequence[Path]) -> list[Log | Database]:
    sources = []
    for source in locate(paths):
        if isinstance(source, PickledLog):
            raise InputError(
                f"{source.path}: a pickle-protocol log, which is never loaded; "
                "see tvmdoctor kb show record-file-pickled"
            )
        sources.append(source)
    return sources


def repair_records(
    path: Path,
    out: Path,
    *,
    force: bool = False,
    last_run: bool = False,
    run_length: int | None = None,
    tuner: str | None = None,
    on_progress: OnProgress | None = None,
) -> Report:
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
        skip = records_before_last_run(source, run_length, on_progress)
    if isinstance(source, Log):
        repair = repair_log(source, out, force=force, skip=skip, on_progress=on_progress)
    else:
        repair = repair_database(source, out, force=force, on_progress=on_progress)
    if isinstance(source, Log) and may_have_lost_layers(source, repair):
        notes.append(
            "If this is a graph-level log, the copy may lack a layer, and apply_graph_best needs "
            "every record in its place. Then run the graph tuner again, into a new file."
        )
    if skip and not run_length:
        notes.append(
            f"A run is taken to be {counted(repair.kept, 'record')}, the shortest sequence that "
            "repeats. If the network itself repeats it, give --run-length."
        )
    return Report(steps=list(_repair_steps(repair, out)), notes=notes)


def _repair_steps(repair: Repair, out: Path) -> list[Step]:
    kept = counted(repair.kept, "record")
    if repair.workloads:
        kept += f" and {counted(repair.workloads, 'workload')}"
    details = {"keep": f"{kept}, written to {out}"}
    if repair.mended:
        details["mend"] = _listed(repair.mended)
    if repair.renumbered:
        details["renumber"] = f"the workload index of {counted(repair.renumbered, 'record')}"
    dropped = f"{_listed(repair.dropped)}; saved in {repair.dropped_file}"
    details["drop"] = dropped if repair.dropped else "nothing"
    return [Step(name=name, status="passed", detail=detail) for name, detail in details.items()]


def _listed(reasons: Counter[str]) -> str:
    return ", ".join(f"{reason} ({count:,})" for reason, count in reasons.most_common())


def best_records(
    paths: Sequence[Path],
    out: Path,
    *,
    force: bool = False,
    kernel_level: bool = False,
    on_progress: OnProgress | None = None,
) -> Report:
    sources = readable_sources(paths)
    logs = [source for source in sources if isinstance(source, Log)]
    databases = [source for source in sources if isinstance(source, Database)]
    tuners = {log.format.tuner for log in logs} | ({METASCHEDULE} if databases else set())
    if len(tuners) > 1:
        names = " and ".join(sorted(TUNER_NAMES[tuner] for tuner in tuners))
        raise InputError(f"these are records of {names}, and no TVM loads them from one file")
    if logs:
        selection = best_of_logs(
            logs, out, force=force, kernel_level=kernel_level, on_progress=on_progress
        )
    else:
        selection = best_of_databases(databases, out, force=force, on_progress=on_progress)
    rows = [
        [
            describe_task(winner.task),
            str(hardware_in(winner.task.target)),
            duration(winner.seconds),
            f"{winner.path}:{winner.line}",
        ]
        for winner in selection.winners
    ]
    notes = []
    if selection.skipped:
        notes.append(f"Skipped as damaged or foreign: {counted(selection.skipped, 'piece')}.")
    if selection.tasks_without_winner:
        notes.append(f"Without a valid trial: {counted(selection.tasks_without_winner, 'task')}.")
    if any(winner.task.old_format for winner in selection.winners):
        notes.append("TVM 0.7 and newer skip those of these records that have format 0.1.")
    if notes:
        notes.append("`tvmdoctor records check` says more.")
    if selection.thinned:
        notes.append(
            f"{out} is for apply_history_best only. If the graph tuner wrote "
            f"{' or '.join(map(str, selection.thinned[:3]))}, give that file to apply_graph_best "
            "as it is: it needs a record for every layer, in order."
        )
    detail = f"{len(rows):,} of {counted(selection.read, 'record')}, written to {out}"
    return Report(
        tables=list(tables("Best records", ["Task", "Target", "Time", "From"], rows)),
        steps=[Step(name="keep", status="passed", detail=detail)],
        notes=[" ".join(notes)] if notes else [],
    )
