"""The replay stage: each tuner's records are applied, and the result is compared with numpy."""

import os
from typing import Any

import tvm

from ....checks.child.channel import announce
from ....checks.child.eras import (
    build_tir,
    device_of,
    meta_schedule,
    tvm_module,
)
from ....checks.child.errors import KnownFailure
from .matmul import matmul_function, run_matmul
from .models import try_relax_model, try_relay_model
from .remote import request_session, upload
from .state import State, StepId
from .tuning import AUTO_SCHEDULER_LOG, AUTOTVM_LOG, DATABASE


def verify_matmul(state: State, module: Any) -> None:
    """Run a module that was built from a record, where the trials ran."""
    if state.users_farm:
        announce(StepId.PACK_TUNED, "packing tuned.tar")
        path = os.path.abspath("tuned.tar")
        module.export_library(path)
        module, device = upload(state, request_session(state, *state.users_farm), path)
    else:
        device = device_of(state.device_name)
    announce(StepId.RUN_TUNED, "running the tuned kernel")
    run_matmul(module, device)


def replay_autotvm(state: State) -> str:
    announce(StepId.REPLAY_AUTOTVM, "applying AutoTVM's records")
    task, template = state.autotvm_task
    with tvm_module("autotvm").apply_history_best(AUTOTVM_LOG) as history, state.target:
        if history.query(state.target, task.workload).is_fallback:
            raise KnownFailure("AutoTVM did not find the record it wrote", "records-not-applied")
        module = tvm.build(*template(*task.args), target=state.target)
    verify_matmul(state, module)
    return "AutoTVM's best record matches numpy"


def replay_auto_scheduler(state: State) -> str:
    announce(StepId.REPLAY_AUTO_SCHEDULER, "applying the auto-scheduler's records")
    ansor, task = tvm_module("auto_scheduler"), state.search_task
    if ansor.load_best_record(AUTO_SCHEDULER_LOG, task.workload_key)[0] is None:
        raise KnownFailure(
            "the auto-scheduler did not find the record it wrote", "records-not-applied"
        )
    with state.target:
        module = tvm.build(*task.apply_best(AUTO_SCHEDULER_LOG), target=state.target)
    verify_matmul(state, module)
    return "the auto-scheduler's best record matches numpy"


def replay_meta_schedule(state: State) -> str:
    announce(StepId.REPLAY_META_SCHEDULE, "applying MetaSchedule's database")
    ms = meta_schedule()
    database = ms.database.JSONDatabase(work_dir=DATABASE, allow_missing=False)
    schedule = ms.tir_integration.compile_tir(database, matmul_function(), state.tuning_target)
    if schedule is None:
        raise KnownFailure("MetaSchedule did not find the record it wrote", "records-not-applied")
    verify_matmul(state, build_tir(schedule.mod, state.tuning_target))
    return "MetaSchedule's best record matches numpy"


def run_relay_model(state: State) -> str:
    announce(StepId.RELAY_MODEL, "building a Relay model")
    try_relay_model(state.target, None if state.users_farm else device_of(state.device_name))
    return "a Relay model builds" if state.users_farm else "a Relay model matches numpy"


def run_relax_model(state: State) -> str:
    announce(StepId.RELAX_MODEL, "applying the database to a Relax model")
    device = None if state.users_farm else device_of(state.device_name)
    try_relax_model(state.tuning_target, DATABASE, device)
    return (
        "a Relax model builds with it" if state.users_farm else "so does a Relax model that uses it"
    )
