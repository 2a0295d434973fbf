"""The smallest Relay and Relax models. Without a device they are only built."""

from typing import Any

from ....checks.child.eras import to_device, to_numpy, tvm_module
from ....checks.child.errors import KnownFailure
from ....checks.child.reference import SIZE, kernel_arrays, verify, verify_kernel
from .matmul import matmul_inputs, matmul_model


def try_relay_model(target: Any, device: Any) -> None:
    tvm, relay = tvm_module(""), tvm_module("relay")
    a, b = (relay.var(name, shape=(SIZE,)) for name in "ab")
    function = relay.Function([a, b], a * relay.const(3.0) + b)
    module = (tvm.IRModule if hasattr(tvm, "IRModule") else relay.Module).from_expr(function)
    if device is None:
        relay.build(module, target)
    else:
        executor = relay.create_executor("graph", module, device, target)
        verify_kernel(to_numpy(executor.evaluate()(*kernel_arrays()[:2])))


def try_relax_model(target: Any, database: str, device: Any) -> None:
    relax = tvm_module("relax")
    with target:
        module = relax.transform.MetaScheduleApplyDatabase(database)(matmul_model())
        if "is_scheduled" not in module["matmul_of"].script():
            raise KnownFailure(
                "MetaScheduleApplyDatabase left the model untuned", "records-not-applied"
            )
        executable = relax.build(module, target)
    if device is not None:
        a, b = matmul_inputs()
        main = relax.VirtualMachine(executable, device)["main"]
        verify(to_numpy(main(to_device(a, device), to_device(b, device))), a @ b)
