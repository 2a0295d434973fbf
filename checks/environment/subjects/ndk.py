"""The Android NDK's compiler."""

from tvmdoctor.checks.environment.case import Case, Results, first_line, seen, step
from tvmdoctor.checks.probes.child.machines import system_of
from tvmdoctor.kb.results import Severity

ORDER = 54


def check(case: Case) -> Results:
    tools = case.snapshot.toolchain
    triples = [target.option("mtriple") or "" for target in case.questions.targets]
    triples += [trial.triple for trial in map(case.trial, case.questions.targets) if trial]
    asked = "ndk" in case.questions.needs or "android" in map(system_of, triples)
    ndk = tools.ndk
    if not (asked or ndk):
        return
    if not tools.passed("NDK"):
        yield step("ndk", "skipped", "its probe did not finish")
    elif ndk is None:
        yield seen("ndk-compiler-not-set", "TVM_NDK_CC is not set.")
        yield step("ndk", "failed", "TVM_NDK_CC is not set")
    elif ndk.works:
        yield step("ndk", "passed", f"{ndk.program} links for {', '.join(ndk.archs)}")
    else:
        line = first_line(ndk.output)
        severity: Severity = "error" if asked else "info"
        yield seen("ndk-compiler-not-set", line, severity=severity, compiler=ndk.program)
        yield step("ndk", "failed" if asked else "skipped", line)
