"""Small compiled functions for the jobs under test, on TVM 0.9 and 0.27."""

import numpy as np
import tvm
from tvm import te

IS_CURRENT = hasattr(tvm, "tirx")


def tensor(values, dtype="float32"):
    return (tvm.runtime.tensor if IS_CURRENT else tvm.nd.array)(np.array(values, dtype))


def exported(library):
    library.export_library("model.so")
    return tvm.runtime.load_module("./model.so")


def embedding(mode="fast", load=lambda library: library):
    """Returns a function and the arguments with which it looks up two tokens."""
    table = tensor(np.zeros((100, 64)))
    if IS_CURRENT:
        from tvm import relax

        rows = relax.Var("rows", relax.TensorType((100, 64), "float32"))
        ids = relax.Var("ids", relax.TensorType((2,), "int64"))
        builder = relax.BlockBuilder()
        with builder.function("main", [rows, ids]):
            builder.emit_func_output(builder.emit(relax.op.take(rows, ids, axis=0, mode=mode)))
        machine = relax.VirtualMachine(load(tvm.compile(builder.get(), "llvm")), tvm.cpu())
        return machine["main"], table
    from tvm import relay
    from tvm.contrib.graph_executor import GraphModule

    rows, ids = relay.var("rows", shape=(100, 64)), relay.var("ids", shape=(2,), dtype="int64")
    library = relay.build(tvm.IRModule.from_expr(relay.take(rows, ids, 0, mode=mode)), "llvm")
    return GraphModule(load(library)["default"](tvm.cpu())).run, table


def elementwise(compute, dtype="float32", size=1024, parallel=False):
    a = te.placeholder((size,), dtype, name="a")
    b = te.compute((size,), lambda i: compute(a[i]), name="b")
    if IS_CURRENT:
        schedule = tvm.s_tir.Schedule(te.create_prim_func([a, b]))
        if parallel:
            schedule.parallel(schedule.get_loops(schedule.get_sblock("b"))[0])
        return tvm.compile(schedule.mod, "llvm")
    schedule = te.create_schedule(b.op)
    if parallel:
        schedule[b].parallel(b.op.axis[0])
    return tvm.build(schedule, [a, b], "llvm")
