"""Which actions make up each stage, by what this TVM and this machine can do."""

from typing import Callable, Iterator

from ....checks.child.eras import has_module, has_runtime
from ....checks.child.errors import KnownFailure
from ....checks.child.kernel import has_te_schedules
from . import actions, building, remote, replay, tuning
from .state import State


def tvm_actions(stage: str, state: State) -> Iterator[Callable[[State], str]]:
    """Lazy, since what one action finds decides the next."""
    if stage == "build":
        yield building.read_target
        yield _rebuild if state.record else building.build
        # A TVM that has its CUDA runtime compiles during the build.
        if state.kind == "cuda" and not has_runtime("cuda"):
            yield building.compile_generated_cuda
    elif stage == "export":
        yield actions.export_cross if state.is_cross else actions.export_shared
        yield actions.export_archive
    elif stage == "load":
        yield actions.load_libraries
    elif stage == "run":
        yield actions.run
    elif stage == "measure":
        yield actions.measure
    elif stage == "rpc":
        yield remote.run_remotely
    elif stage == "tune":
        yield tuning.choose_place
        if has_module("autotvm"):
            yield from (tuning.tune_autotvm, tuning.train_autotvm_cost_model)
        if tuning.has_auto_scheduler(state):
            yield tuning.tune_auto_scheduler
        if tuning.has_meta_schedule():
            yield tuning.tune_meta_schedule
    else:
        if has_module("autotvm"):
            yield replay.replay_autotvm
        if tuning.has_auto_scheduler(state):
            yield replay.replay_auto_scheduler
        if tuning.has_meta_schedule():
            yield replay.replay_meta_schedule
        yield replay.run_relay_model if has_te_schedules() else replay.run_relax_model


def _rebuild(state: State) -> str:
    assert state.record
    name = state.record["tuner"]
    if name == "AutoTVM" and has_module("autotvm"):
        return building.rebuild_autotvm_trial(state)
    if name == "MetaSchedule" and tuning.has_meta_schedule():
        return building.rebuild_meta_schedule_trial(state)
    raise KnownFailure("this TVM has no " + name, "trial-cannot-be-rebuilt", tuner=name)
