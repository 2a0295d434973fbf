"""A function of Relax or of a TensorIR schedule is called as its Relay or TE namesake was."""

import ast
import re
from collections.abc import Iterator

from tvmdoctor.checks.scripts import mentions
from tvmdoctor.checks.scripts.context import Context
from tvmdoctor.kb import moved_apis
from tvmdoctor.kb.results import Observation

_Mistake = tuple[str, dict[str, str], ast.expr | ast.alias | ast.keyword]

_LIKE_RELAY = "relax-importer-called-like-relay"
_IMPORTER = re.compile(r"tvm\.relax\.frontend\.[\w.]+\.from_(onnx|exported_program|fx|tflite)")
_OUT_OF_PLACE = re.compile(r"tvm\.relax\.frontend\.from_\w+")
_RELAY_KEYWORDS = ("shape", "dtype", "freeze_params")
_SPLIT = re.compile(r"tvm\.(s_)?tir\.(schedule\.)*Schedule\(\)\.split")


def find(context: Context) -> Iterator[Observation]:
    for rule, values, node in _mistakes(context):
        if context.guards.unguarded([node]):
            yield Observation(
                rule=rule,
                confidence=context.confidence(rule),
                values=values,
                evidence=[context.script.source.evidence(node)],
                weight=-node.lineno,
            )


def explained_nodes(context: Context) -> set[ast.AST]:
    return {node for _, _, node in _mistakes(context)}


def _mistakes(context: Context) -> Iterator[_Mistake]:
    script, answers = context.script, context.answers
    has_relax = not moved_apis.absent_as("tvm.relax", context.releases)
    has_relax = has_relax and answers.has("tvm.relax") is not False
    for name, node, given, _ in context.names if has_relax else ():
        if _OUT_OF_PLACE.fullmatch(name) and name != given and not answers.has(name):
            yield _LIKE_RELAY, {}, node
    for call in script.calls:
        path = mentions.path_of(script, call.func) or ""
        refused = [at for at in call.keywords if not answers.has(f"{path}({at.arg}=)")]
        if _SPLIT.fullmatch(path):
            old = (at for at in refused if at.arg in ("factor", "nparts"))
            yield from (("split-factors-invalid", {"keyword": at.arg or ""}, at) for at in old)
        elif has_relax and (importer := _IMPORTER.fullmatch(path)):
            old = (at for at in refused if importer[1] == "onnx" and at.arg in _RELAY_KEYWORDS)
            yield from ((_LIKE_RELAY, {"keyword": at.arg or ""}, at) for at in old)
            statement = script.bindings.parents[call]
            targets = statement.targets if isinstance(statement, ast.Assign) else []
            if any(isinstance(target, ast.Tuple | ast.List) for target in targets):
                yield "relax-import-unpacked", {}, call
