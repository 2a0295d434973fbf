"""TVM in one process with a package that brings its own LLVM."""

import importlib

from . import kernel
from .channel import Data, step
from .finder import prepare_import

WATCHES_EXIT = True  # Two copies of LLVM often fail only when their destructors run.


def probe(request: Data) -> None:
    prepare_import(request)
    for name in request["subject"]:
        with step(name) as imported:
            module = importlib.import_module(name)
            if name == "pyopencl":
                module.get_platforms()  # Loads the drivers, which hold the LLVM.
        if not imported.passed:
            return
    if "tvm" in request["subject"]:
        with step("build"):
            kernel.build(importlib.import_module("tvm"), "llvm")
