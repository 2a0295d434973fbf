"""Mistakes around tuning: its logs, its worker processes and its connections."""

import ast
import re
from collections.abc import Iterator

from msgspec.structs import replace

from tvmdoctor.checks.scripts.context import Context
from tvmdoctor.checks.scripts.script import Script, argument, last_word
from tvmdoctor.kb.conditions import holds
from tvmdoctor.kb.results import Evidence, Observation

_GRAPH_LOG = "graph-log-appended"
_DEFAULT_FILE = "graph_opt_schedule.log"
_CLEARS_OR_TESTS = {"remove", "unlink", "rename", "replace", "move", "truncate", "exists", "isfile"}
_CLEARS_ANYTHING = r"\b(rm|del) +\S+\.log|\brm +[-$\{%\"']|rmtree|chdir|write_text"
# rule: the functions near whose calls its fix goes
_PLACES = {
    "constant-folding-tasks": ("extract_from_program", "extract_from_multiple_program"),
    "no-tuning-record": ("apply_history_best", "apply_graph_best", "ApplyHistoryBest"),
    "tracker-unreachable": ("connect_tracker", "RPCRunner", "request_remote"),
    "rpc-server-unreachable": ("connect",),
}
_MAIN_GUARD = "missing-main-guard"
_LAST_WITH_MULTIPROCESSING = 7  # Later releases start their workers as fresh interpreters.
_TVM_WORKERS = re.compile(
    r"tvm\.(rpc\.(server\.)?Server|rpc\.tracker\.Tracker|auto_scheduler\.(auto_schedule|LocalRPC\w+))"
)
_OWN_WORKERS = re.compile(
    r"multiprocessing\.(Pool|Manager)|concurrent\.futures\.ProcessPoolExecutor"
)


def graph_log_appended(context: Context) -> Iterator[Observation]:
    """The graph tuner writes to a file that nothing clears, so each run adds to the last."""
    script, is_logged = context.script, context.log_shows(_GRAPH_LOG)
    for call, _ in script.method_calls({"write_opt_sch2record_file"}):
        file = argument(call, 0, "record_file")
        is_same_each_run = not (call.args or call.keywords) or _is_fixed(script, file)
        if not (is_same_each_run or is_logged) or _may_be_cleared(script, file):
            continue
        name = script.text(file) if file else _DEFAULT_FILE
        yield Observation(
            rule=_GRAPH_LOG,
            confidence=context.confidence(_GRAPH_LOG),
            severity=None if is_logged else "warning",
            values={"records": name} if name else {},
            evidence=[
                script.source.evidence(call),
                Evidence(None, None, "Nothing in the script deletes that file first."),
            ],
        )


def _is_fixed(script: Script, node: ast.AST | None, depth: int = 0) -> bool:
    """Made of constants alone, so with no time stamp or temporary folder in it."""
    node = script.origin(node) if isinstance(node, ast.Name) else node
    if node is None or depth > 8:
        return False
    if isinstance(node, ast.Call):
        joins = (
            script.name(node.func) == "os.path.join" or getattr(node.func, "attr", "") == "format"
        )
        return (
            joins
            and all(_is_fixed(script, at, depth + 1) for at in node.args)
            and not node.keywords
        )
    parts = (at for at in ast.iter_child_nodes(node) if isinstance(at, ast.expr))
    is_plain = isinstance(
        node, ast.Constant | ast.BinOp | ast.JoinedStr | ast.FormattedValue | ast.Tuple
    )
    return is_plain and all(_is_fixed(script, part, depth + 1) for part in parts)


def _may_be_cleared(script: Script, file: ast.expr | None) -> bool:
    if script.source.mentions(_CLEARS_ANYTHING):
        return True
    ours = script.origin(file) if file else ast.Constant(_DEFAULT_FILE)
    for call in script.calls:
        function = last_word(call.func)
        overwrites = function == "open" and "w" in (script.text(argument(call, 1, "mode")) or "")
        if function in _CLEARS_OR_TESTS or overwrites:
            theirs = script.origin(argument(call, 0))
            if ours is None or theirs is None or ast.dump(theirs) == ast.dump(ours):
                return True
    return False


def lines_of_logged_causes(context: Context) -> Iterator[Observation]:
    """The line to change, for causes that a log shows and a script alone cannot."""
    script = context.script
    for seen in {seen.rule: seen for seen in context.logged if seen.rule in _PLACES}.values():
        names = ((call, script.name(call.func) or "") for call in script.calls)
        calls = [
            call
            for call, name in names
            if name.startswith("tvm.") and name.rpartition(".")[2] in _PLACES[seen.rule]
        ]
        if calls:
            # It adds lines to the log's finding, and is no further occurrence.
            yield replace(seen, evidence=list(map(script.source.evidence, calls)), count=0)


def missing_main_guard(context: Context) -> Iterator[Observation]:
    """Worker processes are started by code that each spawned worker would run again."""
    script, is_logged = context.script, context.log_shows(_MAIN_GUARD)
    if script.source.is_notebook or not (is_logged or _spawns(context)):
        return
    tvm_starts_them = max(context.releases) <= _LAST_WITH_MULTIPROCESSING or (
        is_logged and min(context.releases) <= _LAST_WITH_MULTIPROCESSING
    )
    for call in script.calls:
        starts = _starts_own(script, call) or (tvm_starts_them and _starts_tvms(script, call))
        if starts and (entry := _unguarded_entry(script, call)):
            yield Observation(
                rule=_MAIN_GUARD,
                confidence=context.confidence(_MAIN_GUARD),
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
