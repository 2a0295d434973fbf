"""The auto-scheduler: tuning and replay."""

from typing import Any, List

import tvm

from .channel import announce, send
from .compat import has_module, tvm_module
from .job import Fault, Job
from .remote import users_tracker
from .trials import ORDER, TRIALS, Trial, judge_trials, matmul_tensors, report_trial, verify_matmul

AUTO_SCHEDULER_LOG = "auto_scheduler.json"


def has_auto_scheduler(job: Job) -> bool:
    """For other devices, and for remote GPUs, it needs hardware parameters from the user."""
    knows_device = job.kind == "llvm" or (job.kind == "cuda" and not job.tracker)
    if not (knows_device and has_module("auto_scheduler")):
        return False
    return hasattr(tvm_module("auto_scheduler").measure, "PythonBasedMeasureCallback")


def tune_auto_scheduler(job: Job) -> str:
    announce("tuning with the auto-scheduler")
    if not job.full:
        send(shortcut="a random cost model in the auto-scheduler")
    ansor = tvm_module("auto_scheduler")
    trials: List[Trial] = []

    class Collect(ansor.measure.PythonBasedMeasureCallback):  # type: ignore[misc, name-defined]
        def callback(self, policy: Any, inputs: Any, results: Any) -> None:
            for result in results:
                error = "{}\n{}".format(result, result.error_msg)
                trial = Trial(None, error) if result.error_no else Trial(result.costs[0].value)
                report_trial("auto-scheduler", trials, trial)

    ansor.register_workload("tvmdoctor_matmul", matmul_tensors, override=True)
    job.search_task = task = ansor.SearchTask(
        func="tvmdoctor_matmul", args=(ORDER,), target=job.target
    )
    limit = {} if job.full else {"timeout": max(1, int(job.timeout * 0.25))}
    if job.tunes_remotely:
        host, port, key = users_tracker(job)
        runner = ansor.RPCRunner(key, host, port, min_repeat_ms=0, **limit)
    else:
        runner = ansor.LocalRunner(min_repeat_ms=0, **limit)
    options = ansor.TuningOptions(
        num_measure_trials=TRIALS,
        builder=ansor.LocalBuilder(n_parallel=1, **limit),
        runner=runner,
        measure_callbacks=[Collect(), ansor.RecordToFile(AUTO_SCHEDULER_LOG)],
        verbose=0,
    )
    small = {"evolutionary_search_population": 16, "sample_init_min_population": 8}
    task.tune(options, None if job.full else ansor.SketchPolicy(task, params=small, verbose=0))
    return judge_trials("auto-scheduler", trials)


def replay_auto_scheduler(job: Job) -> str:
    announce("applying the auto-scheduler's records")
    ansor, task = tvm_module("auto_scheduler"), job.search_task
    if ansor.load_best_record(AUTO_SCHEDULER_LOG, task.workload_key)[0] is None:
        raise Fault("the auto-scheduler did not find the record it wrote", "records-not-applied")
    with job.target:
        module = tvm.build(*task.apply_best(AUTO_SCHEDULER_LOG), target=job.target)
    verify_matmul(job, module)
    return "the auto-scheduler's best record matches numpy"
