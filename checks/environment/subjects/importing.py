"""Whether TVM imports."""

from tvmdoctor.checks.environment.case import Case, Results, failure, seen, step, waiting_at
from tvmdoctor.kb.results import Step

ORDER = 20
# What other checks can establish from facts. The text of the error is then only a symptom.
CAUSES = (
    "tvm-library-overridden",
    "tvm-ffi-mismatch",
    "shared-library-missing",
    "wrong-architecture-library",
    "numpy-incompatible",
)


def check(case: Case) -> Results:
    install, tvm = case.snapshot.install, case.snapshot.tvm
    if "import" not in tvm.steps:
        absent = install.passed("packages") and not install.package
        yield step("import", "failed" if absent else "skipped", "no TVM was found")
        return
    attempt = tvm.steps["import"]
    origin = "wheel" if case.is_wheel else "source tree"
    detail = f"TVM {case.version or 'of unknown version'} ({origin}) in {install.package}"
    hidden = install.found is not None and install.found.kind != "tvm"
    status = "failed" if hidden and attempt.status == "passed" else attempt.status
    detail += ", but a script here would not reach it" if hidden else ""
    yield Step(name="import", status=status, seconds=attempt.seconds, detail=detail)
    if attempt.status == "timed-out":
        limit = f"{case.snapshot.asked.timeout:g}"
        yield seen("import-hangs", waiting_at(tvm.output), seconds=limit)
    elif attempt.status != "passed":
        mixed = ("macos-architecture-mix",) if "incompatible architecture" in attempt.error else ()
        yield failure(case, tvm, "import", "import tvm", CAUSES + mixed)
    elif tvm.failed("identify"):
        yield failure(case, tvm, "identify", "TVM's library", CAUSES)
