"""The system, and whether Python is native to the hardware."""

from tvmdoctor.checks.environment import machine
from tvmdoctor.checks.environment.case import Case, Results, seen, step

ORDER = 10
_FEATURES = ("avx2", "avx512f", "avx512vnni", "amx-int8", "neon", "dotprod", "i8mm", "sve")


def check(case: Case) -> Results:
    host, cpu = case.snapshot.host, case.snapshot.cpu
    emulated = host.os == "macos" and host.python_arch != host.hardware_arch
    python = f"Python {host.python_version}"
    if host.python_arch != host.hardware_arch:
        python += f" for {host.python_arch}"
    yield step(
        "host", not emulated, f"{host.os_release or host.os}, {host.hardware_arch}, {python}"
    )
    if emulated:
        line = f"{host.python} is an {host.python_arch} program, and runs under Rosetta."
        yield seen("macos-architecture-mix", line, severity="warning")
    features = " ".join(name for name in _FEATURES if name in cpu.features)
    names = ", ".join(filter(None, (cpu.model or cpu.name, features)))
    yield step("cpu", "passed", f"{names or host.python_arch}. Target: {machine.host_target(case)}")
