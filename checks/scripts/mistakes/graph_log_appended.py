"""The graph tuner writes to a file that nothing clears, so each run adds to the last."""

import ast
from collections.abc import Iterator

from tvmdoctor.checks.scripts.context import Context
from tvmdoctor.checks.scripts.script import Script, argument, last_word
from tvmdoctor.kb.results import Evidence, Observation

RULE = "graph-log-appended"

_DEFAULT_FILE = "graph_opt_schedule.log"
_CLEARS_OR_TESTS = {"remove", "unlink", "rename", "replace", "move", "truncate", "exists", "isfile"}
_CLEARS_ANYTHING = r"\b(rm|del) +\S+\.log|\brm +[-$\{%\"']|rmtree|chdir|write_text"


def find(context: Context) -> Iterator[Observation]:
    script, is_logged = context.script, context.log_shows(RULE)
    for call, _ in script.method_calls({"write_opt_sch2record_file"}):
        file = argument(call, 0, "record_file")
        is_same_each_run = not (call.args or call.keywords) or _is_fixed(script, file)
        if not (is_same_each_run or is_logged) or _may_be_cleared(script, file):
            continue
        name = script.text(file) if file else _DEFAULT_FILE
        yield Observation(
            rule=RULE,
            confidence=context.confidence(RULE),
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
