"""A JSON round trip of IR: the behaviour that shows a wrong apache-tvm-ffi."""

from tvmdoctor.checks.environment import ffi
from tvmdoctor.checks.environment.case import Case, Results, failure, last_line, seen, step

ORDER = 30


def check(case: Case) -> Results:
    tvm, version = case.snapshot.tvm, case.package("apache-tvm-ffi")
    if broken := ffi.broken_step(case):
        yield from _mismatch(case, broken)
    if "serialize" in tvm.steps:
        detail = "JSON round trip of IR" + (f", apache-tvm-ffi {version}" if version else "")
        yield step("serialize", tvm.steps["serialize"].status, detail)
    if tvm.failed("serialize"):
        known = ("tvm-ffi-mismatch", "tvm-library-overridden")
        yield failure(case, tvm, "serialize", "a JSON round trip of IR", known)


def _mismatch(case: Case, broken: str) -> Results:
    tvm = case.snapshot.tvm
    text = tvm.load_errors.get("tvm_compiler") or tvm.transcript(broken)
    crashed = tvm.steps[broken].status == "crashed"
    yield seen(
        "tvm-ffi-mismatch",
        f"TVM {case.version} works with apache-tvm-ffi {ffi.known(case)['works']}.",
        f"The step '{broken}' ended with: {last_line(text)}",
        sign="symbol" if "ymbol" in text else "crash" if crashed else "",
    )
