"""A target written as "llvm -mcpu=...", for a TVM that takes only dictionaries and tags."""

import ast
import re
from collections.abc import Iterator

from tvmdoctor.checks.scripts import mentions, tvm_objects
from tvmdoctor.checks.scripts.context import Context
from tvmdoctor.checks.scripts.script import Script, argument, last_word
from tvmdoctor.kb.lookups.target_string import look_up
from tvmdoctor.kb.results import Observation

_REMOVED_IN = 24
_OPTION_STYLE = re.compile(r"\s*[a-z]\w* +--?[a-z]")
_KEYWORDS = ("target", "host", "target_host")
# function: the positions at which it takes a target
_POSITIONS = {
    "Target": (0, 1),
    "target": (0, 1),
    "with_host": (0,),
    "tune_tir": (1,),
    "extract_tasks": (1,),
    "tune_relax": (2,),
    "compile_tir": (2,),
    "compile_relax": (2,),
}


def find(context: Context) -> Iterator[Observation]:
    script = context.script
    is_logged = any(
        seen.rule == "target-syntax" and seen.values.get("form") == "options"
        for seen in context.logged
    )
    first_sure = _REMOVED_IN + context.is_development_build
    if min(context.releases) < first_sure and not is_logged:
        return
    reported = set()
    for call in script.calls:
        for written in (at for given in _targets(script, call) for at in _texts(script, given)):
            text = _start(script, written)
            if written in reported or not _OPTION_STYLE.match(text):
                continue
            if len(context.guards.unguarded([call, written])) == 2 and not (
                context.guards.expects_failure(call)
            ):
                reported.add(written)
                whole = {"target": text} if isinstance(written, ast.Constant) else {}
                yield Observation(
                    rule="target-syntax",
                    confidence="confirmed" if is_logged else "likely",
                    values={"form": "options"} | whole | look_up(whole),
                    evidence=[script.source.evidence(written)],
                    weight=-written.lineno,
                )


def _targets(script: Script, call: ast.Call) -> list[ast.expr]:
    path = mentions.path_of(script, call.func)
    # TVM's test helpers split such a string themselves.
    if not path or path.startswith("tvm.testing."):
        return []
    given = [argument(call, at) for at in _POSITIONS.get(path.rpartition(".")[2], ())]
    given += [keyword.value for keyword in call.keywords if keyword.arg in _KEYWORDS]
    if tvm_objects.is_builder(script, call):
        given.append(tvm_objects.target_argument(script, call))
    return list(filter(None, given))


def _texts(script: Script, given: ast.expr) -> Iterator[ast.expr]:
    """Each expression that the target may be, and the host in a target's dictionary."""
    for origin in script.origins(given):
        if isinstance(origin, ast.Dict):
            pairs = zip(origin.keys, origin.values, strict=True)
            yield from (value for key, value in pairs if script.text(key) == "host")
        elif isinstance(origin, ast.expr):
            yield origin


def _start(script: Script, node: ast.expr) -> str:
    """The fixed start of a string, which may go on with values that are filled in."""
    if isinstance(node, ast.JoinedStr) and node.values:
        node = node.values[0]
    elif isinstance(node, ast.Call) and last_word(node.func) == "format":
        node = getattr(node.func, "value", node)
    while isinstance(node, ast.BinOp):
        node = node.left
    return script.text(node) or ""
