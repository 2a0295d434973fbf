"""Everything that can be said about some record files, alone or beside the logs of a build."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from tvmdoctor.checks.records import problems
from tvmdoctor.checks.records.database import DatabaseScan, scan_database
from tvmdoctor.checks.records.formats import TUNER_NAMES
from tvmdoctor.checks.records.hardware import Hardware, hardware_of
from tvmdoctor.checks.records.lookup import find_misses, look_up
from tvmdoctor.checks.records.reader import OnProgress
from tvmdoctor.checks.records.scan import Scan, scan_file
from tvmdoctor.checks.records.sources import Database, Log, PickledLog, locate
from tvmdoctor.checks.records.summary import damage_tables, task_tables
from tvmdoctor.checks.targets import Target, parse_target
from tvmdoctor.kb.errors import counted
from tvmdoctor.kb.releases import ANY_RELEASE, Releases
from tvmdoctor.kb.results import Evidence, Observation, Results, Status, Step

# A finding shows this many lines itself.
_FEW_FAULTS = 3
_NO_WORKLOAD_NAMED = (
    "No workload could be looked up in the records. Give the build's log as a file, with its lines "
    "whole. AutoTVM names the workloads after logging.basicConfig() and "
    'logging.getLogger("autotvm").setLevel(logging.DEBUG).'
)


@dataclass
class _Expectations:
    targets: list[Hardware]
    tuner: str | None
    releases: Releases
    logged: set[str]  # The rules that the logs raised.


def examine_records(
    paths: Sequence[Path],
    *,
    targets: Sequence[Target | str] = (),
    logs: Sequence[Path] = (),
    log_observations: Sequence[Observation] = (),
    on_progress: OnProgress | None = None,
    releases: Releases = ANY_RELEASE,
    tuner: str | None = None,
) -> Results:
    """`releases` and `tuner` say which TVM, and which of its tuners, is to load the records."""
    parsed = [parse_target(target) if isinstance(target, str) else target for target in targets]
    expected = _Expectations(
        # Only TVM knows the options of a tag.
        [hardware_of(target) for target in parsed if not target.tag],
        tuner,
        releases,
        {seen.rule for seen in log_observations},
    )
    result, scans = Results(releases=releases), []
    if any(target.tag for target in parsed):
        result.notes.append("Records are not compared with a target that is given as a tag.")
    for source in locate(paths):
        started = monotonic()
        if isinstance(source, PickledLog):
            _name_pickled(source, result)
            continue
        if isinstance(source, Log):
            files = [scan_file(source.path, source.format, on_progress)]
            found = list(_check_log(files[0], expected))
            origin = TUNER_NAMES[source.format.tuner]
        else:
            database = scan_database(source, on_progress)
            files = [database.workload_file, database.record_file]
            found = list(_check_database(database, expected))
            origin = " of TVM ".join(["MetaSchedule", *database.versions[-1:]])
        scans.append(files[-1])
        result.observations += found
        for scan in files:
            if len(scan.damage.faults) > _FEW_FAULTS:
                result.tables += damage_tables(scan)
        result.tables += task_tables(f"Tasks of {source.path}", files[-1].tasks)
        result.steps.append(_step(source, origin, files[-1], found, monotonic() - started))
    if scans and (misses := find_misses(logs)):
        observations, tables = look_up(misses, scans)
        raised = {seen.rule for seen in result.observations}
        for seen in observations:  # The log's own finding has counted the warnings already.
            seen.count = int(seen.rule not in raised)
            raised.add(seen.rule)
        result.observations += observations
        result.tables += tables
    elif scans and "no-tuning-record" in expected.logged:
        result.notes.append(_NO_WORKLOAD_NAMED)
    result.notes += _unconfirmed(expected.logged, result.observations) if scans else []
    return result


def _name_pickled(source: PickledLog, result: Results) -> None:
    path = str(source.path)
    evidence = [Evidence(path, None, "tab-separated pickles in base64")]
    result.observations.append(
        Observation(rule="record-file-pickled", values={"records": path}, evidence=evidence)
    )
    detail = f"{path}: pickles are never loaded"
    result.steps.append(Step(name="records", status="skipped", detail=detail))


def _check_log(scan: Scan, expected: _Expectations) -> Iterator[Observation]:
    values = problems.named(scan.path)
    yield from problems.damaged([scan], values)
    yield from problems.wrong_tuner([scan], values, expected.tuner)
    yield from problems.unread_format(scan, values, expected.releases)
    yield from problems.failed_tasks(scan, values, logged=expected.logged)
    yield from problems.mixed_targets(scan, values)
    yield from problems.other_target(scan, values, expected.targets)
    yield from problems.appended_runs(scan, values, "graph-log-appended" in expected.logged)


def _check_database(database: DatabaseScan, expected: _Expectations) -> Iterator[Observation]:
    scan, path = database.record_file, database.source.path
    files = [database.workload_file, scan]
    values = problems.named(path)
    if not path.is_dir():
        values["repaired"] = str(path.with_name("repaired"))
    refused = "database-other-release" in expected.logged
    yield from problems.damaged(files, values)
    yield from problems.wrong_tuner(files, values, expected.tuner)
    yield from problems.missing_workloads(database, values)
    yield from problems.other_release(database, values, expected.releases, refused)
    yield from problems.mixed_targets(scan, values)
    yield from problems.other_target(scan, values, expected.targets)
    if missing := list(problems.missing_records(database, values)):
        yield from missing
        return
    unmeasured = problems.unmeasured_workloads(database)
    if not (database.workloads or any(f.tasks or f.damage.lines or f.foreign.lines for f in files)):
        evidence = [Evidence(str(path), None, "no workload and no record")]
        yield Observation(rule="database-empty", values=values, evidence=evidence)
    yield from problems.failed_tasks(scan, values, unmeasured)


def _step(
    source: Log | Database, origin: str, scan: Scan, found: list[Observation], seconds: float
) -> Step:
    failed = any(seen.severity in (None, "error") for seen in found)
    status: Status = "failed" if failed else "passed"
    amount = f"{counted(scan.records, 'record')} of {counted(len(scan.tasks), 'task')}"
    detail = f"{source.path}: {amount}, from {origin}"
    return Step(name="records", status=status, seconds=round(seconds, 3), detail=detail)


def _unconfirmed(logged: set[str], observations: list[Observation]) -> list[str]:
    """What a log suggests and the files given beside it do not bear out."""
    doubts = {
        "record-file-damaged": "No line of these records is damaged, so the decode error came "
        "from another file, or from before a repair.",
        "graph-log-appended": "None of these files repeats its sequence of workloads. If one is "
        "the file given to apply_graph_best, it is a kernel-level log or comes from another model.",
    }
    found = {seen.rule for seen in observations}
    return [doubt for rule, doubt in doubts.items() if rule in logged - found]
