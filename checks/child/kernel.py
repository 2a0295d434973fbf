"""The trial kernel, c = 3a + b, built and run in the manner of every TVM release."""

from typing import Any, List

from .eras import build_tir, first_attribute, to_device, to_numpy, tvm_module
from .reference import KERNEL, SIZE, THREADS, kernel_arrays, verify_kernel


def has_te_schedules() -> bool:
    return hasattr(tvm_module("te", ""), "create_schedule")


def kernel_tensors() -> List[Any]:
    te = tvm_module("te", "")
    a, b = (te.placeholder((SIZE,), name=name) for name in "ab")
    return [a, b, te.compute((SIZE,), lambda i: a[i] * 3.0 + b[i], name="c")]


def build_kernel(target: Any, kind: str, is_gpu: bool = False, parallel: bool = False) -> Any:
    """For llvm the loop is vectorized, so that it uses the instructions that the target claims."""
    tvm, te, tensors = tvm_module(""), tvm_module("te", ""), kernel_tensors()
    if has_te_schedules():
        schedule = te.create_schedule(tensors[2].op)
        loops, thread = schedule[tensors[2]], te.thread_axis
        outer, inner = loops.split(tensors[2].op.axis[0], THREADS)
    else:
        function = te.create_prim_func(tensors).with_attr("global_symbol", KERNEL)
        loops, thread = tvm_module("s_tir", "tir").Schedule(tvm.IRModule({KERNEL: function})), str
        (loop,) = loops.get_loops(first_attribute(loops, "get_sblock", "get_block")("c", KERNEL))
        outer, inner = loops.split(loop, [None, THREADS])
    if is_gpu:
        loops.bind(outer, thread("blockIdx.x"))
        loops.bind(inner, thread("threadIdx.x"))
    elif kind == "llvm":
        loops.vectorize(inner)
        if parallel:
            loops.parallel(outer)
    if not has_te_schedules():
        return build_tir(loops.mod, target)
    with target:  # The CUDA compiler takes its arch from the target in scope.
        return tvm.build(schedule, tensors, target=target, name=KERNEL)


def run_kernel(module: Any, device: Any) -> None:
    tensors = [to_device(array, device) for array in kernel_arrays()]
    module[KERNEL](*tensors)
    device.sync()
    verify_kernel(to_numpy(tensors[2]))
