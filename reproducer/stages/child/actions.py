"""The actions from export to measure. They are the same in every era."""

import math
import os
from typing import Any, List

import numpy

from ....checks.child.channel import announce, send
from ....checks.child.eras import (
    device_of,
    device_source,
    has_runtime,
    load_library,
    to_device,
    tvm_module,
)
from ....checks.child.errors import KnownFailure, Skip
from ....checks.child.kernel import run_kernel
from ....checks.child.machines import (
    arch_of,
    archs_of_file,
    cross_compiler_names,
    find_cross_compiler,
    find_emulator,
)
from ....checks.child.reference import kernel_arrays
from .emulation import emulate
from .state import State, StepId

LIBRARIES = {"cuda": "cupy", "opencl": "pyopencl"}


def obstacle(state: State) -> str:
    """Why TVM cannot run the target's code in this process, or "" if it can."""
    if state.is_cross:
        return "the code is for " + state.triple
    if not has_runtime(state.device_name):
        return "this TVM has no working {} runtime".format(state.device_name)
    if not device_of(state.device_name).exist:
        return "TVM finds no {} device".format(state.device_name)
    return "" if state.may_run_here else "the kernel does not run on this machine"


def export_shared(state: State) -> str:
    announce(StepId.LINK, "linking kernel.so")
    state.exported = os.path.abspath("kernel.so")
    state.module.export_library(state.exported)
    return "kernel.so"


def export_cross(state: State) -> str:
    compiler, wanted = find_cross_compiler(state.triple), arch_of(state.triple)
    is_android = "android" in state.triple
    if not (compiler or is_android) and (state.tracker or state.server):
        state.exported = os.path.abspath("kernel.tar")
        return "no cross compiler, so the remote will link"
    announce(StepId.CROSS_LINK, "linking kernel.so with {}".format(compiler or "a cross compiler"))
    if not compiler and is_android:
        raise KnownFailure("TVM_NDK_CC is not set", "ndk-compiler-not-set")
    if not compiler:
        name = cross_compiler_names(state.triple)[0]
        prefix = name.rpartition("-")[0]
        values = {"prefix": prefix, "package": "g++-" + prefix.replace("_", "-")}
        raise KnownFailure(name + " is not on PATH", "cross-compiler-not-installed", **values)
    state.exported = os.path.abspath("kernel.so")
    state.module.export_library(state.exported, cc=compiler)
    found = next(iter(archs_of_file(state.exported)), None)
    if found not in (None, wanted):
        text = "{} made a library for {}, not {}".format(compiler, found, wanted)
        raise KnownFailure(text, "wrong-architecture-library", library="kernel.so")
    verified = "is a library for " + found if found else "(architecture not verified)"
    return "kernel.so {}, linked by {}".format(verified, os.path.basename(compiler))


def export_archive(state: State) -> str:
    announce(StepId.PACK, "packing kernel.tar")
    state.module.export_library(os.path.abspath("kernel.tar"))
    return "kernel.tar"


def load_libraries(state: State) -> str:
    if state.is_cross or not (has_runtime(state.device_name) and state.may_run_here):
        raise Skip(obstacle(state))
    announce(StepId.LOAD, "loading kernel.so")
    state.loaded = load_library(state.exported)
    if state.kind == "c":
        return "kernel.so"  # TVM links an archive without the headers that C source needs.
    announce(StepId.LOAD_ARCHIVE, "linking and loading kernel.tar")
    load_library(os.path.abspath("kernel.tar"))
    return "kernel.so and kernel.tar"


def arguments(state: State, device: Any) -> List[Any]:
    if not state.record:
        return [to_device(array, device) for array in kernel_arrays()]
    # Integers come out as zero, so that none is an index out of bounds.
    arrays = [numpy.random.uniform(size=shape).astype(dtype) for shape, dtype in state.signature]
    return [to_device(array, device) for array in arrays]


def call_kernel(state: State, module: Any, device: Any) -> str:
    if not state.record:
        run_kernel(module, device)
        return "matches numpy"
    module[state.entry](*arguments(state, device))
    device.sync()
    return "runs on random inputs"


def time_kernel(state: State, module: Any, device: Any) -> str:
    timer = module.time_evaluator(state.entry, device, number=1 if state.record else 100, repeat=2)
    seconds = timer(*arguments(state, device)).mean
    if not (math.isfinite(seconds) and seconds > 0):
        raise KnownFailure("time_evaluator reports {} s".format(seconds), "timer-unusable")
    send(call_seconds=seconds)
    return "{:.3g} ms a call".format(seconds * 1e3)


def run(state: State) -> str:
    tools = state.is_cross and find_cross_compiler(state.triple) and find_emulator(state.triple)
    if tools and state.kind == "llvm" and not state.record:
        return run_emulated(state)
    announce(StepId.RUN, "running the kernel")
    if obstacle(state):
        return give_up_running(state)
    return call_kernel(state, state.loaded, device_of(state.device_name))


def run_emulated(state: State) -> str:
    announce(StepId.EMULATE)
    convention = "ffi" if {"ffi", "register_global_func"} & set(dir(tvm_module(""))) else "packed"
    send(settings={"convention": convention})
    detail = emulate(state.exported, state.triple, convention)
    send(observed={"rule": "kernel-emulated", "values": {"triple": state.triple}, "text": detail})
    return detail


def give_up_running(state: State) -> str:
    """The tool may still run the generated source, in a process without TVM."""
    if state.kind in LIBRARIES and not (state.is_cross or state.record):
        send(source=device_source(state.module), library=LIBRARIES[state.kind])
    if state.tracker or state.server:
        raise Skip(obstacle(state) + "; the rpc stage runs it on the remote")
    lacks = (
        "machine" if state.is_cross else "device" if has_runtime(state.device_name) else "runtime"
    )
    values = {"lacks": lacks, "backend": state.device_name, "triple": state.triple}
    values["subject"] = state.triple if state.is_cross else state.device_name
    if (
        state.is_cross
        and "linux" in state.triple
        and "android" not in state.triple
        and not state.record
    ):
        values["emulable"] = "yes" if state.kind == "llvm" else ""
    raise KnownFailure(obstacle(state), "target-cannot-run-here", **values)


def measure(state: State) -> str:
    if obstacle(state):
        raise Skip(obstacle(state))
    announce(StepId.TIME, "timing the kernel")
    return time_kernel(state, state.loaded, device_of(state.device_name))
