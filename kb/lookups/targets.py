"""Lookups for targets: their CPU, their attributes and their syntax."""

import functools
import json
import re
import sys
from collections.abc import Mapping
from typing import Any

from tvmdoctor.kb.errors import closest
from tvmdoctor.kb.templates import LONGEST_VALUE

_CPUS = {
    "x86": r"core-?avx|core2|corei7|skylake|cascadelake|cooperlake|icelake|tigerlake|alderlake"
    r"|raptorlake|meteorlake|haswell|broadwell|ivybridge|sandybridge|nehalem|\w+rapids|znver\d"
    r"|x86-64",
    "Arm": r"cortex-|neoverse-|apple-|kryo|carmel|exynos-|thunderx|tsv110|a64fx|oryon-",
    "RISC-V": r"sifive-|generic-rv|rocket-rv|spacemit-",
}
_TRIPLES = {"x86": r"x86_64|amd64|i\d86", "Arm": r"aarch64|arm|thumb", "RISC-V": r"riscv"}
RENAMED = {"target": "mtriple"}
NO_LONGER_IN_TARGET = {
    "system-lib",
    "link-params",
    "runtime",
    "executor",
    "interface-api",
    "unpacked-api",
    "workspace-byte-alignment",
}
_OPTION = re.compile(r" --?(\w[\w-]*)(?:=(\S*)| ([^\s-]\S*))?")
_LISTS = {"mattr", "keys", "libs", "cl-opt"}
_TEXTS = {"mcpu", "model", "device", "tag", "arch"}
# Right on whichever machine runs it, which need not be the one that reads the log.
_ASK_TVM = "tvm.target.codegen.llvm_get_system_cpu()"


def mcpu(values: Mapping[str, str]) -> dict[str, str] | None:
    """Tells why LLVM rejects an mcpu: it belongs to another architecture, or is newer than LLVM."""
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


def target_attribute(values: Mapping[str, str]) -> dict[str, str]:
    """Finds what was meant by a target attribute that TVM does not know."""
    name = values["name"]
    if name in NO_LONGER_IN_TARGET:
        return {"moved": "yes"}
    if name in RENAMED:
        return {"meant": RENAMED[name]}
    known = re.findall(r"[\w-]+", values.get("known", "").partition(". ")[0])
    close = closest(name, known, 0.85)
    return {"meant": close} if close else {}


def target_string(values: Mapping[str, str]) -> dict[str, str]:
    """Rewrites an option-style target string as the dictionary that every recent TVM accepts."""
    config = _parse(values.get("target", ""))
    return advice_for(config) if config else {}


def advice_for(config: Mapping[str, Any]) -> dict[str, str]:
    """The values of target-syntax: the dictionary, and what had to change in it."""
    kept = {RENAMED.get(name, name): value for name, value in config.items()}
    if isinstance(kept.get("host"), str) and " " in kept["host"]:
        kept["host"] = _parse(kept["host"]) or kept["host"]
    dropped = sorted(NO_LONGER_IN_TARGET & kept.keys())
    values = {"dropped": ", ".join(dropped)} if dropped else {}
    if kept.get("mcpu") == "native" and "mtriple" in kept:
        values["native"] = "cross"  # It may be for another machine, whose CPU we cannot know.
        dropped.append("mcpu")
    elif kept.get("mcpu") == "native":
        values |= {"native": "host", "this_cpu": this_cpu()}
    text = _as_python({name: value for name, value in kept.items() if name not in dropped})
    text = text.replace('"mcpu": "native"', f'"mcpu": {_ASK_TVM}')
    return values | ({"dictionary": text} if len(text) <= LONGEST_VALUE else {})


def _as_python(value: object) -> str:
    """Python source that is JSON too, unless it holds a boolean."""
    if isinstance(value, dict):
        items = (f"{json.dumps(name)}: {_as_python(item)}" for name, item in value.items())
        return "{" + ", ".join(items) + "}"
    return repr(value) if isinstance(value, bool) else json.dumps(value)


def _parse(text: str) -> dict[str, object] | None:
    target = " ".join(text.split())
    kind = _OPTION.sub("", target)
    if not kind.isidentifier():
        return None
    options = _OPTION.findall(target)
    return {"kind": kind} | {name: _typed(name, (a or b).strip("'")) for name, a, b in options}


def _typed(name: str, value: str) -> object:
    if not value:
        return True
    if name in _LISTS:
        return value.split(",")
    is_number = re.fullmatch(r"[0-9]{1,18}", value) and name not in _TEXTS
    return int(value) if is_number else value
