"""A library that was loaded from a file is exported again, which leaves nothing to pack."""

import ast
from collections.abc import Iterator

from tvmdoctor.checks.scripts.context import Context
from tvmdoctor.checks.scripts.script import argument
from tvmdoctor.kb.results import Observation

RULE = "nothing-to-export"


def find(context: Context) -> Iterator[Observation]:
    script = context.script
    for call, module in script.method_calls({"export_library"}):
        load = script.origin(module)
        if script.maker(module) != "tvm.runtime.load_module" or not isinstance(load, ast.Call):
            continue
        # A module read from LLVM's own formats can be exported, and one with imports may be.
        is_library = (script.text(argument(load, 0)) or "").endswith((".so", ".dylib", ".dll"))
        may_work = script.source.mentions("import_module") or context.guards.expects_failure(call)
        if is_library and not may_work:
            yield Observation(
                rule=RULE,
                confidence=context.confidence(RULE),
                values={"loaded": "yes"},
                evidence=script.source.evidence_lines((call, load)),
            )
