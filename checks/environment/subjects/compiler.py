"""The compiler that links TVM's libraries."""

from tvmdoctor.checks.environment.case import Case, Results, failure, first_line, seen, step
from tvmdoctor.kb.results import Observation, Severity

ORDER = 50


def check(case: Case) -> Results:
    tools, tvm = case.snapshot.toolchain, case.snapshot.tvm
    if not tools.passed("compiler"):
        yield step("compiler", "skipped", "its probe did not finish")
        return
    fault = _fault(case)
    # An export that works outranks a guess at which compiler this TVM picks.
    if fault and not tvm.passed("export"):
        fault.severity = None if case.compiles else "info"
        yield fault
        yield step("compiler", "failed" if case.compiles else "skipped", fault.evidence[0].text)
    else:
        version = tools.compiler.output if tools.compiler and not fault else "TVM's default"
        yield step("compiler", "passed", version)
    if "export" in tvm.steps:
        yield step("export", tvm.steps["export"].status, "export_library, load_module and a run")
    if tvm.failed("export"):
        known = ["compiler-missing", "tvm-library-overridden"]
        temp = case.snapshot.host.temp
        known += ["temp-dir-unusable"] if temp and (temp.error or not temp.executable) else []
        severity: Severity = "error" if case.compiles else "info"
        yield failure(case, tvm, "export", "export_library", tuple(known), severity)


def _fault(case: Case) -> Observation | None:
    tools, host = case.snapshot.toolchain, case.snapshot.host
    compiler = tools.compiler
    if case.is_release("<0.9") and host.os != "windows" and not tools.gxx:
        return seen("compiler-missing", "g++ is not on PATH.", fault="absent", program="g++")
    if compiler is None:
        fault = "" if host.os == "windows" else "none"
        return seen("compiler-missing", "No compiler is on PATH.", fault=fault)
    program = compiler.program
    if not compiler.found:
        line = f"CXX or CC is '{program}', which is not a program."
        return seen("compiler-missing", line, fault="absent", program=program)
    if not compiler.works:
        if "No space left" in compiler.output:
            return seen("temp-dir-unusable", first_line(compiler.output), fault="full")
        line = f"{program} cannot link: {first_line(compiler.output)}"
        return seen("compiler-missing", line, fault="incomplete")
    if compiler.archs and host.python_arch not in compiler.archs:
        built = compiler.archs[0]
        line = f"{program} builds for {built}, and Python is for {host.python_arch}."
        if host.os == "macos":
            return seen("macos-architecture-mix", line, have=built, need=host.python_arch)
        return seen("compiler-missing", line, fault="foreign", program=program, built=built)
    return None
