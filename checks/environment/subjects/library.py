"""Which library TVM loads, and whether it can."""

from tvmdoctor.checks.environment.case import Case, Failure, Results, basename, seen, step
from tvmdoctor.kb.results import Severity

ORDER = 22


def check(case: Case) -> Results:
    tvm = case.snapshot.tvm
    compiler_error = tvm.load_errors.get("tvm_compiler", "")
    if tvm.failed("import") or compiler_error:
        yield from _why_unloadable(case, compiler_error or tvm.transcript("import"))
    if tvm.library is None:
        return
    name = basename(tvm.library)
    if tvm.runtime_only:
        severity: Severity = "error" if case.compiles else "info"
        yield seen("runtime-only-library", f"TVM loaded only {tvm.library}.", severity=severity)
        name += ", without the compiler"
    if compiler_error and case.compiles:
        known = ("shared-library-missing", "wrong-architecture-library", "tvm-ffi-mismatch")
        yield Failure(name="libtvm_compiler", text=f"OSError: {compiler_error}", covered_by=known)
    archs = {arch for each in case.main_libraries for arch in each.archs}
    detail = ", ".join([name, *sorted(archs)])
    yield step("library", not (tvm.runtime_only and case.compiles), detail)


def _why_unloadable(case: Case, error: str) -> Results:
    """Only for a library that the error is about: one that is never loaded does no harm."""
    host = case.snapshot.host
    for library in case.main_libraries:
        name = basename(library.path)
        if library.archs and host.python_arch not in library.archs and name in error:
            have = " and ".join(library.archs)
            line = f"{library.path} is built for {have}, and Python for {host.python_arch}."
            if host.os == "macos":
                yield seen("macos-architecture-mix", line, have=have, need=host.python_arch)
            else:
                yield seen("wrong-architecture-library", line, library=name, path=library.path)
        # The loader names only the first that it misses.
        if any(missing in error for missing in library.unresolved):
            for missing in library.unresolved:
                line = f"{library.path} needs {missing}, which is not found."
                yield seen("shared-library-missing", line, library=missing, user=name)
