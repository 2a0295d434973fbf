"""Code for another machine is exported as a shared library with this machine's compiler."""

import ast
import re
from collections.abc import Iterator

from tvmdoctor.checks.scripts import tvm_objects
from tvmdoctor.checks.scripts.context import Context
from tvmdoctor.checks.scripts.script import Script, argument, has_unpacking
from tvmdoctor.kb.results import Observation

RULE = "cross-compiler-needed"

# The start of a triple, the name of that architecture among the facts, and its ELF machine number
_ARCHITECTURES = (
    ("aarch64|arm64", "aarch64", "183"),
    ("arm|thumb", "arm", "40"),
    ("x86_64|amd64", "x86_64", "62"),
    ("riscv64", "riscv64", "243"),
)


def find(context: Context) -> Iterator[Observation]:
    script, is_logged = context.script, context.log_shows(RULE)
    for call, module in script.method_calls({"export_library"}):
        build = tvm_objects.build_of(script, module)
        target = tvm_objects.target_of(script, build) if build else None
        if not (target and target.mtriple and _links_with_default(script, call)):
            continue
        name, machine = next(
            ((name, elf) for start, name, elf in _ARCHITECTURES if re.match(start, target.mtriple)),
            (None, ""),
        )
        host = context.facts.get("python_arch")
        is_foreign = "android" in target.mtriple or (name and host and name != host)
        if (is_logged or is_foreign) and not context.guards.expects_failure(call):
            yield Observation(
                rule=RULE,
                confidence=context.confidence(RULE),
                # CXX in the user's shell may name a cross compiler.
                severity=None if is_logged else "warning",
                values={"machine": machine} if machine and "android" not in target.mtriple else {},
                evidence=script.source.evidence_lines((call, target.written)),
            )


def _links_with_default(script: Script, call: ast.Call) -> bool:
    chooses = {"fcompile", "cc", "options"}.intersection(keyword.arg for keyword in call.keywords)
    if chooses or len(call.args) > 1 or has_unpacking(call):
        return False
    file = script.origin(argument(call, 0, "file_name"))
    texts = (
        [script.text(node) for node in ast.walk(file) if isinstance(node, ast.expr)] if file else []
    )
    is_shared = any(text.endswith((".so", ".dylib", ".dll")) for text in filter(None, texts))
    return is_shared and not script.source.mentions(r"""\b(CXX|CC)\b""")
