"""Modules that are exported, uploaded or run in the wrong way."""

import ast
import re
from collections.abc import Iterator

from tvmdoctor.checks.scripts import tvm_objects
from tvmdoctor.checks.scripts.context import Context
from tvmdoctor.checks.scripts.script import Script, argument, has_unpacking
from tvmdoctor.kb.results import Observation

_CROSS_COMPILER = "cross-compiler-needed"
# The start of a triple, the name of that architecture among the facts, and its ELF machine number
_ARCHITECTURES = (
    ("aarch64|arm64", "aarch64", "183"),
    ("arm|thumb", "arm", "40"),
    ("x86_64|amd64", "x86_64", "62"),
    ("riscv64", "riscv64", "243"),
)
_OTHER_WAYS_TO_LOAD = r"load_module|download|get_function|system_lib"
_NOTHING_TO_EXPORT = "nothing-to-export"
_LOCAL_FUNCTION = "rpc-local-function-remote-arrays"
_WRONG_DEVICE = "wrong-device-argument"


def missing_cross_compiler(context: Context) -> Iterator[Observation]:
    """Code for another machine is exported as a shared library with this machine's compiler."""
    script, is_logged = context.script, context.log_shows(_CROSS_COMPILER)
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
                rule=_CROSS_COMPILER,
                confidence=context.confidence(_CROSS_COMPILER),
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


def library_not_loaded(context: Context) -> Iterator[Observation]:
    """A library is uploaded to an RPC session that then runs things without loading it."""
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


def loaded_module_exported(context: Context) -> Iterator[Observation]:
    """A library that was loaded from a file is exported again, which leaves nothing to pack."""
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
                rule=_NOTHING_TO_EXPORT,
                confidence=context.confidence(_NOTHING_TO_EXPORT),
                values={"loaded": "yes"},
                evidence=script.source.evidence_lines((call, load)),
            )


def local_function_remote_arrays(context: Context) -> Iterator[Observation]:
    """A module that was built here is run with the arrays or the device of an RPC session."""
    source = context.script.source
    mistaken = [
        run
        for run in tvm_objects.runs(context.script)
        if run.device.is_remote and not context.guards.expects_failure(run.call)
    ]
    if mistaken:
        lines = (node for run in mistaken for node in (run.call, run.build, run.device.made))
        yield Observation(
            rule=_LOCAL_FUNCTION,
            confidence=context.confidence(_LOCAL_FUNCTION, _WRONG_DEVICE),
            evidence=source.evidence_lines(lines),
        )


def target_device_mismatch(context: Context) -> Iterator[Observation]:
    """A module is built for one kind of device and run on another."""
    script = context.script
    runs = tvm_objects.runs(script)
    # A function's own target, or a virtual device, outranks the target of the build.
    if not runs or script.source.mentions(r"""["']target["'] *[:,]|(?i:vdevice|on_device)"""):
        return
    for run in runs:
        target = tvm_objects.target_of(script, run.build)
        wanted, given = target and tvm_objects.DEVICE_KINDS.get(target.kind), run.device.kind
        if not (target and wanted and given) or wanted == given or run.device.is_remote:
            continue
        if not (context.guards.expects_failure(run.call) or _may_be_skipped(script, run)):
            lines = (run.device.made, target.written, run.call)
            yield Observation(
                # Under the log's rule, the two become one finding.
                rule=_WRONG_DEVICE
                if context.log_shows(_WRONG_DEVICE)
                else "target-device-mismatch",
                confidence=context.confidence(_WRONG_DEVICE),
                values={"target": target.kind, "wanted": wanted, "given": given},
                evidence=script.source.evidence_lines(lines),
            )
            return


def _may_be_skipped(script: Script, run: tvm_objects.Run) -> bool:
    """As in `if target == "opencl":`, in a script whose target the user edits."""
    around_build = set(script.bindings.ancestors(run.build))
    for branch in script.bindings.ancestors(run.call):
        if isinstance(branch, ast.If | ast.IfExp):
            names = (node for node in ast.walk(branch.test) if isinstance(node, ast.Name))
            if branch not in around_build or any(
                tvm_objects.read_target(script, at) for at in names
            ):
                return True
    return False
