"""What compiles and packs a module: LLVM, the linker, tar, the NDK and the CUDA toolkit."""

from tvmdoctor.checks.child.machines import system_of
from tvmdoctor.checks.environment.base import (
    CheckOutput,
    Environment,
    failed_step,
    first_line,
    last_line,
    number_in,
    observe,
    step,
)
from tvmdoctor.checks.probes.snapshot import Section
from tvmdoctor.checks.targets import Target
from tvmdoctor.kb.results import Observation, Severity

# The architectures of toolkits that cannot list their own: major version, first, last.
_OLD_TOOLKITS = {9: (30, 72), 10: (30, 75), 11: (35, 80)}


def check_llvm(env: Environment) -> CheckOutput:
    """Whether TVM generates CPU code that gives the right answer."""
    tvm = env.snapshot.tvm
    if tvm.generators is None or tvm.runtime_only:
        reason = "only the runtime is loaded" if tvm.runtime_only else "needs a TVM that imports"
        yield step("llvm", "skipped", reason)
    elif "llvm" not in tvm.generators:
        severity = _severity_without_llvm(env)
        line = f"{tvm.library} has no target.build.llvm."
        yield observe("built-without-llvm", line, severity=severity)
        yield step("llvm", "skipped" if severity == "info" else "failed", "not in this build")
    elif "build" in tvm.steps:
        done = "built and ran a kernel" if tvm.passed("build") else "a trivial kernel fails"
        yield step("llvm", tvm.steps["build"].status, f"LLVM {tvm.llvm or '?'}: {done}")
        if tvm.failed("build"):
            known = ("tvm-ffi-mismatch", "tvm-library-overridden")
            yield failed_step(env, tvm, "build", "a trivial llvm kernel", known)


def _severity_without_llvm(env: Environment) -> Severity:
    kinds = {target.kind for target in env.questions.targets}
    if not env.compiles or kinds == {"c"}:
        return "info"
    # A GPU target can do with another host target.
    return "error" if not kinds or kinds & {"llvm", "nvptx", "rocm"} else "warning"


def check_llvm_clash(env: Environment) -> CheckOutput:
    """TVM beside other packages that hold an LLVM."""
    imports, tvm = env.snapshot.imports, env.snapshot.tvm
    for module in (name for name in imports if " " not in name):
        # A clash is a pair that fails where each passes alone.
        if not (imports[module].works and tvm.passed("build")):
            continue
        orders = [name for name in (f"tvm {module}", f"{module} tvm") if name in imports]
        broken = [order for order in orders if not imports[order].works]
        if not broken:
            continue
        lines = [
            f"import {order.replace(' ', ', ')}: "
            + (_outcome(imports[order]) if order in broken else "works in this order")
            for order in orders
        ]
        asked = module in env.questions.needs
        yield observe("llvm-symbol-clash", *lines, severity="error" if asked else "info")
        if asked:
            yield step("llvm clash", "failed", f"with {module}")


def _outcome(section: Section) -> str:
    errors = (attempt.error for attempt in section.steps.values() if attempt.error)
    lines = [line for line in section.output.splitlines() if "LLVM" in line or "free" in line]
    return last_line(next(errors, "") or "".join(lines[:1]) or section.output) or section.status


def check_compiler(env: Environment) -> CheckOutput:
    """The compiler that links TVM's libraries."""
    tools, tvm = env.snapshot.toolchain, env.snapshot.tvm
    if not tools.passed("compiler"):
        yield step("compiler", "skipped", "its probe did not finish")
        return
    fault = _compiler_fault(env)
    # An export that works outranks a guess at which compiler this TVM picks.
    if fault and not tvm.passed("export"):
        fault.severity = None if env.compiles else "info"
        yield fault
        yield step("compiler", "failed" if env.compiles else "skipped", fault.evidence[0].text)
    else:
        version = tools.compiler.output if tools.compiler and not fault else "TVM's default"
        yield step("compiler", "passed", version)
    if "export" in tvm.steps:
        yield step("export", tvm.steps["export"].status, "export_library, load_module and a run")
    if tvm.failed("export"):
        known = ["compiler-missing", "tvm-library-overridden"]
        temp = env.snapshot.host.temp
        known += ["temp-dir-unusable"] if temp and (temp.error or not temp.executable) else []
        severity: Severity = "error" if env.compiles else "info"
        yield failed_step(env, tvm, "export", "export_library", tuple(known), severity)


def _compiler_fault(env: Environment) -> Observation | None:
    tools, host = env.snapshot.toolchain, env.snapshot.host
    compiler = tools.compiler
    if env.is_release("<0.9") and host.os != "windows" and not tools.gxx:
        return observe("compiler-missing", "g++ is not on PATH.", fault="absent", program="g++")
    if compiler is None:
        fault = "" if host.os == "windows" else "none"
        return observe("compiler-missing", "No compiler is on PATH.", fault=fault)
    program = compiler.program
    if not compiler.found:
        line = f"CXX or CC is '{program}', which is not a program."
        return observe("compiler-missing", line, fault="absent", program=program)
    if not compiler.works:
        if "No space left" in compiler.output:
            return observe("temp-dir-unusable", first_line(compiler.output), fault="full")
        line = f"{program} cannot link: {first_line(compiler.output)}"
        return observe("compiler-missing", line, fault="incomplete")
    if compiler.archs and host.python_arch not in compiler.archs:
        built = compiler.archs[0]
        line = f"{program} builds for {built}, and Python is for {host.python_arch}."
        if host.os == "macos":
            return observe("macos-architecture-mix", line, have=built, need=host.python_arch)
        return observe("compiler-missing", line, fault="foreign", program=program, built=built)
    return None


def check_tar(env: Environment) -> CheckOutput:
    """tar, with which tuning and RPC pack every module."""
    tar = env.snapshot.toolchain.tar
    if tar is None:
        yield step("tar", "skipped", "its probe did not finish")
        return
    yield step("tar", tar.works, first_line(tar.output))
    if not tar.works:
        needed = env.uses("tar") or env.questions.remote
        unasked: Severity = "info" if env.only_through_packages else "warning"
        severity: Severity = "error" if needed else unasked
        yield observe("tar-unusable", first_line(tar.output), severity=severity)


def check_ndk(env: Environment) -> CheckOutput:
    """The Android NDK's compiler."""
    tools = env.snapshot.toolchain
    triples = [target.option("mtriple") or "" for target in env.questions.targets]
    triples += [trial.triple for trial in map(env.trial, env.questions.targets) if trial]
    asked = "ndk" in env.questions.needs or "android" in map(system_of, triples)
    ndk = tools.ndk
    if not (asked or ndk):
        return
    if not tools.passed("NDK"):
        yield step("ndk", "skipped", "its probe did not finish")
    elif ndk is None:
        yield observe("ndk-compiler-not-set", "TVM_NDK_CC is not set.")
        yield step("ndk", "failed", "TVM_NDK_CC is not set")
    elif ndk.works:
        yield step("ndk", "passed", f"{ndk.program} links for {', '.join(ndk.archs)}")
    else:
        line = first_line(ndk.output)
        severity: Severity = "error" if asked else "info"
        yield observe("ndk-compiler-not-set", line, severity=severity, compiler=ndk.program)
        yield step("ndk", "failed" if asked else "skipped", line)


def check_cuda_toolkit(env: Environment) -> CheckOutput:
    """nvcc or NVRTC, against the driver and the GPU's architecture."""
    if "cuda" not in (env.snapshot.tvm.generators or ()):
        return
    for target in env.questions.targets:
        if env.kind(target) != "cuda":
            continue
        name = "NVRTC" if env.uses_nvrtc else "nvcc"
        tool = env.snapshot.nvrtc if env.uses_nvrtc else env.snapshot.toolchain.nvcc
        if tool is None or tool.version is None:
            faults = [_toolkit_missing(env)]
        else:
            faults = _toolkit_faults(
                env, target, f"{name} {tool.version}", tool.version, tool.archs
            )
        yield from faults
        fine = f"{name} {tool and tool.version}"
        yield step(
            "toolkit", not faults, faults[0].evidence[0].text if faults else fine, target.text
        )


def _toolkit_missing(env: Environment) -> Observation:
    tools, nvrtc = env.snapshot.toolchain, env.snapshot.nvrtc
    if env.uses_nvrtc:
        if nvrtc.failed("NVRTC"):
            lines = "NVRTC does not load.", last_line(nvrtc.transcript("NVRTC"))
            return observe(
                "shared-library-missing", *lines, library="libnvrtc", user="cuda-bindings"
            )
        return observe("nvrtc-bindings-missing", "cuda-bindings is not installed.")
    if tools.nvcc:
        return observe("nvcc-not-found", f"nvcc does not run: {first_line(tools.nvcc.error)}")
    beside = f"There is one at {tools.nvcc_off_path}." if tools.nvcc_off_path else ""
    # Older TVM is linked with NVRTC, and turns to nvcc only for tuning.
    optional = env.is_release("<0.8") and not env.uses("compiler")
    severity: Severity = "warning" if optional else "error"
    return observe("nvcc-not-found", "nvcc is not on PATH.", beside, severity=severity)


def _toolkit_faults(
    env: Environment, target: Target, tool: str, version: str, archs: list[int]
) -> list[Observation]:
    cuda, faults = env.snapshot.cuda, []
    local = not env.questions.remote
    if local and 0 < number_in(cuda.driver_version) < number_in(version):
        line = f"{tool} is newer than the driver's CUDA {cuda.driver_version}."
        faults.append(observe("cuda-driver-too-old", line))
    chosen = env.options(target).get("arch") if target.tag or "arch" in target.options else None
    detected = cuda.devices[0].arch if cuda.devices and local else None
    # With no device here a local target has a worse fault than TVM's guess.
    guessed = None if local else env.options(target).get("arch")
    arch = chosen or detected or guessed
    first, last = _OLD_TOOLKITS.get(number_in(version), (0, 999))
    if arch and not (number_in(arch) in archs if archs else first <= number_in(arch) <= last):
        known = archs or [first, last]
        line = f"{tool} compiles for sm_{min(known)} to sm_{max(known)}, not {arch}."
        guess = "" if chosen or detected else "yes"
        faults.append(observe("cuda-arch-unsupported", line, arch=arch, guessed=guess))
    return faults
