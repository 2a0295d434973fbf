"""TVM in one process with a package that brings its own LLVM."""

import importlib

from ...child.channel import Data
from ...child.eras import make_target
from ...child.kernel import build_kernel
from .finder import prepare_import
from .probing import step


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
            build_kernel(make_target("llvm"), "llvm")
