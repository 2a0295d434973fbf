"""A target written as "llvm -mcpu=...", for a TVM that takes only dictionaries and tags."""

import ast
from collections.abc import Iterator

from tvmdoctor.checks.scripts import tvm_objects
from tvmdoctor.checks.scripts.context import Context
from tvmdoctor.kb.lookups.target_string import look_up
from tvmdoctor.kb.results import Observation

_REMOVED_IN = 24


def find(context: Context) -> Iterator[Observation]:
    script = context.script
    is_logged = any(
        seen.rule == "target-syntax" and seen.values.get("form") == "options"
        for seen in context.logged
    )
    first_sure = _REMOVED_IN + context.is_development_build
    if min(context.releases) < first_sure and not is_logged:
        return
    for call in script.calls:
        target = None
        if script.name(call.func) == "tvm.target.Target":
            target = tvm_objects.read_target(script, call)
        elif tvm_objects.is_builder(script, call):
            target = tvm_objects.target_of(script, call)
        if not target or not isinstance(target.written, ast.Constant):
            continue
        text = script.text(target.written) or ""
        is_guarded = context.guards.expects_failure(call) or context.guards.depends_on_release(call)
        if text.startswith(f"{target.kind} -") and not is_guarded:
            yield Observation(
                rule="target-syntax",
                confidence="confirmed" if is_logged else "likely",
                values={"form": "options", "target": text} | look_up({"target": text}),
                evidence=[script.source.evidence(target.written)],
                weight=-target.written.lineno,
            )
