"""AutoTVM: tuning, replay, and rebuilding a recorded trial."""

import traceback
from typing import Any, List, Tuple

import numpy
import tvm

from .channel import announce, send
from .compat import expressions, has_module, tvm_module
from .job import Fault, Job
from .remote import own_tracker, users_tracker
from .trials import TRIALS, Trial, judge_trials, matmul_tensors, report_trial, verify_matmul
from .wording import head

AUTOTVM_LOG = "autotvm.log"
MEASURE_ERRORS = {6: "build timeout", 7: "run timeout"}


def matmul_template(is_gpu: int) -> Tuple[Any, List[Any]]:
    """Every configuration is valid on any device, so a failed trial means a fault."""
    te, config, tensors = expressions(), tvm_module("autotvm").get_config(), matmul_tensors()
    schedule = te.create_schedule(tensors[2].op)
    stage = schedule[tensors[2]]
    config.define_knob("rows", [1, 2, 4, 8])
    config.define_knob("columns", [1, 2, 4, 8])
    axes = stage.tile(*stage.op.axis, config["rows"].val, config["columns"].val)
    if is_gpu:
        for axis, name in zip(axes, ("blockIdx.y", "blockIdx.x", "threadIdx.y", "threadIdx.x")):
            stage.bind(axis, te.thread_axis(name))
    else:
        stage.parallel(axes[0])
    return schedule, tensors


def autotvm_task(job: Job) -> Tuple[Any, Any]:
    """Return the task and its template. The oldest releases do not name templates."""
    autotvm, name = tvm_module("autotvm"), "tvmdoctor/matmul"
    if "task_name" in autotvm.template.__code__.co_varnames:
        template = autotvm.template(name)(matmul_template)
    else:
        template = name = autotvm.template(matmul_template)
    return autotvm.task.create(name, (int(job.is_gpu),), job.target), template


def tune_autotvm(job: Job) -> str:
    autotvm = tvm_module("autotvm")
    host, port, key = users_tracker(job) if job.tunes_remotely else own_tracker(job)
    announce("tuning with AutoTVM")
    if not job.full:
        send(shortcut="a random search in place of XGBTuner")
    job.autotvm_task = autotvm_task(job)
    task = job.autotvm_task[0]
    trials: List[Trial] = []

    def collect(tuner: Any, inputs: Any, results: Any) -> None:
        for result in results:
            if result.error_no:
                texts = [repr(result), *map(reason_text, result.costs)]
                label = MEASURE_ERRORS.get(result.error_no, "")
                trial = Trial(None, "\n".join([*texts, label]).strip())
            else:
                trial = Trial(float(numpy.mean(result.costs)))
            report_trial("AutoTVM", trials, trial)

    limit = {} if job.full else {"timeout": max(1, int(job.timeout * 0.4))}
    option = autotvm.measure_option(
        autotvm.LocalBuilder(n_parallel=1, **limit),
        autotvm.RPCRunner(key, host, port, n_parallel=1, cooldown_interval=0, **limit),
    )
    tuner = (autotvm.tuner.XGBTuner if job.full else autotvm.tuner.RandomTuner)(task)
    callbacks = [collect, autotvm.callback.log_to_file(AUTOTVM_LOG)]
    tuner.tune(n_trial=TRIALS, measure_option=option, callbacks=callbacks)
    return judge_trials("AutoTVM", trials)


def reason_text(cost: Any) -> str:
    """A failed trial keeps its traceback and exception, at times nested, in place of its times."""
    if isinstance(cost, tuple):
        return reason_text(cost[-1])
    return cost if isinstance(cost, str) else "{}: {}".format(type(cost).__name__, cost)


def train_autotvm_cost_model(job: Job) -> str:
    """XGBTuner first trains after 64 trials, and that is when a wrong xgboost shows."""
    announce("training AutoTVM's XGBoost cost model")
    try:
        __import__("xgboost")
        tuner = tvm_module("autotvm").tuner.XGBTuner(job.autotvm_task[0], num_threads=1)
        tuner.cost_model.fit(list(range(8)), list(range(1, 9)), 4)
    except Exception as error:
        if job.full:
            raise
        traceback.print_exc()  # Only a warning: AutoTVM's other tuners do without it.
        text = head("{}: {}".format(type(error).__name__, error), 200)
        send(observed={"rule": "xgb-tuner-unusable", "values": {}, "text": text})
        return "XGBTuner cannot be used"
    return "its XGBoost cost model trains"


def replay_autotvm(job: Job) -> str:
    announce("applying AutoTVM's records")
    task, template = job.autotvm_task
    with tvm_module("autotvm").apply_history_best(AUTOTVM_LOG) as history, job.target:
        if history.query(job.target, task.workload).is_fallback:
            raise Fault("AutoTVM did not find the record it wrote", "records-not-applied")
        module = tvm.build(*template(*task.args), target=job.target)
    verify_matmul(job, module)
    return "AutoTVM's best record matches numpy"


def rebuild_autotvm_trial(job: Job) -> str:
    assert job.record
    announce("rebuilding the trial")
    autotvm = tvm_module("autotvm")
    if has_module("relay"):
        tvm_module("relay")  # Registers the built-in templates.
    decoded = autotvm.record.decode(job.record["row"])
    if decoded is None:
        raise Fault("this TVM does not read the record's format", "trial-cannot-be-rebuilt")
    task, config = decoded[0].task, decoded[0].config
    if task.name not in autotvm.task.task.TASK_TABLE:
        text = "this TVM has no template named " + task.name
        raise Fault(text, "trial-cannot-be-rebuilt", template=task.name)
    with job.target:
        schedule, tensors = task.instantiate(config)
        if not config.valid():
            raise autotvm.task.space.InstantiationError(config.errors)
        job.module = tvm.build(schedule, tensors, target=job.target, name="trial")
    job.entry = "trial"
    job.signature = [([int(n) for n in tensor.shape], str(tensor.dtype)) for tensor in tensors]
    return "AutoTVM trial of {}".format(task.name)
