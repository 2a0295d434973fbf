"""A snapshot as the flat facts that rules test and quote; see kb/tables/facts.toml."""

from tvmdoctor.checks.environment import ffi, machine
from tvmdoctor.checks.environment.case import Case, basename


def facts_of(case: Case) -> dict[str, str]:
    snapshot = case.snapshot
    host, install, tvm, tools = snapshot.host, snapshot.install, snapshot.tvm, snapshot.toolchain
    cuda, opencl = snapshot.cuda, snapshot.opencl
    listed, memory = install.passed("packages"), machine.memory(snapshot)
    shipped = any("tvm_runtime_cuda" in basename(each.path) for each in install.libraries)
    facts = {
        "python": host.python,
        "python_version": host.python_version,
        "python_arch": host.python_arch,
        "installer": host.installer,
        "os": host.os,
        "hardware_arch": host.hardware_arch,
        "host_triple": machine.triple(snapshot),
        "host_cpu": machine.mcpu(snapshot),
        "host_target": machine.host_target(case),
        "cpu_cores": machine.cores(snapshot),
        "memory_gb": memory and round(memory / 2**30, 1),
        "glibc_version": host.glibc,
        "glibcxx_version": host.glibcxx,
        "temp_usable": host.temp and host.temp.executable and not host.temp.error,
        "tvm_installed": bool(install.package) if listed else None,
        "tvm_imports": case.imports if listed else None,
        "tvm_version": case.version,
        "tvm_path": install.package,
        "tvm_library": tvm.library,
        "tvm_source": install.package and ("wheel" if case.is_wheel else "source"),
        "tvm_runtime_only": tvm.runtime_only,
        "tvm_runtime_forced": _is_runtime_forced(case),
        "tvm_llvm": None if tvm.generators is None else "llvm" in tvm.generators,
        "llvm_version": tvm.llvm,
        "tvm_backends": tvm.backends and " ".join(tvm.backends),
        "ffi_version": case.package("apache-tvm-ffi"),
        "ffi_compatible": ffi.is_compatible(case),
        "ffi_pin": ffi.known(case).get("pin"),
        "numpy_version": case.package("numpy"),
        "xgboost_version": case.package("xgboost") or ("none" if listed else None),
        "compiler_works": _if(tools.passed("compiler"), tools.compiler and tools.compiler.works),
        "tar_works": tools.tar and tools.tar.works,
        "nvcc_version": tools.nvcc.version if tools.nvcc else _none_if(tools.passed("nvcc")),
        "nvrtc_version": snapshot.nvrtc.version or _none_if(snapshot.nvrtc.bindings is False),
        "cuda_driver": cuda.driver,
        "cuda_driver_version": cuda.driver_version,
        "cuda_library_shipped": _if(install.passed("libraries"), shipped),
        "cuda_library_error": tvm.load_errors.get("tvm_runtime_cuda"),
        "cuda_devices": None if cuda.devices is None else len(cuda.devices),
        "cuda_arch": cuda.devices[0].arch if cuda.devices else None,
        "opencl_devices": None if opencl.devices is None else len(opencl.devices),
    }
    return {name: _spelled(value) for name, value in facts.items() if value not in (None, "", [])}


def _is_runtime_forced(case: Case) -> bool:
    value = case.snapshot.host.variables.get("TVM_USE_RUNTIME_LIB")
    # Older TVM takes any value for yes, even 0.
    return value == "1" if case.is_release(">=0.25") else bool(value)


def _if(known: bool, value: object) -> bool | None:
    return bool(value) if known else None


def _none_if(absent: bool) -> str | None:
    return "none" if absent else None


def _spelled(value: object) -> str:
    return ("yes" if value else "no") if isinstance(value, bool) else str(value)
