"""A library is uploaded to an RPC session that then runs things without loading it."""

import ast
from collections.abc import Iterator

from tvmdoctor.checks.scripts import tvm_objects
from tvmdoctor.checks.scripts.context import Context
from tvmdoctor.checks.scripts.script import Script, argument
from tvmdoctor.kb.results import Observation

_OTHER_WAYS_TO_LOAD = r"load_module|download|get_function|system_lib"


def find(context: Context) -> Iterator[Observation]:
    script = context.script
    uploads = [
        (call, at) for call, at in script.method_calls({"upload"}) if _is_library(script, call)
    ]
    if not uploads or script.source.mentions(_OTHER_WAYS_TO_LOAD):
        return
    for call, session in uploads:
        if tvm_objects.is_session(script, session) and _stays_here(script, session):
            evidence = [script.source.evidence(call)]
            yield Observation(rule="rpc-library-not-loaded", confidence="likely", evidence=evidence)


def _is_library(script: Script, upload: ast.Call) -> bool:
    def spelling(call: ast.Call) -> str | None:
        origin = script.origin(argument(call, 0, "data", "file_name"))
        return ast.dump(origin) if origin else None

    exported = {spelling(call) for call, _ in script.method_calls({"export_library"})}
    return spelling(upload) in exported - {None}


def _stays_here(script: Script, session: ast.expr) -> bool:
    """A session that is passed on, stored or returned may load the library elsewhere."""
    parents, origins = script.bindings.parents, set(script.origins(session))
    uses = (node for node in script.bindings.nodes if isinstance(node, ast.Name))
    return all(
        isinstance(parents[use], ast.Attribute)
        for use in uses
        if isinstance(use.ctx, ast.Load) and origins.intersection(script.origins(use))
    )
