"""One small kernel, y = 2x + 1, built and run in the manner of every TVM release."""

import importlib
from typing import Any

SIZE = 64


def _define(tvm: Any) -> Any:
    te = importlib.import_module("tvm.te") if hasattr(tvm, "runtime") else tvm
    x = te.placeholder((SIZE,), name="x")
    return te, x, te.compute((SIZE,), lambda i: x[i] * 2.0 + 1.0, name="y")


def sample_ir(tvm: Any) -> Any:
    """IR that holds a function: an empty module serializes even where this crashes."""
    te, x, y = _define(tvm)
    return (
        tvm.IRModule({"main": te.create_prim_func([x, y])})
        if hasattr(te, "create_prim_func")
        else y
    )


def build(tvm: Any, target: Any, on_gpu: bool = False) -> Any:
    """On a CPU the loop is vectorized, so that the target's widest instructions are used."""
    te, x, y = _define(tvm)
    if hasattr(te, "create_schedule"):
        schedule = te.create_schedule(y.op)
        outer, inner = schedule[y].split(y.op.axis[0], factor=16)
        if on_gpu:
            schedule[y].bind(outer, te.thread_axis("blockIdx.x"))
            schedule[y].bind(inner, te.thread_axis("threadIdx.x"))
        elif str(target).split()[0] == "llvm":
            schedule[y].vectorize(inner)
        return tvm.build(schedule, [x, y], target=target, name="kernel")
    function = te.create_prim_func([x, y]).with_attr("global_symbol", "kernel")
    home = tvm.tir if hasattr(getattr(tvm, "tir", None), "Schedule") else None
    schedule = (home or importlib.import_module("tvm.s_tir")).Schedule(function)
    find_block = getattr(schedule, "get_sblock", None) or schedule.get_block
    outer, inner = schedule.split(schedule.get_loops(find_block("y"))[0], [None, 16])
    if on_gpu:
        schedule.bind(outer, "blockIdx.x")
        schedule.bind(inner, "threadIdx.x")
    elif tvm.target.Target(target).kind.name == "llvm":
        schedule.vectorize(inner)
    return tvm.build(schedule.mod, target=target)


def run(tvm: Any, module: Any, device: Any) -> None:
    import numpy

    array = tvm.nd.array if hasattr(tvm, "nd") else tvm.runtime.tensor
    values = numpy.arange(SIZE, dtype="float32")
    result = array(numpy.zeros(SIZE, "float32"), device)
    module["kernel"](array(values, device), result)
    found = result.numpy() if hasattr(result, "numpy") else result.asnumpy()
    if not numpy.array_equal(found, values * 2 + 1):
        raise AssertionError("y = 2x + 1 gave {} for x = 0, 1, 2, 3".format(found[:4]))


def device_of(owner: Any, kind: str, index: int = 0) -> Any:
    """`owner` is the tvm module or an RPC session."""
    make = getattr(owner, "device", None) or owner.context
    return make("gpu" if kind == "cuda" and not hasattr(owner, "cuda") else kind, index)
