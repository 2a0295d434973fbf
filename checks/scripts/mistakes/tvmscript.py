"""TVMScript that compiles, and computes the wrong thing."""

import ast
from collections.abc import Iterator

from tvmdoctor.checks.scripts.context import Context
from tvmdoctor.checks.scripts.script import Script, last_word
from tvmdoctor.kb.results import Observation

_DECLARATIONS = ("reads", "writes")


def reduction_without_init(context: Context) -> Iterator[Observation]:
    """A block reduces into a buffer that nothing in its function gives a first value."""
    script = context.script
    if script.source.mentions("TensorIntrin"):  # An intrinsic describes only the update.
        return
    for block in script.bindings.nodes:
        if not (isinstance(block, ast.With) and _opens(block, "block", "sblock")):
            continue
        function = script.bindings.function_of(block)
        if not (_is_prim_func(function) and function and _has_reduce_axis(script, block)):
            continue
        if any(isinstance(at, ast.With) and _opens(at, "init") for at in ast.walk(block)):
            continue
        for statement in block.body:
            buffer = _accumulated(statement)
            if buffer and not _may_be_set_elsewhere(script, function, statement, buffer):
                yield Observation(
                    rule="reduction-without-init",
                    confidence="likely",
                    values={"buffer": buffer},
                    evidence=script.source.evidence_lines((statement, block.items[0].context_expr)),
                )


def _opens(statement: ast.With, *names: str) -> bool:
    opened = statement.items[0].context_expr
    return isinstance(opened, ast.Call) and last_word(opened.func) in names


def _is_prim_func(function: ast.AST | None) -> bool:
    decorators = getattr(function, "decorator_list", [])
    return any(last_word(getattr(each, "func", each)) == "prim_func" for each in decorators)


def _has_reduce_axis(script: Script, block: ast.With) -> bool:
    calls = (at.value for at in block.body if isinstance(at, ast.Assign))
    for call in calls:
        if isinstance(call, ast.Call) and last_word(getattr(call.func, "value", call)) == "axis":
            kinds = script.text(call.args[0]) if call.args else None
            if last_word(call.func) in ("reduce", "R") or "R" in (kinds or ""):
                return True
    return False


def _accumulated(statement: ast.stmt) -> str | None:
    """`C` for `C[i] += x`, and for `C[i] = f(C[i], x)` with no condition in it."""
    if isinstance(statement, ast.AugAssign):
        target: ast.expr = statement.target
    elif isinstance(statement, ast.Assign):
        target, parts = statement.targets[0], list(ast.walk(statement.value))
        chooses = (
            isinstance(part, ast.IfExp) or last_word(part) in ("if_then_else", "Select")
            for part in parts
        )
        reads = (ast.unparse(part) for part in parts if isinstance(part, ast.Subscript))
        if any(chooses) or ast.unparse(target) not in reads:
            return None
    else:
        return None
    is_element = isinstance(target, ast.Subscript) and isinstance(target.value, ast.Name)
    return last_word(target.value) if isinstance(target, ast.Subscript) and is_element else None


def _may_be_set_elsewhere(script: Script, function: ast.AST, update: ast.stmt, buffer: str) -> bool:
    """By a store, or by whatever the buffer is handed to, before the update."""
    for use in ast.walk(function):
        if not (isinstance(use, ast.Name) and use.id == buffer and use.lineno < update.lineno):
            continue
        calls = (at for at in script.bindings.ancestors(use) if isinstance(at, ast.Call))
        if any(last_word(call.func) in _DECLARATIONS for call in calls):
            continue
        if isinstance(use.ctx, ast.Load):
            return True
        made = getattr(script.bindings.parents[use], "value", None)
        maker = last_word(made.func) if isinstance(made, ast.Call) else ""
        is_own = maker == "match_buffer" and isinstance(getattr(made, "args", [0])[0], ast.Name)
        if not (is_own or "alloc_buffer" in maker):
            return True  # A view of another buffer.
    return False
