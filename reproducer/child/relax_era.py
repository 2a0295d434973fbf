"""The adapter for TVM with TensorIR schedules and Relax."""

import tvm

from .channel import announce
from .compat import device_of, first_attribute, to_device, to_numpy, tvm_module
from .job import Fault, Job
from .meta_schedule_tuner import DATABASE, build_tir, matmul_model
from .reference import KERNEL, SIZE, THREADS, verify
from .trials import matmul_inputs


def build_with_tir(job: Job) -> str:
    announce("building the kernel")
    te = tvm_module("te")
    a, b = (te.placeholder((SIZE,), name=name) for name in "ab")
    c = te.compute((SIZE,), lambda i: a[i] * 3.0 + b[i], name="c")
    function = te.create_prim_func([a, b, c]).with_attr("global_symbol", KERNEL)
    schedule = tvm_module("s_tir", "tir").Schedule(tvm.IRModule({KERNEL: function}))
    (loop,) = schedule.get_loops(first_attribute(schedule, "get_sblock", "get_block")("c", KERNEL))
    outer, inner = schedule.split(loop, [None, THREADS if job.is_gpu else 16])
    if job.is_gpu:
        schedule.bind(outer, "blockIdx.x")
        schedule.bind(inner, "threadIdx.x")
    elif job.kind == "llvm":
        schedule.vectorize(inner)  # So that it uses the instructions that the target claims.
        if not job.is_cross:
            schedule.parallel(outer)  # An emulated kernel has no thread pool.
    job.module, job.entry = build_tir(schedule.mod, job.target), KERNEL
    return "c = 3a + b, from a TensorIR schedule"


def run_relax_model(job: Job) -> str:
    announce("applying the database to a Relax model")
    relax = tvm_module("relax")
    with job.tuning_target:
        module = relax.transform.MetaScheduleApplyDatabase(DATABASE)(matmul_model())
    if "is_scheduled" not in module["matmul_of"].script():
        raise Fault("MetaScheduleApplyDatabase left the model untuned", "records-not-applied")
    with job.tuning_target:
        executable = relax.build(module, job.tuning_target)
    if job.tunes_remotely:
        return "a Relax model builds with it"
    device, inputs = device_of(job.device_name), matmul_inputs()
    result = relax.VirtualMachine(executable, device)["main"](
        *[to_device(x, device) for x in inputs]
    )
    verify(to_numpy(result), inputs[0] @ inputs[1])
    return "so does a Relax model that uses it"
