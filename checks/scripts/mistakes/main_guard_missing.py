"""Worker processes are started by code that each spawned worker would run again."""

import ast
import re
from collections.abc import Iterator

from tvmdoctor.checks.scripts.context import Context
from tvmdoctor.checks.scripts.script import Script, argument, last_word
from tvmdoctor.kb.conditions import holds
from tvmdoctor.kb.results import Observation

RULE = "missing-main-guard"

_LAST_WITH_MULTIPROCESSING = 7  # Later releases start their workers as fresh interpreters.
_TVM_WORKERS = re.compile(
    r"tvm\.(rpc\.(server\.)?Server|rpc\.tracker\.Tracker|auto_scheduler\.(auto_schedule|LocalRPC\w+))"
)
_OWN_WORKERS = re.compile(
    r"multiprocessing\.(Pool|Manager)|concurrent\.futures\.ProcessPoolExecutor"
)


def find(context: Context) -> Iterator[Observation]:
    script, is_logged = context.script, context.log_shows(RULE)
    if script.source.is_notebook or not (is_logged or _spawns(context)):
        return
    tvm_starts_them = max(context.releases) <= _LAST_WITH_MULTIPROCESSING or (
        is_logged and min(context.releases) <= _LAST_WITH_MULTIPROCESSING
    )
    for call in script.calls:
        starts = _starts_own(script, call) or (tvm_starts_them and _starts_tvms(script, call))
        if starts and (entry := _unguarded_entry(script, call)):
            yield Observation(
                rule=RULE,
                confidence=context.confidence(RULE),
                evidence=script.source.evidence_lines((entry, call)),
            )
            return


def _spawns(context: Context) -> bool:
    script, facts = context.script, context.facts
    chosen = {
        script.text(argument(call, 0, "method"))
        for call in script.calls
        if last_word(call.func) in ("set_start_method", "get_context")
    }
    if chosen:
        return chosen <= {"spawn", "forkserver"}
    return (
        facts.get("os") == "windows"
        or (facts.get("os") == "macos" and holds("python_version >= 3.8", facts))
        or holds("python_version >= 3.14", facts)
    )


def _starts_tvms(script: Script, call: ast.Call) -> bool:
    tunes = last_word(call.func) == "tune" and script.source.mentions("autotvm|auto_scheduler")
    return tunes or bool(_TVM_WORKERS.fullmatch(script.name(call.func) or ""))


def _starts_own(script: Script, call: ast.Call) -> bool:
    if isinstance(call.func, ast.Attribute) and call.func.attr == "start":
        made = script.origin(call.func.value)
        return isinstance(made, ast.Call) and _qualified(script, made) == "multiprocessing.Process"
    return bool(_OWN_WORKERS.fullmatch(_qualified(script, call)))


def _qualified(script: Script, call: ast.Call) -> str:
    """A context offers the same names as the multiprocessing module."""
    function = call.func
    owner = script.maker(function.value) if isinstance(function, ast.Attribute) else None
    if owner == "multiprocessing.get_context":
        return f"multiprocessing.{last_word(call.func)}"
    return script.name(function) or ""


def _unguarded_entry(script: Script, call: ast.Call) -> ast.Call | None:
    """The call at the top level that leads to this one under no condition about the process."""
    reached = [call]
    for current in reached:
        tests = (at.test for at in script.bindings.ancestors(current) if isinstance(at, ast.If))
        if any(re.search("__name__|process|environ", ast.dump(test)) for test in tests):
            continue
        function = script.bindings.function_of(current)
        if function is None:
            return current
        for use in script.uses.get(function, ()):
            caller = script.bindings.parents[use]
            if isinstance(caller, ast.Call) and caller.func is use and caller not in reached:
                reached.append(caller)
    return None
