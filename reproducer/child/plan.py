"""Which actions make up each stage, by what this TVM and this machine can do."""

from typing import Callable, Iterator, List, NamedTuple

from .auto_scheduler_tuner import has_auto_scheduler, replay_auto_scheduler, tune_auto_scheduler
from .autotvm_tuner import (
    rebuild_autotvm_trial,
    replay_autotvm,
    train_autotvm_cost_model,
    tune_autotvm,
)
from .compat import expressions, has_module
from .cuda_compile import compile_generated_cuda
from .job import Fault, Job
from .meta_schedule_tuner import (
    has_meta_schedule,
    rebuild_meta_schedule_trial,
    replay_meta_schedule,
    tune_meta_schedule,
)
from .relax_era import build_with_tir, run_relax_model
from .relay_era import build_with_te, run_relay_model
from .remote import run_on_own_server, run_on_users_server, run_through_tracker
from .stages import (
    can_emulate,
    export_archive,
    export_cross,
    export_shared,
    give_up_running,
    load_libraries,
    measure_here,
    run_emulated,
    run_here,
)
from .targets import describe_target, has_runtime, obstacle, read_target
from .trials import choose_place

Action = Callable[[Job], str]


class Tuner(NamedTuple):
    applies: Callable[[Job], bool]
    tune: List[Action]
    replay: Action


class Era(NamedTuple):
    build: Action
    tuners: List[Tuner]
    run_model: Action


AUTOTVM = Tuner(
    lambda job: has_module("autotvm"), [tune_autotvm, train_autotvm_cost_model], replay_autotvm
)
AUTO_SCHEDULER = Tuner(has_auto_scheduler, [tune_auto_scheduler], replay_auto_scheduler)
META_SCHEDULE = Tuner(has_meta_schedule, [tune_meta_schedule], replay_meta_schedule)
RELAY_ERA = Era(build_with_te, [AUTOTVM, AUTO_SCHEDULER, META_SCHEDULE], run_relay_model)
RELAX_ERA = Era(build_with_tir, [META_SCHEDULE], run_relax_model)


def tvm_actions(stage: str, job: Job) -> Iterator[Action]:
    """Lazy, since what one action finds decides the next."""
    era = RELAY_ERA if hasattr(expressions(), "create_schedule") else RELAX_ERA
    if stage == "build":
        yield read_target
        yield describe_target
        yield rebuild_action(job) if job.record else era.build
        # A TVM that has its CUDA runtime compiles during the build.
        if job.kind == "cuda" and not has_runtime(job):
            yield compile_generated_cuda
    elif stage == "export":
        yield export_cross if job.is_cross else export_shared
        yield export_archive
    elif stage == "load":
        yield load_libraries
    elif stage == "run":
        yield run_emulated if can_emulate(job) else give_up_running if obstacle(job) else run_here
    elif stage == "measure":
        yield measure_here
    elif stage == "rpc":
        users = run_through_tracker if job.tracker else run_on_users_server
        yield users if job.tracker or job.server else run_on_own_server
    elif stage == "tune":
        yield choose_place
        for tuner in era.tuners:
            yield from tuner.tune if tuner.applies(job) else ()
    else:
        yield from (tuner.replay for tuner in era.tuners if tuner.applies(job))
        yield era.run_model


def rebuild_action(job: Job) -> Action:
    assert job.record
    name = job.record["tuner"]
    tuner, action = {
        "AutoTVM": (AUTOTVM, rebuild_autotvm_trial),
        "MetaSchedule": (META_SCHEDULE, rebuild_meta_schedule_trial),
    }[name]
    if not tuner.applies(job):
        raise Fault("this TVM has no " + name, "trial-cannot-be-rebuilt", tuner=name)
    return action
