"""The actions from export to measure. They are the same in every era."""

import math
import os
from typing import Any, List

import numpy
import tvm

from .channel import announce, send
from .compat import device_of, device_source, load_library, to_device, to_numpy
from .emulation import emulate
from .job import Fault, Job, Skip
from .reference import kernel_arrays, verify_kernel
from .targets import has_runtime, obstacle
from .toolchain import (
    architecture,
    binary_architecture,
    cross_compiler_names,
    find_cross_compiler,
    find_emulator,
)

LIBRARIES = {"cuda": "cupy", "opencl": "pyopencl"}


def export_shared(job: Job) -> str:
    announce("linking kernel.so")
    job.exported = os.path.abspath("kernel.so")
    job.module.export_library(job.exported)
    return "kernel.so"


def export_cross(job: Job) -> str:
    compiler, wanted = find_cross_compiler(job.triple), architecture(job.triple)
    if not compiler and "android" in job.triple:
        raise Fault("TVM_NDK_CC is not set", "ndk-compiler-not-set")
    if not compiler and (job.tracker or job.server):
        job.exported = os.path.abspath("kernel.tar")
        return "no cross compiler, so the remote will link"
    if not compiler:
        name = cross_compiler_names(job.triple)[0]
        prefix = name.rpartition("-")[0]
        values = {"prefix": prefix, "package": "g++-" + prefix.replace("_", "-")}
        raise Fault(name + " is not on PATH", "cross-compiler-not-installed", **values)
    announce("linking kernel.so with " + compiler)
    job.exported = os.path.abspath("kernel.so")
    job.module.export_library(job.exported, cc=compiler)
    found = binary_architecture(job.exported)
    if found not in (None, wanted):
        text = "{} made a library for {}, not {}".format(compiler, found, wanted)
        raise Fault(text, "wrong-architecture-library", library="kernel.so")
    verified = "is a library for " + found if found else "(architecture not verified)"
    return "kernel.so {}, linked by {}".format(verified, os.path.basename(compiler))


def export_archive(job: Job) -> str:
    announce("packing kernel.tar")
    job.module.export_library(os.path.abspath("kernel.tar"))
    return "kernel.tar"


def load_libraries(job: Job) -> str:
    if job.is_cross or not (has_runtime(job) and job.may_run_here):
        raise Skip(obstacle(job))
    announce("loading kernel.so")
    job.loaded = load_library(job.exported)
    if job.kind == "c":
        return "kernel.so"  # TVM links an archive without the headers that C source needs.
    announce("linking and loading kernel.tar")
    load_library(os.path.abspath("kernel.tar"))
    return "kernel.so and kernel.tar"


def arguments(job: Job, device: Any) -> List[Any]:
    if not job.record:
        return [to_device(array, device) for array in kernel_arrays()]
    # Integers come out as zero, so that none is an index out of bounds.
    arrays = [numpy.random.uniform(size=shape).astype(dtype) for shape, dtype in job.signature]
    return [to_device(array, device) for array in arrays]


def call_kernel(job: Job, module: Any, device: Any) -> str:
    tensors = arguments(job, device)
    module[job.entry](*tensors)
    device.sync()
    if job.record:
        return "runs on random inputs"
    verify_kernel(to_numpy(tensors[2]))
    return "matches numpy"


def time_kernel(job: Job, module: Any, device: Any) -> str:
    timer = module.time_evaluator(job.entry, device, number=1 if job.record else 100, repeat=2)
    seconds = timer(*arguments(job, device)).mean
    if not (math.isfinite(seconds) and seconds > 0):
        raise Fault("time_evaluator reports {} s".format(seconds), "timer-unusable")
    send(call_seconds=seconds)
    return "{:.3g} ms a call".format(seconds * 1e3)


def run_here(job: Job) -> str:
    announce("running the kernel")
    return call_kernel(job, job.loaded, device_of(job.device_name))


def run_emulated(job: Job) -> str:
    packed = not any(name in dir(tvm) for name in ("ffi", "register_global_func"))
    detail = emulate(job.exported, job.triple, "packed" if packed else "ffi")
    send(observed={"rule": "kernel-emulated", "values": {"triple": job.triple}, "text": detail})
    return detail


def can_emulate(job: Job) -> bool:
    tools = job.is_cross and find_cross_compiler(job.triple) and find_emulator(job.triple)
    return bool(tools) and job.kind == "llvm" and not job.record


def give_up_running(job: Job) -> str:
    """The tool may still run the generated source, in a process without TVM."""
    if job.kind in LIBRARIES and not (job.is_cross or job.record):
        send(source=device_source(job.module), library=LIBRARIES[job.kind])
    if job.tracker or job.server:
        raise Skip(obstacle(job) + "; the rpc stage runs it on the remote")
    lacks = "machine" if job.is_cross else "device" if has_runtime(job) else "runtime"
    values = {"lacks": lacks, "backend": job.device_name, "triple": job.triple}
    values["subject"] = job.triple if job.is_cross else job.device_name
    if job.is_cross and "linux" in job.triple and "android" not in job.triple and not job.record:
        values["emulable"] = "yes" if job.kind == "llvm" else ""
    raise Fault(obstacle(job), "target-cannot-run-here", **values)


def measure_here(job: Job) -> str:
    if obstacle(job):
        raise Skip(obstacle(job))
    announce("timing the kernel")
    return time_kernel(job, job.loaded, device_of(job.device_name))
