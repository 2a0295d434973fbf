"""The temporary folder, where TVM builds libraries and loads them from."""

import posixpath

from tvmdoctor.checks.environment.case import Case, Results, last_line, seen, step

ORDER = 14
_ENOUGH = 200 * 2**20


def check(case: Case) -> Results:
    host = case.snapshot.host
    temp = host.temp
    if temp is None:
        if host.failed("temp"):
            yield seen("temp-dir-unusable", last_line(host.transcript("temp")))
        yield step("temp", "failed" if host.failed("temp") else "skipped", "not usable")
        return
    wanted = host.variables.get("TMPDIR", "")
    free = f"{temp.free / 2**30:.1f} GB" if temp.free > 2**30 else f"{temp.free >> 20} MB"
    if temp.error:
        line = f"Writing 1 MB to {temp.path} failed: {temp.error}."
        fault = seen("temp-dir-unusable", line, fault="full" if temp.free < 2**21 else "")
    elif not temp.executable:
        line = f"Code cannot be loaded from {temp.path}."
        fault = seen("temp-dir-unusable", line, fault="mounted noexec")
    elif temp.free < _ENOUGH:
        line = f"{temp.path} has {free} free."
        fault = seen("temp-dir-unusable", line, severity="warning", fault="nearly full")
    elif wanted.startswith("/") and _normal(wanted) != _normal(temp.path):
        line = f"TMPDIR is {wanted}, which cannot be written, so Python uses {temp.path}."
        fault = seen("temp-dir-unusable", line, severity="warning", fault="not the one chosen")
    else:
        yield step("temp", "passed", f"{temp.path}, {free} free")
        return
    yield fault
    yield step("temp", "failed", line)


def _normal(path: str) -> str:
    return posixpath.normpath(path).lstrip("/")
