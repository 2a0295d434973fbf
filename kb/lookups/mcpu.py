"""Tells why LLVM rejects an mcpu: it belongs to another architecture, or is newer than LLVM."""

import re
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


def _family(name: str, patterns: Mapping[str, str]) -> str | None:
    return next((family for family, start in patterns.items() if re.match(start, name)), None)
