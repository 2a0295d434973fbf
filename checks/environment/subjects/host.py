"""The machine: its system, its cores and memory, and its temporary folder."""

import posixpath

from tvmdoctor.checks.environment import facts
from tvmdoctor.checks.environment.base import (
    CheckOutput,
    Environment,
    last_line,
    number_in,
    observe,
    step,
)
from tvmdoctor.kb.errors import counted
from tvmdoctor.kb.results import Severity

_FEATURES = ("avx2", "avx512f", "avx512vnni", "amx-int8", "neon", "dotprod", "i8mm", "sve")
_MEMORY_PER_BUILDER = 2**29
_ENOUGH = 200 * 2**20


def check_system(env: Environment) -> CheckOutput:
    """The system, and whether Python is native to the hardware."""
    host, cpu = env.snapshot.host, env.snapshot.cpu
    emulated = host.os == "macos" and host.python_arch != host.hardware_arch
    python = f"Python {host.python_version}"
    if host.python_arch != host.hardware_arch:
        python += f" for {host.python_arch}"
    yield step(
        "host", not emulated, f"{host.os_release or host.os}, {host.hardware_arch}, {python}"
    )
    if emulated:
        line = f"{host.python} is an {host.python_arch} program, and runs under Rosetta."
        yield observe("macos-architecture-mix", line, severity="warning")
    features = " ".join(name for name in _FEATURES if name in cpu.features)
    names = ", ".join(filter(None, (cpu.model or cpu.name, features)))
    yield step("cpu", "passed", f"{names or host.python_arch}. Target: {facts.host_target(env)}")


def check_resources(env: Environment) -> CheckOutput:
    """Cores and memory, under a container's limits."""
    host = env.snapshot.host
    cores, memory = facts.cores(env.snapshot), facts.memory(env.snapshot)
    if not (cores and memory and host.cores):
        yield step("resources", "skipped", "cores and memory could not be read")
        return
    severity: Severity = "warning" if env.uses("cores") else "info"
    chosen = host.variables.get("TVM_NUM_THREADS") or host.variables.get("OMP_NUM_THREADS")
    threads = number_in(chosen) or host.cores // (2 if host.python_arch == "x86_64" else 1)
    throttled = bool(host.cpu_quota) and threads > cores
    if throttled:
        line = f"The quota is {counted(cores, 'core')}, and TVM will start {threads} threads."
        yield observe(
            "container-limits-tight", line, severity=severity, what="fewer cores", cores=str(cores)
        )
    size = f"{memory / 2**30:.1f} GB"
    cramped = memory == host.memory_limit and memory < host.cores * _MEMORY_PER_BUILDER
    if cramped:
        line = f"The limit is {size}, on a machine with {counted(host.cores, 'core')}."
        yield observe("container-limits-tight", line, severity=severity, what="less memory")
    parts = [counted(cores, "core") + (f" of {host.cores}" if cores < host.cores else ""), size]
    parts += [f"glibc {host.glibc}"] if host.glibc else []
    parts += [f"GLIBCXX {host.glibcxx}"] if host.glibcxx else []
    yield step("resources", severity == "info" or not (throttled or cramped), ", ".join(parts))


def check_temp(env: Environment) -> CheckOutput:
    """The temporary folder, where TVM builds libraries and loads them from."""
    host = env.snapshot.host
    temp = host.temp
    if temp is None:
        if host.failed("temp"):
            yield observe("temp-dir-unusable", last_line(host.transcript("temp")))
        yield step("temp", "failed" if host.failed("temp") else "skipped", "not usable")
        return
    wanted = host.variables.get("TMPDIR", "")
    free = f"{temp.free / 2**30:.1f} GB" if temp.free > 2**30 else f"{temp.free >> 20} MB"
    if temp.error:
        line = f"Writing 1 MB to {temp.path} failed: {temp.error}."
        fault = observe("temp-dir-unusable", line, fault="full" if temp.free < 2**21 else "")
    elif not temp.executable:
        line = f"Code cannot be loaded from {temp.path}."
        fault = observe("temp-dir-unusable", line, fault="mounted noexec")
    elif temp.free < _ENOUGH:
        line = f"{temp.path} has {free} free."
        fault = observe("temp-dir-unusable", line, severity="warning", fault="nearly full")
    elif wanted.startswith("/") and _normal(wanted) != _normal(temp.path):
        line = f"TMPDIR is {wanted}, which cannot be written, so Python uses {temp.path}."
        fault = observe("temp-dir-unusable", line, severity="warning", fault="not the one chosen")
    else:
        yield step("temp", "passed", f"{temp.path}, {free} free")
        return
    yield fault
    yield step("temp", "failed", line)


def _normal(path: str) -> str:
    return posixpath.normpath(path).lstrip("/")
