"""Rewrites an option-style target string as the dictionary that every recent TVM accepts."""

import json
import re
from collections.abc import Mapping
from typing import Any

from tvmdoctor.kb.lookups.mcpu import this_cpu
from tvmdoctor.kb.lookups.target_attribute import NO_LONGER_IN_TARGET, RENAMED
from tvmdoctor.kb.templates import LONGEST_VALUE

_OPTION = re.compile(r" --?(\w[\w-]*)(?:=(\S*)| ([^\s-]\S*))?")
_LISTS = {"mattr", "keys", "libs", "cl-opt"}
_TEXTS = {"mcpu", "model", "device", "tag", "arch"}
# Right on whichever machine runs it, which need not be the one that reads the log.
_ASK_TVM = "tvm.target.codegen.llvm_get_system_cpu()"


def look_up(values: Mapping[str, str]) -> dict[str, str]:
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
