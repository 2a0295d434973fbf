"""nvcc or NVRTC, against the driver and the GPU's architecture."""

from tvmdoctor.checks.environment.case import (
    Case,
    Results,
    first_line,
    last_line,
    number_in,
    seen,
    step,
)
from tvmdoctor.checks.targets import Target
from tvmdoctor.kb.results import Observation, Severity

ORDER = 67
# The architectures of toolkits that cannot list their own: major version, first, last.
_OLD_TOOLKITS = {9: (30, 72), 10: (30, 75), 11: (35, 80)}


def check(case: Case) -> Results:
    if "cuda" not in (case.snapshot.tvm.generators or ()):
        return
    for target in case.questions.targets:
        if case.kind(target) != "cuda":
            continue
        name = "NVRTC" if case.uses_nvrtc else "nvcc"
        tool = case.snapshot.nvrtc if case.uses_nvrtc else case.snapshot.toolchain.nvcc
        if tool is None or tool.version is None:
            faults = [_absence(case)]
        else:
            faults = _misfits(case, target, f"{name} {tool.version}", tool.version, tool.archs)
        yield from faults
        fine = f"{name} {tool and tool.version}"
        yield step(
            "toolkit", not faults, faults[0].evidence[0].text if faults else fine, target.text
        )


def _absence(case: Case) -> Observation:
    tools, nvrtc = case.snapshot.toolchain, case.snapshot.nvrtc
    if case.uses_nvrtc:
        if nvrtc.failed("NVRTC"):
            lines = "NVRTC does not load.", last_line(nvrtc.transcript("NVRTC"))
            return seen("shared-library-missing", *lines, library="libnvrtc", user="cuda-bindings")
        return seen("nvrtc-bindings-missing", "cuda-bindings is not installed.")
    if tools.nvcc:
        return seen("nvcc-not-found", f"nvcc does not run: {first_line(tools.nvcc.error)}")
    beside = f"There is one at {tools.nvcc_off_path}." if tools.nvcc_off_path else ""
    # Older TVM is linked with NVRTC, and turns to nvcc only for tuning.
    optional = case.is_release("<0.8") and not case.uses("compiler")
    severity: Severity = "warning" if optional else "error"
    return seen("nvcc-not-found", "nvcc is not on PATH.", beside, severity=severity)


def _misfits(
    case: Case, target: Target, tool: str, version: str, archs: list[int]
) -> list[Observation]:
    cuda, faults = case.snapshot.cuda, []
    local = not case.questions.remote
    if local and 0 < number_in(cuda.driver_version) < number_in(version):
        line = f"{tool} is newer than the driver's CUDA {cuda.driver_version}."
        faults.append(seen("cuda-driver-too-old", line))
    chosen = case.options(target).get("arch") if target.tag or "arch" in target.options else None
    detected = cuda.devices[0].arch if cuda.devices and local else None
    # With no device here a local target has a worse fault than TVM's guess.
    guessed = None if local else case.options(target).get("arch")
    arch = chosen or detected or guessed
    first, last = _OLD_TOOLKITS.get(number_in(version), (0, 999))
    if arch and not (number_in(arch) in archs if archs else first <= number_in(arch) <= last):
        known = archs or [first, last]
        line = f"{tool} compiles for sm_{min(known)} to sm_{max(known)}, not {arch}."
        guess = "" if chosen or detected else "yes"
        faults.append(seen("cuda-arch-unsupported", line, arch=arch, guessed=guess))
    return faults
