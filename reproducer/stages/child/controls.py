"""Kernels without TVM's runtime: the control's own, or one that TVM generated."""

import contextlib
import ctypes
import os
import re
from typing import List, Tuple

from ....checks.child.channel import send
from ....checks.child.errors import Skip
from ....checks.child.machines import find_cross_compiler, find_emulator, is_foreign
from ....checks.child.reference import KERNEL, SIZE, THREADS, kernel_arrays, verify_kernel
from .emulation import emulate, run_program
from .state import State

LLVM_KERNEL = """
define void @scale_add(VECTOR* %a, VECTOR* %b, VECTOR* %c) {
entry:
  br label %loop
loop:
  %i = phi i32 [0, %entry], [%next, %loop]
  %pa = getelementptr VECTOR, VECTOR* %a, i32 %i
  %pb = getelementptr VECTOR, VECTOR* %b, i32 %i
  %pc = getelementptr VECTOR, VECTOR* %c, i32 %i
  %x = load VECTOR, VECTOR* %pa, align 4
  %y = load VECTOR, VECTOR* %pb, align 4
  %z = call VECTOR @llvm.fmuladd.v16f32(VECTOR %x, VECTOR <THREES>, VECTOR %y)
  store VECTOR %z, VECTOR* %pc, align 4
  %next = add i32 %i, 1
  %more = icmp ult i32 %next, ROUNDS
  br i1 %more, label %loop, label %done
done:
  ret void
}
declare VECTOR @llvm.fmuladd.v16f32(VECTOR, VECTOR, VECTOR)
"""
CUDA_KERNEL = """
extern "C" __global__ void scale_add(const float* a, const float* b, float* c) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  c[i] = 3.0f * a[i] + b[i];
}
"""
OPENCL_KERNEL = """
__kernel void scale_add(__global const float* a, __global const float* b, __global float* c) {
  int i = get_global_id(0);
  c[i] = 3.0f * a[i] + b[i];
}
"""


def kernel_signature(source: str) -> Tuple[str, List[int]]:
    """The kernel's name, and which of a, b and c each parameter is. TVM reorders them."""
    name, parameters = re.findall(r"\b({}\w*)\(([^)]*)\)\s*\{{".format(KERNEL), source)[0]
    return name, ["abc".index(parameter.split()[-1][0]) for parameter in parameters.split(",")]


def run_with_llvmlite(state: State) -> str:
    send(doing="compiling with llvmlite")
    import llvmlite.binding as llvm

    cross = is_foreign(state.triple)
    if cross and not (find_cross_compiler(state.triple) and find_emulator(state.triple)):
        raise Skip("code for {} needs a cross compiler and qemu-user".format(state.triple))
    with contextlib.suppress(RuntimeError):  # Older llvmlite needs it; newer refuses it.
        llvm.initialize()
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    text = LLVM_KERNEL.replace("VECTOR", "<16 x float>").replace("ROUNDS", str(SIZE // 16))
    module = llvm.parse_assembly(text.replace("THREES", ", ".join(["float 3.0"] * 16)))
    target = llvm.Target.from_triple(state.triple if cross else llvm.get_process_triple())
    if cross:
        machine = target.create_target_machine(state.cpu, state.features, 2, "pic", "default")
        with open("control.o", "wb") as output:
            output.write(machine.emit_object(module))
        run_program(
            [str(find_cross_compiler(state.triple)), "-shared", "control.o", "-o", "control.so"]
        )
        return "llvmlite: " + emulate(os.path.abspath("control.so"), state.triple, "plain")
    engine = llvm.create_mcjit_compiler(
        module, target.create_target_machine(state.cpu, state.features)
    )
    engine.finalize_object()
    kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(engine.get_function_address(KERNEL))
    arrays = kernel_arrays()
    send(doing="running llvmlite's kernel")
    kernel(*[array.ctypes.data for array in arrays])
    verify_kernel(arrays[2])
    return "llvmlite: matches numpy"


def run_with_cupy(state: State) -> str:
    send(doing="looking for a GPU with cupy")
    import cupy

    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise Skip("cupy finds no GPU ({})".format(error)) from None
    if not count:
        raise Skip("cupy finds no GPU")
    source = state.source or CUDA_KERNEL
    name, order = kernel_signature(source)
    # Without the kernel's own preamble, whose headers NVRTC may not find. The kernel needs none.
    source = source[source.rindex('extern "C"', 0, source.rindex(name)) :]
    arrays = [cupy.asarray(array) for array in kernel_arrays()]
    send(doing="compiling and running with cupy")
    cupy.RawKernel(source, name)((SIZE // THREADS,), (THREADS,), tuple(arrays[i] for i in order))
    cupy.cuda.Device().synchronize()
    verify_kernel(cupy.asnumpy(arrays[2]))
    return "cupy: matches numpy on a GPU of sm_{}".format(cupy.cuda.Device().compute_capability)


def run_with_pyopencl(state: State) -> str:
    send(doing="looking for a device with pyopencl")
    import pyopencl

    devices = []
    with contextlib.suppress(pyopencl.Error):  # Raised where there is no platform.
        for platform in pyopencl.get_platforms():
            with contextlib.suppress(pyopencl.Error):
                devices += platform.get_devices()
    if not devices:
        raise Skip("pyopencl finds no OpenCL device")
    device = max(devices, key=lambda found: bool(found.type & pyopencl.device_type.GPU))
    context = pyopencl.Context([device])
    queue = pyopencl.CommandQueue(context)
    source = state.source or OPENCL_KERNEL
    name, order = kernel_signature(source)
    send(doing="compiling and running with pyopencl")
    kernel = pyopencl.Kernel(pyopencl.Program(context, source).build(), name)
    arrays, flags = (
        kernel_arrays(),
        pyopencl.mem_flags.READ_WRITE | pyopencl.mem_flags.COPY_HOST_PTR,
    )
    buffers = [pyopencl.Buffer(context, flags, hostbuf=array) for array in arrays]
    kernel(queue, (SIZE,), (THREADS,), *[buffers[i] for i in order])
    pyopencl.enqueue_copy(queue, arrays[2], buffers[2])
    verify_kernel(arrays[2])
    return "pyopencl: matches numpy on {} ({})".format(device.name.strip(), device.platform.name)


RUNNERS = {"llvmlite": run_with_llvmlite, "cupy": run_with_cupy, "pyopencl": run_with_pyopencl}
