"""Tells why LLVM rejects an mcpu: it belongs to another architecture, or is newer than LLVM."""

import functools
import re
import sys
from collections.abc import Mapping

_CPUS = {
    "x86": r"core-?avx|core2|corei7|skylake|cascadelake|cooperlake|icelake|tigerlake|alderlake"
    r"|raptorlake|meteorlake|haswell|broadwell|ivybridge|sandybridge|nehalem|\w+rapids|znver\d"
    r"|x86-64",
    "Arm": r"cortex-|neoverse-|apple-|kryo|carmel|exynos-|thunderx|tsv110|a64fx|oryon-",
    "RISC-V": r"sifive-|generic-rv|rocket-rv|spacemit-",
}
_TRIPLES = {"x86": r"x86_64|amd64|i\d86", "Arm": r"aarch64|arm|thumb", "RISC-V": r"riscv"}


def look_up(values: Mapping[str, str]) -> dict[str, str] | None:
    # TVM's own Apple tags hold this name, so it says nothing of the user's target.
    if values.get("mcpu") == "apple-latest":
        return None
    cpu = _family(values.get("mcpu", ""), _CPUS)
    triple = _family(values.get("triple", ""), _TRIPLES)
    if cpu and triple:
        return {
            "cpu_family": cpu,
            "triple_family": triple,
            "fits": "yes" if cpu == triple else "no",
        }
    return {}


@functools.cache
def this_cpu() -> str:
    """LLVM's name for the CPU under the tool, or "". Only a log with -mcpu=native pays for it."""
    import subprocess

    # In a process of its own: a caller of the API may have loaded TVM's LLVM.
    program = "import llvmlite.binding as llvm; print(llvm.get_host_cpu_name())"
    try:
        done = subprocess.run([sys.executable, "-Ic", program], capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    name = done.stdout.decode(errors="replace").strip()
    return name if re.fullmatch(r"[\w.-]+", name) and name != "generic" else ""


def _family(name: str, patterns: Mapping[str, str]) -> str | None:
    return next((family for family, start in patterns.items() if re.match(start, name)), None)
