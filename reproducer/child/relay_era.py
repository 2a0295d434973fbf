"""The adapter for TVM with TE schedules and Relay."""

import tvm

from .channel import announce
from .compat import device_of, expressions, to_numpy, tvm_module
from .job import Job
from .reference import KERNEL, SIZE, THREADS, kernel_arrays, verify_kernel


def build_with_te(job: Job) -> str:
    announce("building the kernel")
    te = expressions()
    a, b = (te.placeholder((SIZE,), name=name) for name in "ab")
    c = te.compute((SIZE,), lambda i: a[i] * 3.0 + b[i], name="c")
    schedule = te.create_schedule(c.op)
    outer, inner = schedule[c].split(c.op.axis[0], THREADS if job.is_gpu else 16)
    if job.is_gpu:
        schedule[c].bind(outer, te.thread_axis("blockIdx.x"))
        schedule[c].bind(inner, te.thread_axis("threadIdx.x"))
    elif job.kind == "llvm":
        schedule[c].vectorize(inner)  # So that it uses the instructions that the target claims.
        if not job.is_cross:
            schedule[c].parallel(outer)  # An emulated kernel has no thread pool.
    with job.target:  # The CUDA compiler takes its arch from the target in scope.
        job.module = tvm.build(schedule, [a, b, c], target=job.target, name=KERNEL)
    job.entry = KERNEL
    return "c = 3a + b, from a TE schedule"


def run_relay_model(job: Job) -> str:
    announce("building a Relay model")
    relay = tvm_module("relay")
    a, b = (relay.var(name, shape=(SIZE,)) for name in "ab")
    function = relay.Function([a, b], a * relay.const(3.0) + b)
    module = (tvm.IRModule if hasattr(tvm, "IRModule") else relay.Module).from_expr(function)
    if job.tunes_remotely:
        relay.build(module, job.target)
        return "a Relay model builds"
    executor = relay.create_executor("graph", module, device_of(job.device_name), job.target)
    verify_kernel(to_numpy(executor.evaluate()(*kernel_arrays()[:2])))
    return "a Relay model matches numpy"
