"""What can be wrong with a MetaSchedule database as a whole."""

from collections.abc import Iterator
from pathlib import Path

from tvmdoctor.checks.records.database import DatabaseScan
from tvmdoctor.checks.records.problems import MOST_EVIDENCE, at_task
from tvmdoctor.checks.records.sources import UNPACKERS, packed_copy
from tvmdoctor.kb.errors import counted
from tvmdoctor.kb.releases import ANY_RELEASE, Releases
from tvmdoctor.kb.results import Evidence, Observation

# 0.27 renamed IR types that every workload holds, so nothing loads across these two ranges.
_BEFORE_RENAMING, _AFTER_RENAMING = Releases.parse("<0.26"), Releases.parse(">=0.27")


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
