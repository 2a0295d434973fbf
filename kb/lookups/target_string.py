"""Rewrites an option-style target string as the dictionary that every recent TVM accepts."""

import json
import re
from collections.abc import Mapping

from tvmdoctor.kb.templates import LONGEST_VALUE

_OPTION = re.compile(r" --?(\w[\w-]*)(?:=(\S*)| ([^\s-]\S*))?")
_LISTS = {"mattr", "keys", "libs", "cl-opt"}
_TEXTS = {"mcpu", "model", "device", "tag", "arch"}
_RENAMED = {"target": "mtriple"}


def look_up(values: Mapping[str, str]) -> dict[str, str]:
    target = " ".join(values.get("target", "").split())
    kind = _OPTION.sub("", target)
    if not kind.isidentifier():
        return {}
    config: dict[str, object] = {"kind": kind}
    for name, joined, spaced in _OPTION.findall(target):
        config[_RENAMED.get(name, name)] = _typed(name, (joined or spaced).strip("'"))
    items = (f"{json.dumps(name)}: {_python(value)}" for name, value in config.items())
    dictionary = "{" + ", ".join(items) + "}"
    return {"dictionary": dictionary} if len(dictionary) <= LONGEST_VALUE else {}


def _typed(name: str, value: str) -> object:
    if not value:
        return True
    if name in _LISTS:
        return value.split(",")
    is_number = re.fullmatch(r"[0-9]{1,18}", value) and name not in _TEXTS
    return int(value) if is_number else value


def _python(value: object) -> str:
    return "True" if value is True else json.dumps(value)
