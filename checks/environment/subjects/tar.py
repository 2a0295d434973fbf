"""tar, with which tuning and RPC pack every module."""

from tvmdoctor.checks.environment.case import Case, Results, first_line, seen, step
from tvmdoctor.kb.results import Severity

ORDER = 52


def check(case: Case) -> Results:
    tar = case.snapshot.toolchain.tar
    if tar is None:
        yield step("tar", "skipped", "its probe did not finish")
        return
    yield step("tar", tar.works, first_line(tar.output))
    if not tar.works:
        needed = case.uses("tar") or case.questions.remote
        severity: Severity = "error" if needed else "warning"
        yield seen("tar-unusable", first_line(tar.output), severity=severity)
