"""Whether TVM generates CPU code that gives the right answer."""

from tvmdoctor.checks.environment.case import Case, Results, failure, seen, step
from tvmdoctor.kb.results import Severity

ORDER = 40


def check(case: Case) -> Results:
    tvm = case.snapshot.tvm
    if tvm.generators is None or tvm.runtime_only:
        reason = "only the runtime is loaded" if tvm.runtime_only else "needs a TVM that imports"
        yield step("llvm", "skipped", reason)
    elif "llvm" not in tvm.generators:
        severity = _severity(case)
        line = f"{tvm.library} has no target.build.llvm."
        yield seen("built-without-llvm", line, severity=severity)
        yield step("llvm", "skipped" if severity == "info" else "failed", "not in this build")
    elif "build" in tvm.steps:
        done = "built and ran a kernel" if tvm.passed("build") else "a trivial kernel fails"
        yield step("llvm", tvm.steps["build"].status, f"LLVM {tvm.llvm or '?'}: {done}")
        if tvm.failed("build"):
            known = ("tvm-ffi-mismatch", "tvm-library-overridden")
            yield failure(case, tvm, "build", "a trivial llvm kernel", known)


def _severity(case: Case) -> Severity:
    kinds = {target.kind for target in case.questions.targets}
    if not case.compiles or kinds == {"c"}:
        return "info"
    # A GPU target can do with another host target.
    return "error" if not kinds or kinds & {"llvm", "nvptx", "rocm"} else "warning"
