"""What is wrong with a record file or a MetaSchedule database, judged from its scan alone."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from itertools import permutations
from pathlib import Path

from tvmdoctor.checks.records.database import DatabaseScan
from tvmdoctor.checks.records.formats import (
    AUTOTVM,
    EMPTY_SCHEDULE,
    METASCHEDULE,
    NO_ERROR_NUMBER,
    TUNER_NAMES,
)
from tvmdoctor.checks.records.hardware import Hardware, hardware_in
from tvmdoctor.checks.records.scan import MAY_HIDE_RECORDS, Figures, Scan, run_length
from tvmdoctor.checks.records.sources import UNPACKERS, packed_copy
from tvmdoctor.checks.records.summary import describe_task
from tvmdoctor.kb.errors import counted
from tvmdoctor.kb.releases import ANY_RELEASE, Releases
from tvmdoctor.kb.results import Evidence, Observation, Severity
from tvmdoctor.kb.table_files import read_table

MOST_EVIDENCE = 20
_MOST_TARGETS = 32
_READS_FORMAT_0_2 = Releases.parse(">=0.7")
_UNNUMBERED = {NO_ERROR_NUMBER: "a time of 1e10", EMPTY_SCHEDULE: "an empty schedule"}
# 0.27 renamed IR types that every workload holds, so nothing loads across these two ranges.
_BEFORE_RENAMING, _AFTER_RENAMING = Releases.parse("<0.26"), Releases.parse(">=0.27")


def named(path: Path) -> dict[str, str]:
    """The values with which rules name a source, and the copy that a repair would write."""
    if path.is_dir():
        path = path if path.name not in ("", "..") else path.resolve()
        return {"records": str(path), "repaired": f"{path}-repaired"}
    return {"records": str(path), "repaired": str(path.with_stem(f"{path.stem}-repaired"))}


def at_task(scan: Scan, figures: Figures, text: str) -> Evidence:
    return Evidence(str(scan.path), figures.first_line, f"{describe_task(figures.task)}: {text}")


def damaged(scans: Sequence[Scan], values: dict[str, str]) -> Iterator[Observation]:
    lines = sum(scan.damage.lines for scan in scans)
    if not lines:
        return
    kinds = sum((scan.damage.kinds for scan in scans), Counter())
    evidence = [
        Evidence(str(scan.path), line, f"{kind.value}: {excerpt}" if excerpt else kind.value)
        for scan in scans
        for line, kind, excerpt in scan.damage.faults[:MOST_EVIDENCE]
    ]
    found = {
        "damaged": "a damaged line" if lines == 1 else f"{lines:,} damaged lines",
        "kinds": ", ".join(f"{kind.value} ({count:,})" for kind, count in kinds.most_common()),
        "whole": counted(sum(scan.records for scan in scans), "whole record"),
        "tuner": scans[0].format.tuner,
    }
    yield Observation(rule="record-file-damaged", values=values | found, evidence=evidence)


def wrong_tuner(
    scans: Sequence[Scan], values: dict[str, str], expected: str | None
) -> Iterator[Observation]:
    tuner = scans[0].format.tuner
    if expected and expected != tuner:
        found = {"holds": TUNER_NAMES[tuner], "wrote": tuner, "reader": TUNER_NAMES[expected]}
        evidence = [Evidence(values["records"], None, f"records of {TUNER_NAMES[tuner]}")]
        yield Observation(rule="record-file-wrong-tuner", values=values | found, evidence=evidence)
    for scan in scans:
        if scan.foreign.lines:
            others = sorted(TUNER_NAMES[other] for other in scan.foreign_tuners - {tuner})
            found = {
                "holds": " and ".join(others) or "the database's other file",
                "reader": TUNER_NAMES[tuner],
                "mixed": counted(scan.foreign.lines, "line"),
            }
            evidence = [
                Evidence(str(scan.path), fault.line, fault.excerpt)
                for fault in scan.foreign.faults[:MOST_EVIDENCE]
            ]
            yield Observation(
                rule="record-file-wrong-tuner", values=values | found, evidence=evidence
            )


def unread_format(scan: Scan, values: dict[str, str], releases: Releases) -> Iterator[Observation]:
    if scan.format.tuner != AUTOTVM:
        return
    skips_old = releases.overlaps(_READS_FORMAT_0_2)
    unread = [figures for figures in scan.tasks if figures.task.old_format == skips_old]
    if unread:
        lost = sum(figures.trials for figures in unread)
        text = f"format {'0.1' if skips_old else '0.2'}"
        yield Observation(
            rule="record-format-too-old" if skips_old else "record-file-other-release",
            severity="warning" if skips_old and lost < scan.records else "error",
            values=values | {"skipped": f"{lost:,} of {scan.records:,}", "why": "format"},
            evidence=[at_task(scan, unread[0], text)],
        )


def name_error(number: int) -> str:
    names = read_table("names/measure_error")
    return _UNNUMBERED.get(number) or str(names.get(str(number), f"error {number}"))


def errors_in_words(errors: dict[int, int]) -> str:
    commonest = Counter(errors).most_common(3)
    return ", ".join(f"{count:,} with {name_error(number)}" for number, count in commonest)


def without_valid_trial(
    scan: Scan, values: dict[str, str], failed: Sequence[Figures], unmeasured: Sequence[Evidence]
) -> Observation:
    errors = sum((Counter(figures.errors) for figures in failed), Counter[int]())
    tasks = len(failed) + len(unmeasured)
    may_hide_trials = not MAY_HIDE_RECORDS.isdisjoint(scan.damage.kinds)
    found = {
        "tasks": f"{tasks:,} of {counted(len(scan.tasks) + len(unmeasured), 'task')}",
        "tuner": scan.format.tuner,
        "error": str(errors.most_common(1)[0][0]) if errors else "",
        "unmeasured": counted(len(unmeasured), "workload") if unmeasured else "",
        "lost": counted(scan.damage.lines, "damaged line") if may_hide_trials else "",
    }
    evidence = [
        at_task(scan, figures, f"every trial failed, {errors_in_words(figures.errors)}")
        for figures in failed[:MOST_EVIDENCE]
    ]
    return Observation(
        rule="task-without-valid-trial",
        # A file shows failed trials. It does not show why a trial is absent.
        confidence="confirmed" if failed and not found["lost"] else "likely",
        severity="warning" if any(f.has_valid_trial for f in scan.tasks) else "error",
        values=values | found,
        evidence=[*evidence, *unmeasured],
    )


def failed_tasks(
    scan: Scan,
    values: dict[str, str],
    unmeasured: Sequence[Evidence] = (),
    logged: Container[str] = (),
) -> Iterator[Observation]:
    """Tasks that cannot be tuned at all are told apart from those whose tuning failed."""
    misplaced = [figures for figures in scan.tasks if _is_x86_on_gpu(figures)]
    if misplaced:
        target = str(hardware_in(misplaced[0].task.target))
        evidence = [
            at_task(scan, figures, f"an x86 task under {hardware_in(figures.task.target).kind}")
            for figures in misplaced[:MOST_EVIDENCE]
        ]
        yield Observation(
            rule="constant-folding-tasks",
            # The records show the task, but not where it came from.
            confidence="confirmed" if "constant-folding-tasks" in logged else "likely",
            severity="warning",
            values=values | {"task": misplaced[0].task.name, "target": target},
            evidence=evidence,
        )
    served = {
        (figures.task.workload, hardware_in(figures.task.target))
        for figures in scan.tasks
        if figures.has_valid_trial
    }
    failed = [
        figures
        for figures in scan.tasks
        if (figures.task.workload, hardware_in(figures.task.target)) not in served
        and not _is_x86_on_gpu(figures)
    ]
    if failed or unmeasured:
        yield without_valid_trial(scan, values, failed, unmeasured)


def _is_x86_on_gpu(figures: Figures) -> bool:
    return figures.task.name.endswith(".x86") and hardware_in(figures.task.target).is_gpu


def _first_of_each_target(tasks: Sequence[Figures]) -> dict[Hardware, Figures]:
    firsts: dict[Hardware, Figures] = {}
    for figures in tasks:
        if figures.task.target:
            firsts.setdefault(hardware_in(figures.task.target), figures)
    return firsts


def mixed_targets(scan: Scan, values: dict[str, str]) -> Iterator[Observation]:
    """Several targets do harm only where a build for one is handed the other's record."""
    by_workload: dict[str, list[Figures]] = defaultdict(list)
    for figures in scan.tasks:
        if figures.has_valid_trial:
            by_workload[figures.task.workload].append(figures)
    for tasks in by_workload.values():
        firsts = _first_of_each_target(tasks[:_MOST_TARGETS])
        for one, other in permutations(firsts, 2):
            if one.contradicts(other) and _compete(one, other, scan.format.tuner):
                yield _mixture(scan, values, {one: firsts[one], other: firsts[other]}, "warning")
                return
    firsts = _first_of_each_target(scan.tasks)
    unnamed = [hardware._replace(model=None) for hardware in firsts][:_MOST_TARGETS]
    if any(one.contradicts(other) for one, other in permutations(unnamed, 2)):
        yield _mixture(scan, values, firsts, "info")


def _compete(one: Hardware, other: Hardware, tuner: str) -> bool:
    if tuner == METASCHEDULE:
        return True
    return one.finds(other) and not (one.model and other.model and one.model != other.model)


def _mixture(
    scan: Scan, values: dict[str, str], firsts: dict[Hardware, Figures], severity: Severity
) -> Observation:
    found = {
        "targets": " and ".join(map(str, list(firsts)[:3])),
        "tuner": scan.format.tuner,
        "compete": "yes" if severity == "warning" else "",
    }
    evidence = [at_task(scan, first, f"tuned for {target}") for target, first in firsts.items()]
    return Observation(
        rule="record-targets-mixed", severity=severity, values=values | found, evidence=evidence
    )


def other_target(
    scan: Scan, values: dict[str, str], targets: Sequence[Hardware]
) -> Iterator[Observation]:
    """A project may have a file for each of its targets, so one match is enough."""
    firsts = _first_of_each_target(scan.tasks)
    pairs = [(wanted, tuned) for wanted in targets for tuned in firsts]
    if not pairs or any(not wanted.contradicts(tuned) for wanted, tuned in pairs):
        return
    tuner = scan.format.tuner
    if tuner == METASCHEDULE:
        close = [(wanted, tuned) for wanted, tuned in pairs if wanted.kind == tuned.kind]
    else:
        close = [(wanted, tuned) for wanted, tuned in pairs if wanted.finds(tuned)]
    wanted, tuned = (close or pairs)[0]
    found = {"wanted": str(wanted), "tuned": str(tuned), "tuner": tuner}
    yield Observation(
        rule="record-target-mismatch",
        severity="warning" if close else "error",
        values=values | found | {"related": "yes" if close else ""},
        evidence=[at_task(scan, first, f"tuned for {target}") for target, first in firsts.items()],
    )


def appended_runs(scan: Scan, values: dict[str, str], asserted: bool) -> Iterator[Observation]:
    """Networks repeat their layers too, so only TVM's workload assertion makes this certain."""
    if length := run_length(scan):
        runs = scan.records // length
        text = (
            f"the sequence of {counted(length, 'workload')} starts again here; "
            f"the file holds it {runs} times"
        )
        text += "" if asserted else ". That is harmless if the network repeats these layers"
        yield Observation(
            rule="graph-log-appended",
            confidence="confirmed" if asserted else "possible",
            severity="error" if asserted else "warning",
            values=values | {"runs": str(runs)},
            evidence=[Evidence(str(scan.path), scan.sequence[length].line, text)],
        )


def missing_workloads(database: DatabaseScan, values: dict[str, str]) -> Iterator[Observation]:
    scan, evidence, records = database.record_file, [], 0
    for figures in scan.tasks:
        place = database.matched.get(figures.task.index)
        stored = None if place is None else database.workloads[place]
        if stored is None:
            text = f"no whole workload in {database.workload_file.path.name} is known to be this"
        elif stored.position != figures.task.index:
            text = f"its workload has moved to line {stored.line}"
        else:
            continue
        records += figures.trials
        evidence.append(at_task(scan, figures, text))
    if evidence:
        found = _packed(database.workload_file.path)
        found["orphans"] = counted(records, "record")
        found["no_file"] = "" if database.source.workloads and not found["packed"] else "yes"
        # That a record points at the wrong workload is inferred from names and shapes.
        places = {stored.position for stored in database.workloads}
        is_seen = any(figures.task.index not in places for figures in scan.tasks)
        yield Observation(
            rule="database-workload-missing",
            confidence="confirmed" if is_seen else "likely",
            values=values | found,
            evidence=evidence,
        )


def missing_records(database: DatabaseScan, values: dict[str, str]) -> Iterator[Observation]:
    path = database.record_file.path
    found = _packed(path)
    if found["packed"] or (database.workloads and not database.source.records):
        text = "this file is empty" if database.source.records else "no such file"
        evidence = [Evidence(str(path), None, text)]
        yield Observation(rule="database-records-missing", values=values | found, evidence=evidence)


def _packed(path: Path) -> dict[str, str]:
    copy = packed_copy(path)
    return {"packed": str(copy or ""), "unpacker": UNPACKERS[copy.suffix] if copy else ""}


def unmeasured_workloads(database: DatabaseScan) -> list[Evidence]:
    if any(figures.task.index not in database.matched for figures in database.record_file.tasks):
        return []  # The records that match nothing may be theirs.
    measured = set(database.matched.values())
    return [
        Evidence(str(database.workload_file.path), stored.line, f"workload {place}: no trial")
        for place, stored in enumerate(database.workloads)
        if place not in measured
    ]


def other_release(
    database: DatabaseScan, values: dict[str, str], releases: Releases, refused: bool
) -> Iterator[Observation]:
    """`refused`: a log shows TVM failing on a database of another release."""
    written = {Releases.of_version(version) for version in database.versions} - {ANY_RELEASE}
    differs = len(written) > 1 or any(not release.overlaps(releases) for release in written)
    if not (differs or (refused and written)):
        return
    involved = [*written, releases]
    certain = all(
        any(release.within(era) == release for release in involved)
        for era in (_BEFORE_RENAMING, _AFTER_RENAMING)
    )
    firsts = {stored.workload.tvm_version: stored.line for stored in reversed(database.workloads)}
    evidence = [
        Evidence(str(database.workload_file.path), firsts[version], f"written by TVM {version}")
        for version in database.versions[:MOST_EVIDENCE]
    ]
    found = {
        "written": " and ".join(database.versions),
        "running": releases.describe() if differs and releases != ANY_RELEASE else "",
    }
    yield Observation(
        rule="database-other-release",
        confidence="confirmed" if differs else "likely",
        severity="error" if certain or refused else "warning",
        values=values | found,
        evidence=evidence,
    )
