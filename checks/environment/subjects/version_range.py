"""The project's range of TVM versions."""

from tvmdoctor.checks.environment.case import Case, Results, admits, seen, step

ORDER = 28


def check(case: Case) -> Results:
    if not case.tvm_range:
        return
    inside = admits(case.tvm_range, case.version) if case.version else None
    if inside is None:
        yield step("version", "skipped", "TVM's version is not known")
        return
    yield step("version", inside, f"{case.version} against {case.tvm_range}")
    if not inside:
        yield seen("tvm-version-out-of-range", version=case.version or "", range=case.tvm_range)
