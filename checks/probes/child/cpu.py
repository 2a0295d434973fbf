"""The CPU, by LLVM's names where llvmlite is at hand. Apart from TVM, whose LLVM may clash."""

import contextlib
import re

from ...child.channel import Data
from ...child.machines import python_arch
from .probing import read, report, step

_VECTORS = re.compile("sse|avx|fma|f16c|amx|asimd|sve|i8mm|bf16")


def probe(request: Data) -> None:
    info = read("/proc/cpuinfo")
    model = re.search(r"(?m)^(?:model name|Model|Hardware)\s*: (.+)", info)
    flags = re.search(r"(?m)^(?:flags|Features)\s*: (.+)", info)
    report(model=model and model.group(1))
    listed = flags.group(1).split() if flags else []
    report(features=sorted({"avx", "avx2", "avx512f"} & set(listed)))
    # An emulator may show the flags of the real CPU, which are of another architecture.
    if {"x86_64": "sse2", "aarch64": "asimd"}.get(python_arch()) in listed:
        report(flags=sorted(filter(_VECTORS.match, listed)))
    with contextlib.suppress(ImportError):
        import psutil

        report(physical_cores=psutil.cpu_count(logical=False), memory=psutil.virtual_memory().total)
    with step("llvmlite"):
        try:
            from llvmlite import binding
        except ImportError:
            return
        report(triple=binding.get_process_triple(), name=binding.get_host_cpu_name())
        with contextlib.suppress(RuntimeError):  # LLVM cannot list them on every system.
            features = binding.get_host_cpu_features()
            report(
                features=sorted(name for name in features if features[name]),
                lacks=sorted(name for name in features if not features[name]),
            )
