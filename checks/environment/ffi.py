"""Whether apache-tvm-ffi fits TVM. Behaviour decides; the table names the cause and the pin."""

import re

from tvmdoctor.checks.environment.case import Case, admits
from tvmdoctor.kb.table_files import read_table

_SIGNS = re.compile(r"3tvm3ffi|TVMFFI|tvm_ffi'|tvm_ffi\.\w+'|tvm::ffi::\w*JSON|__ffi_")


def known(case: Case) -> dict[str, str]:
    """The table's row. It holds only for Apache's wheels: a fork's version number means less."""
    providers = {provider.name for provider in case.snapshot.install.providers}
    rows = read_table("compatibility")["ffi"] if case.is_wheel and "apache-tvm" in providers else ()
    return next((row for row in rows if case.is_release(row["tvm"])), {})


def broken_step(case: Case) -> str | None:
    """The step that failed for the reason that the table predicts."""
    tvm, row, version = case.snapshot.tvm, known(case), case.package("apache-tvm-ffi")
    if not (row and version) or admits(row["works"], version) is not False:
        return None
    if tvm.failed("serialize") and tvm.steps["serialize"].status != "timed-out":
        return "serialize"
    failed = (name for name in tvm.steps if tvm.failed(name))
    name = next((name for name in failed if _SIGNS.search(tvm.transcript(name))), None)
    return name or ("identify" if _SIGNS.search(tvm.load_errors.get("tvm_compiler", "")) else None)


def is_compatible(case: Case) -> bool | None:
    if broken_step(case):
        return False
    return (
        True if case.package("apache-tvm-ffi") and case.snapshot.tvm.passed("serialize") else None
    )
