"""NVRTC, as TVM 0.25 and newer reach it: through the cuda-bindings package."""

import importlib

from ...child.channel import Data
from .probing import report, step


def probe(request: Data) -> None:
    with step("NVRTC"):
        try:
            nvrtc = importlib.import_module("cuda.bindings.nvrtc")
        except ModuleNotFoundError:
            report(bindings=False)
            return
        report(bindings=True)
        _, major, minor = nvrtc.nvrtcVersion()
        report(version="{}.{}".format(major, minor))
        report(archs=sorted(map(int, nvrtc.nvrtcGetSupportedArchs()[1])))
