"""TVM beside other packages that hold an LLVM."""

from tvmdoctor.checks.environment.case import Case, Results, last_line, seen, step
from tvmdoctor.checks.probes.snapshot import Section

ORDER = 42


def check(case: Case) -> Results:
    imports, tvm = case.snapshot.imports, case.snapshot.tvm
    for module in (name for name in imports if " " not in name):
        # A clash is a pair that fails where each passes alone.
        if not (_works(imports[module]) and tvm.passed("build")):
            continue
        orders = [name for name in (f"tvm {module}", f"{module} tvm") if name in imports]
        broken = [order for order in orders if not _works(imports[order])]
        if not broken:
            continue
        lines = [
            f"import {order.replace(' ', ', ')}: "
            + (_outcome(imports[order]) if order in broken else "works in this order")
            for order in orders
        ]
        asked = module in case.questions.needs
        yield seen("llvm-symbol-clash", *lines, severity="error" if asked else "info")
        if asked:
            yield step("llvm clash", "failed", f"with {module}")


def _works(section: Section) -> bool:
    return section.status == "passed" and all(map(section.passed, section.steps))


def _outcome(section: Section) -> str:
    errors = (attempt.error for attempt in section.steps.values() if attempt.error)
    lines = [line for line in section.output.splitlines() if "LLVM" in line or "free" in line]
    return last_line(next(errors, "") or "".join(lines[:1]) or section.output) or section.status
