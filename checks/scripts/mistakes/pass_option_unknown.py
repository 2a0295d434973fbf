"""A PassContext is given an option that the examined TVM does not register."""

import ast
import re
from collections.abc import Iterator
from difflib import get_close_matches

from tvmdoctor.checks.scripts.context import Context
from tvmdoctor.checks.scripts.script import Script, argument
from tvmdoctor.kb.results import Observation

RULE = "pass-option-unknown"

_PASS_CONTEXT = re.compile(r"tvm\.((ir|relay|relax)\.)?(transform\.)?PassContext")
# A library that the script loads may register options, under a prefix of its own or under ext.
_TVMS_OWN = re.compile(r"(tirx?|s_tir|rela[xy])\.(?!ext\.).*|\w+")
_PREFIX_REMOVED_IN = {"tir": 24, "relay": 20}


def find(context: Context) -> Iterator[Observation]:
    script, known = context.script, context.answers.pass_options
    for call in script.calls:
        if not _PASS_CONTEXT.fullmatch(script.name(call.func) or ""):
            continue
        for node in _keys(script, argument(call, 4, "config")):
            name = script.text(node) or ""
            if _is_refused(name, context) and len(context.guards.unguarded([call, node])) == 2:
                yield Observation(
                    rule=RULE,
                    confidence=context.confidence(RULE),
                    values={"name": name, "instead": _nearest(name, known or [])},
                    evidence=[script.source.evidence(node)],
                    weight=-node.lineno,
                )


def _keys(script: Script, config: ast.expr | None) -> list[ast.expr]:
    origin = script.origin(config)
    # Code may take a key out of a dictionary after it is written.
    may_change = origin is not config and script.source.mentions(r"\.pop\(|\bdel ")
    return (
        list(filter(None, origin.keys)) if isinstance(origin, ast.Dict) and not may_change else []
    )


def _is_refused(name: str, context: Context) -> bool:
    if not _TVMS_OWN.fullmatch(name) or context.script.brings_own_tvm:
        return False
    if context.answers.pass_options is not None:
        return name not in context.answers.pass_options
    removed = _PREFIX_REMOVED_IN.get(name.partition(".")[0])
    return removed is not None and min(context.releases) >= removed + context.is_development_build


def _nearest(name: str, known: list[str]) -> str:
    """The same option under another prefix, or else one that is spelt almost alike."""
    moved = [other for other in known if other.partition(".")[2] == name.split(".", 1)[-1]]
    return next(iter(moved or get_close_matches(name, known, n=1, cutoff=0.9)), "")
