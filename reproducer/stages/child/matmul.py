"""The workload of the tuners, a matrix product, in the form that each of them takes."""

import sys
import types
from typing import Any, Dict, List, Tuple

import numpy

from ....checks.child.eras import (
    build_tir,
    first_attribute,
    has_module,
    meta_schedule,
    to_device,
    to_numpy,
    tvm_module,
)
from ....checks.child.reference import verify

ORDER, TRIALS = 64, 3
SMALL_SEARCH = {"evolutionary_search_population": 16, "sample_init_min_population": 8}


def matmul_of(a: Any, b: Any) -> Any:
    te = tvm_module("te", "")
    k = te.reduce_axis((0, a.shape[1]), name="k")
    return te.compute(a.shape, lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="c")


def matmul_tensors(order: int = ORDER) -> List[Any]:
    a, b = (tvm_module("te", "").placeholder((order, order), name=name) for name in "ab")
    return [a, b, matmul_of(a, b)]


def matmul_inputs() -> List[Any]:
    return list(numpy.random.RandomState(0).uniform(1, 2, (2, ORDER, ORDER)).astype("float32"))


def run_matmul(module: Any, device: Any) -> None:
    a, b = matmul_inputs()
    tensors = [to_device(array, device) for array in (a, b, numpy.full_like(a, numpy.nan))]
    module(*tensors)
    verify(to_numpy(tensors[2]), a @ b)


def matmul_template(is_gpu: int) -> Tuple[Any, List[Any]]:
    """Every configuration is valid on any device, so a failed trial means a fault."""
    te, config, tensors = tvm_module("te", ""), tvm_module("autotvm").get_config(), matmul_tensors()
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


def autotvm_task(target: Any, is_gpu: bool) -> Tuple[Any, Any]:
    """Return the task and its template. The oldest releases do not name templates."""
    autotvm, name = tvm_module("autotvm"), "tvmdoctor/matmul"
    if "task_name" in autotvm.template.__code__.co_varnames:
        template = autotvm.template(name)(matmul_template)
    else:
        template = name = autotvm.template(matmul_template)
    return autotvm.task.create(name, (int(is_gpu),), target), template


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


def quick_options(is_gpu: bool, timeout: float) -> Dict[str, Any]:
    """Tensor intrinsics take half a minute to import, in every worker. Tune without them."""
    ms, rules = meta_schedule(), "cuda" if is_gpu else "llvm"
    package = tvm_module("s_tir", "tir")
    name = package.__name__ + ".tensor_intrin"
    sys.modules.setdefault(name, types.ModuleType(name))
    return {
        "builder": ms.builder.LocalBuilder(
            max_workers=1, timeout_sec=timeout / (TRIALS + 1), f_build=build_tir
        ),
        "space": ms.space_generator.PostOrderApply(None, rules, rules, rules),
        "strategy": "replay-trace",
        "num_tuning_cores": 1,
    }
