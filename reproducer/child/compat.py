"""What TVM has renamed between releases, found by looking and not by version."""

import importlib.util
from typing import Any

import tvm


def first_attribute(owner: Any, *names: str) -> Any:
    return getattr(owner, next((name for name in names if name in dir(owner)), names[0]))


def tvm_module(*names: str) -> Any:
    """Import the first of TVM's modules `names` that exists. Its own errors are not hidden."""
    for name in names[:-1]:
        if has_module(name):
            return importlib.import_module("tvm." + name)
    return importlib.import_module("tvm." + names[-1])


def has_module(name: str) -> bool:
    try:
        return importlib.util.find_spec("tvm." + name) is not None
    except (ImportError, AttributeError):
        return False


def expressions() -> Any:
    return tvm_module("te") if has_module("te") else tvm


def device_of(name: str, session: Any = None) -> Any:
    return first_attribute(session or tvm, "device", "context")(name, 0)


def to_device(array: Any, device: Any) -> Any:
    return (tvm.nd.array if hasattr(tvm, "nd") else tvm.runtime.tensor)(array, device)


def to_numpy(tensor: Any) -> Any:
    return first_attribute(tensor, "numpy", "asnumpy")()


def load_library(path: str) -> Any:
    return (tvm.runtime.load_module if hasattr(tvm, "runtime") else tvm.module.load)(path)


def device_source(module: Any) -> str:
    device_module = first_attribute(module, "imported_modules", "imports")[0]
    return str(first_attribute(device_module, "inspect_source", "get_source")())


def has_function(name: str) -> bool:
    return tvm.get_global_func(name, True) is not None
