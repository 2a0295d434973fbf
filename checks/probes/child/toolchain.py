"""The programs that TVM runs, tried on real input."""

import os
import re
import shutil
from typing import List, Optional

from ...child.channel import Data
from ...child.errors import head, tail
from ...child.machines import archs_of_file, this_system
from .probing import entries, listing, report, run, step

_COMPILERS = ("g++", "gcc", "clang++", "clang", "c++", "cc")  # In TVM's order.
_SOURCES = {
    "kernel.c": "int kernel(int x) { return x + 1; }\n",
    "blob.cc": 'extern "C" { extern const char blob[] = "tvm"; }\n',
}


def probe(request: Data) -> None:
    for name, text in _SOURCES.items():
        with open(name, "w") as file:
            file.write(text)
    with step("compiler"):
        compiler = _default_compiler()
        report(compiler=compiler and _link(compiler), gxx=shutil.which("g++"))
    with step("tar"):
        works, output = run(["tar", "-czf", "module.tar", "kernel.c"])
        report(tar={"works": works, "output": _first_line(["tar"]) if works else tail(output, 600)})
    with step("cross compilers"):
        report(cross=cross_compilers())
    with step("NDK"):
        if os.environ.get("TVM_NDK_CC"):
            report(ndk=_link(os.environ["TVM_NDK_CC"]))
    with step("nvcc"):
        report(nvcc=_nvcc())
        if not shutil.which("nvcc"):
            homes = [*entries("CUDA_HOME"), *entries("CUDA_PATH"), "/usr/local/cuda"]
            found = (shutil.which(os.path.join(home, "bin", "nvcc")) for home in homes)
            report(nvcc_off_path=next(filter(None, found), None))


def _default_compiler() -> Optional[str]:
    if this_system() == "windows":
        return shutil.which(os.environ.get("TVM_WIN_CC", "clang"))
    chosen = os.environ.get("CXX") or os.environ.get("CC")
    return chosen or next(filter(shutil.which, _COMPILERS), None)


def _link(compiler: str) -> Data:
    flags = ["-shared"] if this_system() == "windows" else ["-shared", "-fPIC"]
    works, output = run([compiler, *flags, "-o", "linked.so", *_SOURCES])
    return {
        "program": compiler,
        "found": bool(shutil.which(compiler)),
        "works": works,
        "output": _first_line([compiler]) if works else head(output, 600),
        "archs": archs_of_file("linked.so") if works else [],
    }


def _first_line(command: List[str]) -> str:
    return run([*command, "--version"])[1].partition("\n")[0]


def cross_compilers() -> List[str]:
    """Such as aarch64-linux-gnu-g++. C++ compilers come first."""
    names = {name for folder in entries("PATH") for name in listing(folder)}
    pattern = r"\w+(-\w+){1,3}-(g\+\+|gcc|clang\+\+)(-\d+)?"
    found = [name for name in names if re.fullmatch(pattern, name)]
    return sorted(found, key=lambda name: ("++" not in name, len(name), name))


def _nvcc() -> Optional[Data]:
    path = shutil.which("nvcc")
    if not path:
        return None
    output = run([path, "--version"])[1]
    version = re.search(r"release (\d+\.\d+)", output)
    listed, archs = run([path, "--list-gpu-arch"])  # CUDA 10 and older cannot list them.
    return {
        "version": version and version.group(1),
        "error": "" if version else head(output, 600),
        "archs": sorted(map(int, re.findall(r"(?m)^compute_(\d+)", archs))) if listed else [],
    }
