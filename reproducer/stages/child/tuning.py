"""The tune stage: a few trials with each tuner that this TVM has."""

import os
import traceback
from typing import Any, Dict, List

import numpy

from ....checks.child.channel import announce, send
from ....checks.child.eras import (
    device_of,
    has_module,
    make_target,
    meta_schedule,
    tvm_module,
)
from ....checks.child.errors import KnownFailure, Skip, head, telling_line
from .actions import obstacle
from .matmul import (
    ORDER,
    SMALL_SEARCH,
    TRIALS,
    autotvm_task,
    matmul_function,
    matmul_tensors,
    quick_options,
)
from .remote import own_tracker, request_session, users_tracker
from .state import State, StepId

AUTOTVM_LOG, AUTO_SCHEDULER_LOG, DATABASE = "autotvm.log", "auto_scheduler.json", "meta_schedule"
MEASURE_ERRORS = {6: "build timeout", 7: "run timeout"}


def choose_place(state: State) -> str:
    """Tune on the user's farm if it works, else here."""
    if state.kind == "c" or "android" in state.triple:
        raise Skip("this target needs a builder of its own")
    if state.tracker and state.may_use_tracker:
        state.users_farm = users_tracker(state)
        send(settings={"tunes_remotely": True})
        return "through the tracker, key " + state.key
    if obstacle(state):
        reason = (
            "the tracker failed" if state.tracker else "tuners reach a remote only by --tracker"
        )
        raise Skip("{}, and {}".format(obstacle(state), reason))
    return "on this machine, as the rpc stage failed" if state.tracker else ""


class Trials:
    """The trials of one tuner. Each is reported as it ends."""

    def __init__(self, tuner: str) -> None:
        self._tuner = tuner
        self._times: List[float] = []
        self._errors: List[str] = []

    def add(self, seconds: float = 0.0, error: str = "") -> None:
        self._times += [seconds] if 0 < seconds < 1e9 else []
        self._errors.append(error)
        number, reason = len(self._errors), telling_line(error)
        send(trial={"tuner": self._tuner, "number": number, "error": error, "reason": reason})
        send(doing="tuning with {}, after trial {} of {}".format(self._tuner, number, TRIALS))

    def verdict(self) -> str:
        counted = "{}: {} of {} trials valid".format(
            self._tuner, len(self._times), len(self._errors)
        )
        if not self._times:
            print("\n".join(self._errors))
            raise KnownFailure(counted, "all-trials-fail")
        return "{}, best {:.2f} GFLOPS".format(counted, 2 * ORDER**3 / min(self._times) / 1e9)


def tune_autotvm(state: State) -> str:
    autotvm = tvm_module("autotvm")
    host, port, key = state.users_farm or own_tracker(state)
    announce(StepId.TUNE_AUTOTVM, "tuning with AutoTVM")
    if not state.full:
        send(shortcut="a random search in place of XGBTuner")
    state.autotvm_task = autotvm_task(state.target, state.is_gpu)
    task, trials = state.autotvm_task[0], Trials("AutoTVM")

    def collect(tuner: Any, inputs: Any, results: Any) -> None:
        for result in results:
            if result.error_no:
                texts = [repr(result), *map(reason_text, result.costs)]
                label = MEASURE_ERRORS.get(result.error_no, "")
                trials.add(error="\n".join([*texts, label]).strip())
            else:
                trials.add(float(numpy.mean(result.costs)))

    limit = {} if state.full else {"timeout": max(1, int(state.timeout * 0.4))}
    option = autotvm.measure_option(
        autotvm.LocalBuilder(n_parallel=1, **limit),
        autotvm.RPCRunner(key, host, port, n_parallel=1, cooldown_interval=0, **limit),
    )
    tuner = (autotvm.tuner.XGBTuner if state.full else autotvm.tuner.RandomTuner)(task)
    callbacks = [collect, autotvm.callback.log_to_file(AUTOTVM_LOG)]
    tuner.tune(n_trial=TRIALS, measure_option=option, callbacks=callbacks)
    return trials.verdict()


def reason_text(cost: Any) -> str:
    """A failed trial keeps its traceback and exception, at times nested, in place of its times."""
    if isinstance(cost, tuple):
        return reason_text(cost[-1])
    return cost if isinstance(cost, str) else "{}: {}".format(type(cost).__name__, cost)


def train_autotvm_cost_model(state: State) -> str:
    """XGBTuner first trains after 64 trials, and that is when a wrong xgboost shows."""
    announce(StepId.TRAIN_COST_MODEL, "training AutoTVM's XGBoost cost model")
    try:
        __import__("xgboost")
        tuner = tvm_module("autotvm").tuner.XGBTuner(state.autotvm_task[0], num_threads=1)
        tuner.cost_model.fit(list(range(8)), list(range(1, 9)), 4)
    except Exception as error:
        if state.full:
            raise
        traceback.print_exc()  # Only a warning: AutoTVM's other tuners do without it.
        text = head("{}: {}".format(type(error).__name__, error), 200)
        send(observed={"rule": "xgb-tuner-unusable", "values": {}, "text": text})
        return "XGBTuner cannot be used"
    return "its XGBoost cost model trains"


def has_auto_scheduler(state: State) -> bool:
    """For other devices, and for remote GPUs, it needs hardware parameters from the user."""
    knows_device = state.kind == "llvm" or (state.kind == "cuda" and not state.tracker)
    if not (knows_device and has_module("auto_scheduler")):
        return False
    return hasattr(tvm_module("auto_scheduler").measure, "PythonBasedMeasureCallback")


def tune_auto_scheduler(state: State) -> str:
    announce(StepId.TUNE_AUTO_SCHEDULER, "tuning with the auto-scheduler")
    if not state.full:
        send(shortcut="a random cost model in the auto-scheduler")
    ansor, trials = tvm_module("auto_scheduler"), Trials("auto-scheduler")

    class Collect(ansor.measure.PythonBasedMeasureCallback):  # type: ignore[misc, name-defined]
        def callback(self, policy: Any, inputs: Any, results: Any) -> None:
            for result in results:
                if result.error_no:
                    trials.add(error="{}\n{}".format(result, result.error_msg))
                else:
                    trials.add(result.costs[0].value)

    ansor.register_workload("tvmdoctor_matmul", matmul_tensors, override=True)
    state.search_task = task = ansor.SearchTask(
        func="tvmdoctor_matmul", args=(ORDER,), target=state.target
    )
    limit = {} if state.full else {"timeout": max(1, int(state.timeout * 0.25))}
    if state.users_farm:
        host, port, key = state.users_farm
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
    task.tune(
        options, None if state.full else ansor.SketchPolicy(task, params=SMALL_SEARCH, verbose=0)
    )
    return trials.verdict()


def has_meta_schedule() -> bool:
    """The first releases that had it offered an experimental interface, since replaced."""
    return has_module("s_tir.meta_schedule") or has_module("meta_schedule.tir_integration")


def tuning_limits(state: State) -> Dict[str, int]:
    """MetaSchedule insists on limits that a plain target lacks."""
    if not state.is_gpu:
        return {"num-cores": os.cpu_count() or 1}
    session = request_session(state, *state.users_farm) if state.users_farm else None
    device = device_of(state.device_name, session)
    names = ("max_threads_per_block", "max_shared_memory_per_block")
    return {name: int(getattr(device, name)) for name in names}


def tune_meta_schedule(state: State) -> str:
    limits = {
        name: value
        for name, value in tuning_limits(state).items()
        if name not in state.target.attrs
    }
    announce(StepId.TUNE_META_SCHEDULE, "starting MetaSchedule's workers")
    send(settings={"limits": limits})
    ms, trials = meta_schedule(), Trials("MetaSchedule")
    derived_object = getattr(ms, "derived_object", None) or tvm_module("ir.utils").derived_object

    class Collect(ms.measure_callback.PyMeasureCallback):  # type: ignore[misc, name-defined]
        def apply(self, scheduler: Any, task: Any, candidates: Any, builds: Any, runs: Any) -> None:
            for build, run in zip(builds, runs):
                error = build.error_msg or run.error_msg
                trials.add(0.0 if error else float(run.run_secs[0]), str(error or ""))
            send(doing="saving MetaSchedule's records and training its XGBoost cost model")

    state.tuning_target = (
        make_target(dict(state.target.export(), **limits)) if limits else state.target
    )
    options = {}
    if not state.full:
        send(shortcut="a random search, and a builder without tensor intrinsics, in MetaSchedule")
        options = quick_options(state.is_gpu, state.timeout)
    if state.users_farm:
        config = ms.runner.RPCConfig(*state.users_farm, session_timeout_sec=30)
        options["runner"] = ms.runner.RPCRunner(config)
    defaults = ms.measure_callback.MeasureCallback.create("default")
    options["measure_callbacks"] = [derived_object(Collect)(), *defaults]
    send(doing="building and measuring {} MetaSchedule trials".format(TRIALS))
    ms.tune_tir(matmul_function(), state.tuning_target, DATABASE, TRIALS, **options)
    return trials.verdict()
