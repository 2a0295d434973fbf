"""MetaSchedule: tuning, replay, and rebuilding a recorded trial."""

import os
import sys
import types
from typing import Any, Dict, List

import tvm

from .channel import announce, send
from .compat import device_of, first_attribute, has_module, tvm_module
from .job import Fault, Job
from .remote import request_session, users_tracker
from .targets import amended_target
from .trials import (
    ORDER,
    TRIALS,
    Trial,
    judge_trials,
    matmul_of,
    matmul_tensors,
    report_trial,
    verify_matmul,
)

DATABASE = "meta_schedule"


def meta_schedule() -> Any:
    return tvm_module("s_tir.meta_schedule", "meta_schedule")


def has_meta_schedule(job: Job) -> bool:
    """The first releases that had it offered an experimental interface, since replaced."""
    return has_module("s_tir.meta_schedule") or has_module("meta_schedule.tir_integration")


def build_tir(module: Any, target: Any, params: Any = None) -> Any:
    build = tvm.tirx.build if hasattr(tvm, "tirx") else getattr(tvm.tir, "build", tvm.build)
    with target:  # The CUDA compiler takes its arch from the target in scope.
        return build(module, target=target)


def tuning_target(job: Job) -> Any:
    """MetaSchedule insists on limits that a plain target lacks."""
    if not job.is_gpu:
        return amended_target(job, {"num-cores": os.cpu_count() or 1})
    session = request_session(job, *users_tracker(job)) if job.tunes_remotely else None
    device = device_of(job.device_name, session)
    names = ("max_threads_per_block", "max_shared_memory_per_block")
    return amended_target(job, {name: int(getattr(device, name)) for name in names})


def quick_options(job: Job) -> Dict[str, Any]:
    """Tensor intrinsics take half a minute to import, in every worker. Tune without them."""
    ms, rules = meta_schedule(), "cuda" if job.is_gpu else "llvm"
    send(shortcut="a random search, and a builder without tensor intrinsics, in MetaSchedule")
    package = tvm_module("s_tir", "tir")
    name = package.__name__ + ".tensor_intrin"
    sys.modules.setdefault(name, types.ModuleType(name))
    return {
        "builder": ms.builder.LocalBuilder(
            max_workers=1, timeout_sec=job.timeout / (TRIALS + 1), f_build=build_tir
        ),
        "space": ms.space_generator.PostOrderApply(None, rules, rules, rules),
        "strategy": "replay-trace",
        "num_tuning_cores": 1,
    }


def tune_meta_schedule(job: Job) -> str:
    announce("starting MetaSchedule's workers")
    ms = meta_schedule()
    trials: List[Trial] = []
    derived_object = getattr(ms, "derived_object", None) or tvm_module("ir.utils").derived_object

    class Collect(ms.measure_callback.PyMeasureCallback):  # type: ignore[misc, name-defined]
        def apply(self, scheduler: Any, task: Any, candidates: Any, builds: Any, runs: Any) -> None:
            for build, run in zip(builds, runs):
                error = build.error_msg or run.error_msg
                trial = Trial(None, str(error)) if error else Trial(float(run.run_secs[0]))
                report_trial("MetaSchedule", trials, trial)
            announce("saving MetaSchedule's records and training its XGBoost cost model")

    job.tuning_target = tuning_target(job)
    options = {} if job.full else quick_options(job)
    if job.tunes_remotely:
        config = ms.runner.RPCConfig(*users_tracker(job), session_timeout_sec=30)
        options["runner"] = ms.runner.RPCRunner(config)
    defaults = ms.measure_callback.MeasureCallback.create("default")
    options["measure_callbacks"] = [derived_object(Collect)(), *defaults]
    announce("building and measuring {} MetaSchedule trials".format(TRIALS))
    ms.tune_tir(matmul_function(), job.tuning_target, DATABASE, TRIALS, **options)
    return judge_trials("MetaSchedule", trials)


def matmul_model() -> Any:
    relax = tvm_module("relax")
    builder = relax.BlockBuilder()
    tensor = first_attribute(relax, "TensorStructInfo", "TensorType")((ORDER, ORDER), "float32")
    a, b = relax.Var("a", tensor), relax.Var("b", tensor)
    with builder.function("main", [a, b]):
        builder.emit_func_output(builder.emit_te(matmul_of, a, b))
    return builder.get()


def matmul_function() -> Any:
    """Taken from the Relax model, in that era, so that the records fit the model too."""
    if has_module("relay"):
        return tvm_module("te").create_prim_func(matmul_tensors())
    return matmul_model()["matmul_of"]


def replay_meta_schedule(job: Job) -> str:
    announce("applying MetaSchedule's database")
    ms = meta_schedule()
    database = ms.database.JSONDatabase(work_dir=DATABASE, allow_missing=False)
    schedule = ms.tir_integration.compile_tir(database, matmul_function(), job.tuning_target)
    if schedule is None:
        raise Fault("MetaSchedule did not find the record it wrote", "records-not-applied")
    verify_matmul(job, build_tir(schedule.mod, job.tuning_target))
    return "MetaSchedule's best record matches numpy"


def rebuild_meta_schedule_trial(job: Job) -> str:
    assert job.record
    announce("rebuilding the trial")
    ms, row = meta_schedule(), job.record["row"]
    if "ensorize" in row:
        tvm_module("s_tir.tensor_intrin", "tir.tensor_intrin")
    # Through TVM's own loader, whose reading of numbers differs from that of Python's json.
    for name, line in (("workload", job.record["workload"]), ("tuning_record", row)):
        with open("database_{}.json".format(name), "w") as file:
            file.write(line + "\n")
    (record,) = ms.database.JSONDatabase(work_dir=".").get_all_tuning_records()
    candidate = record.as_measure_candidate()
    transform = tvm_module("s_tir.transform", "tir.transform")
    job.module = build_tir(
        transform.RemoveWeightLayoutRewriteBlock(True)(candidate.sch.mod), job.target
    )
    job.entry = job.module.entry_name
    job.signature = [
        ([int(n) for n in info.shape], str(info.dtype)) for info in candidate.args_info
    ]
    return "MetaSchedule trial"
