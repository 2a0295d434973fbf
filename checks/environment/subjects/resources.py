"""Cores and memory, under a container's limits."""

from tvmdoctor.checks.environment import machine
from tvmdoctor.checks.environment.case import Case, Results, number_in, plural, seen, step
from tvmdoctor.kb.results import Severity

ORDER = 12
_MEMORY_PER_BUILDER = 2**29


def check(case: Case) -> Results:
    host = case.snapshot.host
    cores, memory = machine.cores(case.snapshot), machine.memory(case.snapshot)
    if not (cores and memory and host.cores):
        yield step("resources", "skipped", "cores and memory could not be read")
        return
    severity: Severity = "warning" if case.uses("cores") else "info"
    chosen = host.variables.get("TVM_NUM_THREADS") or host.variables.get("OMP_NUM_THREADS")
    threads = number_in(chosen) or host.cores // (2 if host.python_arch == "x86_64" else 1)
    throttled = bool(host.cpu_quota) and threads > cores
    if throttled:
        line = f"The quota is {plural(cores, 'core')}, and TVM will start {threads} threads."
        yield seen(
            "container-limits-tight", line, severity=severity, what="fewer cores", cores=str(cores)
        )
    size = f"{memory / 2**30:.1f} GB"
    cramped = memory == host.memory_limit and memory < host.cores * _MEMORY_PER_BUILDER
    if cramped:
        line = f"The limit is {size}, on a machine with {plural(host.cores, 'core')}."
        yield seen("container-limits-tight", line, severity=severity, what="less memory")
    parts = [plural(cores, "core") + (f" of {host.cores}" if cores < host.cores else ""), size]
    parts += [f"glibc {host.glibc}"] if host.glibc else []
    parts += [f"GLIBCXX {host.glibcxx}"] if host.glibcxx else []
    yield step("resources", severity == "info" or not (throttled or cramped), ", ".join(parts))
