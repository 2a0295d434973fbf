"""The build stage: the user's target, and the kernel or a recorded trial built for it."""

import importlib.util
import shutil
import subprocess

from ....checks.child.channel import announce, send
from ....checks.child.eras import (
    build_tir,
    describe_target,
    device_name,
    device_source,
    has_module,
    make_target,
    meta_schedule,
    tvm_module,
)
from ....checks.child.errors import KnownFailure
from ....checks.child.kernel import build_kernel, has_te_schedules
from ....checks.child.machines import is_foreign
from ....checks.child.reference import KERNEL
from .state import State, StepId


def read_target(state: State) -> str:
    announce(StepId.READ_TARGET, "reading the target")
    reads_json = hasattr(tvm_module("").target, "TargetKind")
    spelling = state.target_text if reads_json else state.target_string
    send(settings={"spelling": spelling})
    try:
        state.target = make_target(spelling)
    except ValueError:  # Current TVM rejects option strings.
        if not reads_json:
            raise
        state.target = None
    if state.target is None:  # Outside the handler, so that a second error shows alone.
        send(settings={"spelling": state.target_config})
        state.target = make_target(state.target_config)
        send(respelled=True)
    # Only TVM knows what a tag or a default host stands for.
    kind, triple, _, cpu = describe_target(state.target, state.target_config)
    machine = {
        "kind": kind,
        "device_name": device_name(kind),
        "is_gpu": "gpu" in map(str, state.target.keys),
        "is_cross": is_foreign(triple),
        "triple": triple,
        "cpu": str(cpu.get("mcpu", "")),
        "features": ",".join(map(str, cpu.get("mattr", ()))),
    }
    vars(state).update(machine)
    send(machine=machine)
    return ""


def build(state: State) -> str:
    announce(StepId.BUILD, "building the kernel")
    parallel = not state.is_cross  # An emulated kernel has no thread pool.
    state.module = build_kernel(state.target, state.kind, state.is_gpu, parallel)
    state.entry = KERNEL
    return "c = 3a + b, from a {} schedule".format("TE" if has_te_schedules() else "TensorIR")


def rebuild_autotvm_trial(state: State) -> str:
    assert state.record
    announce(StepId.REBUILD_AUTOTVM, "rebuilding the trial")
    autotvm = tvm_module("autotvm")
    if has_module("relay"):
        tvm_module("relay")  # Registers the built-in templates.
    decoded = autotvm.record.decode(state.record["row"])
    if decoded is None:
        raise KnownFailure("this TVM does not read the record's format", "trial-cannot-be-rebuilt")
    task, config = decoded[0].task, decoded[0].config
    if task.name not in autotvm.task.task.TASK_TABLE:
        text = "this TVM has no template named " + task.name
        raise KnownFailure(text, "trial-cannot-be-rebuilt", template=task.name)
    with state.target:
        schedule, tensors = task.instantiate(config)
        if not config.valid():
            raise autotvm.task.space.InstantiationError(config.errors)
        state.module = tvm_module("").build(schedule, tensors, target=state.target, name="trial")
    state.entry = "trial"
    state.signature = [([int(n) for n in tensor.shape], str(tensor.dtype)) for tensor in tensors]
    return "AutoTVM trial of {}".format(task.name)


def rebuild_meta_schedule_trial(state: State) -> str:
    assert state.record
    announce(StepId.REBUILD_META_SCHEDULE, "rebuilding the trial")
    ms, row = meta_schedule(), state.record["row"]
    if "ensorize" in row:
        tvm_module("s_tir.tensor_intrin", "tir.tensor_intrin")
    # Through TVM's own loader, whose reading of numbers differs from that of Python's json.
    for name, line in (("workload", state.record["workload"]), ("tuning_record", row)):
        with open("database_{}.json".format(name), "w") as file:
            file.write(line + "\n")
    (record,) = ms.database.JSONDatabase(work_dir=".").get_all_tuning_records()
    candidate = record.as_measure_candidate()
    transform = tvm_module("s_tir.transform", "tir.transform")
    state.module = build_tir(
        transform.RemoveWeightLayoutRewriteBlock(True)(candidate.sch.mod), state.target
    )
    state.entry = state.module.entry_name
    state.signature = [
        ([int(n) for n in info.shape], str(info.dtype)) for info in candidate.args_info
    ]
    return "MetaSchedule trial"


def compile_generated_cuda(state: State) -> str:
    """Without a driver, current TVM only generates CUDA source. Compile it all the same."""
    compiler = "nvcc" if shutil.which("nvcc") else "nvrtc" if has_nvrtc() else None
    if not compiler:
        return "CUDA source generated but not compiled: there is neither nvcc nor NVRTC"
    nvcc, target, remark = tvm_module("support.nvcc", "contrib.nvcc"), state.target, ""
    if not {"arch", "tag"} & set(state.target_config):
        # With no GPU to ask, TVM guesses an architecture that current compilers have dropped.
        target = make_target(dict(state.target_config, arch=oldest_architecture(compiler)))
        remark = " (the target names no arch)"
    announce(StepId.COMPILE_CUDA, "compiling the generated CUDA with " + compiler)
    chooses = "compiler" in nvcc.compile_cuda.__code__.co_varnames
    options = {"compiler": compiler} if chooses else {}
    send(settings={"arch": str(target.attrs["arch"]), "nvcc_options": options})
    with target:
        nvcc.compile_cuda(device_source(state.module), target_format="cubin", **options)
    return "{} compiled the generated CUDA for {}{}".format(compiler, target.attrs["arch"], remark)


def has_nvrtc() -> bool:
    return all(importlib.util.find_spec(name) for name in ("cuda", "cuda.bindings"))


def oldest_architecture(compiler: str) -> str:
    if compiler == "nvcc":
        listed = subprocess.run(["nvcc", "--list-gpu-code"], stdout=subprocess.PIPE)
        numbers = [word[3:] for word in listed.stdout.decode().split() if word[3:].isdigit()]
        return "sm_" + min(numbers, key=int, default="50")  # nvcc 10 cannot list them.
    return "sm_75"
